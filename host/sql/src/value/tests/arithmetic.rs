use super::{check, kind, paris, to_json, value};
use crate::value::arithmetic::Arithmetic;
use crate::value::arithmetic::Operator::{self, Add, Divide, Multiply, Remainder, Subtract};

/// Computes in Paris. The operands and the result are each JSON, a space and a type.
fn compute(left: &str, operator: Operator, right: &str, expected: Result<&str, &str>) {
    let operand = |text: &str| text.split_once(' ').map(|(json, name)| (value(json, &kind(name)), kind(name))).unwrap();
    let (left_value, left_kind) = operand(left);
    let (right_value, right_kind) = operand(right);
    let result = Arithmetic::new(operator, &left_kind, &right_kind, &paris()).and_then(|arithmetic| {
        let result = arithmetic.apply(&left_value, &right_value)?;
        Ok(format!("{} {}", to_json(&result, &arithmetic.result), arithmetic.result))
    });
    check(result, expected, &format!("{left} {operator} {right}"));
}

#[test]
fn numbers_follow_their_types() {
    for (left, operator, right, expected) in [
        ("-7 INT", Divide, "2 INT", Ok("-3 BIGINT")),
        ("-7 INT", Remainder, "2 INT", Ok("-1 BIGINT")),
        ("-9223372036854775808 INT", Remainder, "-1 INT", Ok("0 BIGINT")),
        ("-9223372036854775808 INT", Divide, "-1 INT", Err("out of range for BIGINT")),
        ("9223372036854775807 INT", Add, "1 INT", Err("9223372036854775807 + 1 is out of range")),
        ("9223372036854775807 NUMBER", Add, "1 INT", Ok("9223372036854775808 NUMBER")),
        ("0.1 NUMBER", Add, "0.2 NUMBER", Ok("0.3 NUMBER")),
        ("0.908 NUMBER", Multiply, "1000 INT", Ok("908 NUMBER")),
        ("5.5 NUMBER", Remainder, "-2 INT", Ok("1.5 NUMBER")),
        ("7 NUMBER", Divide, "2 INT", Ok("3.5 DOUBLE")),
        ("1e300 NUMBER", Multiply, "1e300 NUMBER", Err("out of range for NUMBER")),
        ("1.25 DECIMAL(5,2)", Subtract, "0.05 NUMBER", Ok("1.2 NUMBER")),
        ("1.25 DECIMAL(5,2)", Add, "0.75 DECIMAL(4,3)", Ok("2.000 DECIMAL(7,3)")),
        ("1.25 DECIMAL(5,2)", Multiply, "2 INT", Ok("2.50 DECIMAL(25,2)")),
        ("2 DECIMAL(5,2)", Divide, "3 DECIMAL(3,1)", Ok("0.666667 DECIMAL(10,6)")),
        ("7 DECIMAL(5,2)", Remainder, "2.5 DECIMAL(3,1)", Ok("2.00 DECIMAL(4,2)")),
        ("0.0000005 DECIMAL(38,18)", Multiply, "-1 DECIMAL(38,18)", Ok("-0.000001 DECIMAL(38,6)")),
        ("0.5 DECIMAL(38,38)", Add, "1 INT", Ok("1.500000000000000000 DECIMAL(38,18)")),
        ("9e37 DECIMAL(38,0)", Add, "9e37 DECIMAL(38,0)", Err("out of range for DECIMAL(38,0)")),
        ("1.5 DOUBLE", Multiply, "2 INT", Ok("3.0 DOUBLE")),
        ("1e308 DOUBLE", Multiply, "10 INT", Err("out of range for DOUBLE")),
        ("1 INT", Divide, "0 INT", Err("NULLIF")),
        ("1 NUMBER", Remainder, "0.0 NUMBER", Err("NULLIF")),
        ("1 DOUBLE", Divide, "-0.0 DOUBLE", Err("NULLIF")),
        ("null INT", Divide, "0 INT", Ok("null BIGINT")),
        ("null NULL", Add, "1.5 NUMBER", Ok("null NUMBER")),
        ("null NULL", Add, "null NULL", Ok("null BIGINT")),
        (r#""a" STRING"#, Add, r#""b" STRING"#, Err("||")),
        (r#""1" STRING"#, Multiply, "null NULL", Err("CAST")),
    ] {
        compute(left, operator, right, expected);
    }
}

#[test]
fn times_move_by_intervals() {
    let noon = r#""2024-01-31T11:00:00Z" TIMESTAMP"#;
    let day = r#""P1D" INTERVAL"#;
    let month = r#""P1M" INTERVAL MONTH"#;
    for (left, operator, right, expected) in [
        (noon, Subtract, day, Ok(r#""2024-01-30T11:00:00.000Z" TIMESTAMP"#)),
        (month, Add, noon, Ok(r#""2024-02-29T11:00:00.000Z" TIMESTAMP"#)),
        (noon, Add, r#""P6M" INTERVAL MONTH"#, Ok(r#""2024-07-31T10:00:00.000Z" TIMESTAMP"#)),
        (r#""2024-03-31" DATE"#, Add, day, Ok(r#""2024-03-31T22:00:00.000Z" TIMESTAMP"#)),
        (r#""2024-03-31" DATE"#, Subtract, month, Ok(r#""2024-02-28T23:00:00.000Z" TIMESTAMP"#)),
        (r#""00:30:00" TIME"#, Subtract, r#""PT1H" INTERVAL"#, Ok(r#""23:30:00.000" TIME"#)),
        (noon, Subtract, r#""2024-01-31T12:30:00Z" TIMESTAMP"#, Ok(r#""-PT1H30M" INTERVAL"#)),
        (noon, Subtract, r#""2024-01-31" DATE"#, Ok(r#""PT12H" INTERVAL"#)),
        (r#""2024-04-01" DATE"#, Subtract, r#""2024-03-31" DATE"#, Ok(r#""PT24H" INTERVAL"#)),
        (day, Add, day, Ok(r#""PT48H" INTERVAL"#)),
        ("1.5 NUMBER", Multiply, day, Ok(r#""PT36H" INTERVAL"#)),
        (day, Divide, "0.5 DOUBLE", Ok(r#""PT48H" INTERVAL"#)),
        (month, Multiply, "-14 INT", Ok(r#""-P14M" INTERVAL YEAR TO MONTH"#)),
        (noon, Add, "null NULL", Ok("null TIMESTAMP")),
        ("null NULL", Subtract, noon, Ok("null INTERVAL")),
        (r#""9999-12-31T12:00:00Z" TIMESTAMP"#, Add, day, Err("years 0 to 9999")),
        (noon, Subtract, r#""P2025Y" INTERVAL MONTH"#, Err("years 0 to 9999")),
        (day, Multiply, "1e30 NUMBER", Err("out of range")),
        (noon, Add, "1 INT", Err("INTERVAL '5' MINUTE")),
        (day, Subtract, noon, Err("cannot compute INTERVAL - TIMESTAMP")),
        (day, Add, month, Err("its own type")),
    ] {
        compute(left, operator, right, expected);
    }
}
