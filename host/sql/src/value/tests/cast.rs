use super::{check, kind, paris, to_json, value};
use crate::value::cast::Cast;

#[test]
fn values_convert_in_the_zone() {
    let night = r#""2024-02-29T23:30:00.25Z""#;
    for (json, from, to, expected) in [
        ("-2.9", "NUMBER", "BIGINT", Ok("-2")),
        ("-2.9", "DOUBLE", "BIGINT", Ok("-2")),
        ("9223372036854775808", "DOUBLE", "BIGINT", Err("does not fit")),
        ("1e30", "NUMBER", "BIGINT", Err("TRY_CAST")),
        ("2.675", "DOUBLE", "DECIMAL(3,2)", Ok("2.68")),
        ("9.995", "NUMBER", "DECIMAL(3,2)", Err("does not fit in a DECIMAL(3,2)")),
        ("0.1", "DOUBLE", "NUMBER", Ok("0.1")),
        ("1e399", "NUMBER", "DOUBLE", Err("does not fit")),
        ("true", "BOOLEAN", "DECIMAL(2,1)", Ok("1.0")),
        ("0.5", "NUMBER", "BOOLEAN", Ok("true")),
        ("null", "STRING", "DATE", Ok("null")),
        (r#"" 012.7 ""#, "STRING", "BIGINT", Ok("12")),
        (r#""abc""#, "STRING", "BIGINT", Err(r#""abc", which is not a number"#)),
        (r#""""#, "STRING", "NUMBER", Err("not a number")),
        (r#""Infinity""#, "STRING", "DOUBLE", Err("not a number")),
        (r#""Yes""#, "STRING", "BOOLEAN", Ok("true")),
        (r#""2024-03-01 00:30:00.25""#, "STRING", "TIMESTAMP", Ok(r#""2024-02-29T23:30:00.250Z""#)),
        (r#""2024-03-31 02:30:00""#, "STRING", "TIMESTAMP", Ok(r#""2024-03-31T01:30:00.000Z""#)),
        (r#""2024-10-27 02:30:00""#, "STRING", "TIMESTAMP", Ok(r#""2024-10-27T00:30:00.000Z""#)),
        (r#""2024-03-01T10:00-05:00""#, "STRING", "TIMESTAMP", Ok(r#""2024-03-01T15:00:00.000Z""#)),
        (r#""01/02/2024""#, "STRING", "TIMESTAMP", Err("TO_TIMESTAMP")),
        (r#""1700000000000""#, "STRING", "TIMESTAMP", Err("TO_TIMESTAMP_LTZ")),
        (r#""2024-03-01 00:30:00""#, "STRING", "DATE", Ok(r#""2024-03-01""#)),
        (r#""9:05""#, "STRING", "TIME", Ok(r#""09:05:00.000""#)),
        (r#""P1Y2M""#, "STRING", "INTERVAL MONTH", Ok(r#""P14M""#)),
        (r#"" [1] ""#, "STRING", "ARRAY<INT>", Ok("[1]")),
        (r#""[1""#, "STRING", "JSON", Err("not JSON")),
        ("true", "BOOLEAN", "STRING", Ok(r#""TRUE""#)),
        ("3", "DECIMAL(5,2)", "STRING", Ok(r#""3.00""#)),
        ("3", "DOUBLE", "STRING", Ok(r#""3.0""#)),
        (night, "TIMESTAMP", "STRING", Ok(r#""2024-03-01 00:30:00.250""#)),
        (night, "TIMESTAMP", "DATE", Ok(r#""2024-03-01""#)),
        (night, "TIMESTAMP", "TIME", Ok(r#""00:30:00.250""#)),
        (r#""10:00:00""#, "TIME", "STRING", Ok(r#""10:00:00""#)),
        (r#""2024-03-01""#, "DATE", "TIMESTAMP", Ok(r#""2024-02-29T23:00:00.000Z""#)),
        (r#""2024-03-01""#, "DATE", "JSON", Ok(r#""2024-03-01""#)),
        (r#""PT1S""#, "INTERVAL", "BIGINT", Ok("1000")),
        (r#""a\nb""#, "JSON", "STRING", Ok(r#""a\nb""#)),
        ("1.5", "JSON", "NUMBER", Ok("1.5")),
        ("{}", "JSON", "ARRAY<INT>", Err("not an array")),
        (r#"{"a":1}"#, "ROW<a INT>", "STRING", Ok(r#""{\"a\":1}""#)),
        ("[1.5, null]", "ARRAY<NUMBER>", "ARRAY<STRING>", Ok(r#"["1.5",null]"#)),
        ("[1]", "ARRAY<NULL>", "ARRAY<DOUBLE>", Ok("[1.0]")),
        (r#"{"k":"2"}"#, "MAP<STRING,STRING>", "MAP<STRING,INT>", Ok(r#"{"k":2}"#)),
        (r#"{"b":2.5}"#, "ROW<a INT, b NUMBER>", "ROW<x INT, y INT>", Ok(r#"{"x":null,"y":2}"#)),
        ("1", "BIGINT", "TIMESTAMP", Err("TO_TIMESTAMP_LTZ")),
        (night, "TIMESTAMP", "BIGINT", Err("EXTRACT")),
        ("[]", "ARRAY<INT>", "ARRAY<DATE>", Err("cannot cast BIGINT to DATE")),
    ] {
        let result = Cast::new(&kind(from), &kind(to), &paris()).and_then(|cast| cast.apply(&value(json, &kind(from))));
        check(result.map(|result| to_json(&result, &kind(to))), expected, &format!("{json} from {from} to {to}"));
    }
}

#[test]
fn only_a_cast_that_changes_no_value_is_the_identity() {
    for (from, to, expected) in [
        ("NULL", "DATE", true),
        ("BIGINT", "NUMBER", true),
        ("BIGINT", "DECIMAL(21,2)", true),
        ("BIGINT", "DECIMAL(20,2)", false),
        ("DECIMAL(5,2)", "DECIMAL(6,3)", true),
        ("DECIMAL(5,2)", "DECIMAL(9,1)", false),
        ("NUMBER", "BIGINT", false),
        ("BIGINT", "DOUBLE", false),
        ("DATE", "TIMESTAMP", false),
        ("JSON", "STRING", false),
    ] {
        assert_eq!(Cast::new(&kind(from), &kind(to), &paris()).unwrap().is_identity(), expected, "{from} to {to}");
    }
}
