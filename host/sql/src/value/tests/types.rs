use super::{Type, check, kind};

#[test]
fn each_spelling_is_read_and_shown_in_a_form_that_reads_back() {
    for (text, expected) in [
        ("int", "BIGINT"),
        (" TINYINT NULL ", "BIGINT"),
        ("Character Varying(20)", "STRING"),
        ("VARCHAR(2147483647)", "STRING"),
        ("DECIMAL", "NUMBER"),
        ("numeric( 12 , 2 )", "DECIMAL(12,2)"),
        ("DEC(5)", "DECIMAL(5,0)"),
        ("DOUBLE PRECISION", "DOUBLE"),
        ("FLOAT", "DOUBLE"),
        ("TIMESTAMP(3) WITH LOCAL TIME ZONE", "TIMESTAMP"),
        ("TIMESTAMP_LTZ(9)", "TIMESTAMP"),
        ("TIME(0) WITHOUT TIME ZONE", "TIME"),
        ("INTERVAL DAY(2) TO SECOND(3)", "INTERVAL"),
        ("INTERVAL MONTH", "INTERVAL YEAR TO MONTH"),
        ("INT ARRAY ARRAY", "ARRAY<ARRAY<BIGINT>>"),
        ("MAP<VARCHAR,ARRAY<NULL>>", "MAP<STRING, ARRAY<NULL>>"),
        ("ROW(sku TEXT 'it''s the code', `a``b c` JSON)", "ROW<sku STRING, `a``b c` JSON>"),
        ("ROW<array DATE, \"\" BOOL>", "ROW<array DATE, `` BOOLEAN>"),
        ("ROW<>", "ROW<>"),
    ] {
        assert_eq!(kind(text).to_string(), expected);
        assert_eq!(kind(expected), kind(text));
    }
}

#[test]
fn a_wrong_type_is_explained() {
    for (text, part) in [
        ("", "expected a type"),
        ("STRNG", "did you mean STRING?"),
        ("GEOGRAPHY", "the types are STRING"),
        ("INT NOT NULL", "IS NOT NULL"),
        ("INT UNSIGNED", "found `UNSIGNED`"),
        ("DECIMAL(39,2)", "from 1 to 38"),
        ("DECIMAL(2,12)", "DECIMAL(12,2)"),
        ("ARRAY", "as in ARRAY<STRING>"),
        ("ARRAY<INT", "expected `>`"),
        ("MAP<INT, INT>", "must be STRING"),
        ("ROW<a INT, a INT>", "two fields named `a`"),
        ("ROW<a INT b INT>", "`,` or `>`"),
        ("INTERVAL YEAR TO SECOND", "YEAR TO MONTH"),
        ("BYTES", "use STRING"),
        (&"ARRAY<".repeat(100_000), "levels deep"),
        (&format!("INT{}", " ARRAY".repeat(100_000)), "levels deep"),
    ] {
        check(text.parse().map(|kind: Type| kind.to_string()), Err(part), part);
    }
}

#[test]
fn the_deepest_type_can_be_stored() {
    let deepest = kind(&format!("{}DECIMAL(3,1){}", "ROW<a ".repeat(Type::DEPTH_MAX), ">".repeat(Type::DEPTH_MAX)));
    assert_eq!(serde_json::from_str::<Type>(&serde_json::to_string(&deepest).unwrap()).unwrap(), deepest);
}

#[test]
fn two_types_widen_to_a_common_one() {
    for (left, right, expected) in [
        ("NULL", "ARRAY<INT>", Some("ARRAY<INT>")),
        ("BIGINT", "DECIMAL(5,2)", Some("DECIMAL(21,2)")),
        ("DECIMAL(10,1)", "DECIMAL(5,4)", Some("DECIMAL(13,4)")),
        ("DECIMAL(38,2)", "DECIMAL(38,30)", Some("DECIMAL(38,2)")),
        ("DECIMAL(5,2)", "NUMBER", Some("NUMBER")),
        ("NUMBER", "DOUBLE", Some("DOUBLE")),
        ("DATE", "TIMESTAMP", Some("TIMESTAMP")),
        ("TIME", "TIMESTAMP", None),
        ("STRING", "NUMBER", None),
        ("BOOLEAN", "BIGINT", None),
        ("ARRAY<INT>", "ARRAY<DOUBLE>", None),
    ] {
        assert_eq!(kind(left).common(&kind(right)), expected.map(kind), "{left} and {right}");
        assert_eq!(kind(right).common(&kind(left)), expected.map(kind), "{right} and {left}");
    }
}
