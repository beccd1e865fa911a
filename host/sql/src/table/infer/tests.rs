use super::*;
use crate::table::Role;
use crate::value::Type;

fn observe<T: AsRef<str>>(mut inference: Inference, records: impl IntoIterator<Item = T>) -> Vec<Column> {
    for (record, line) in records.into_iter().zip(1..) {
        inference.observe(record.as_ref().as_bytes(), &|| format!("line {line}"));
    }
    inference.columns()
}

fn infer(records: &[&str]) -> Vec<Column> {
    observe(Inference::new(false, false), records)
}

/// The column that holds these JSON values.
fn column<T: AsRef<str>>(is_text: bool, values: impl IntoIterator<Item = T>) -> Column {
    let records = values.into_iter().map(|value| format!(r#"{{"x":{}}}"#, value.as_ref()));
    observe(Inference::new(is_text, false), records).remove(0)
}

fn show(columns: &[Column]) -> String {
    let columns: Vec<String> = columns.iter().map(|column| format!("{} {}", column.name, column.kind)).collect();
    columns.join(", ")
}

#[test]
fn json_values_decide_the_type() {
    for (values, expected) in [
        ("1|null|2.5e3", "NUMBER"),
        ("true|false", "BOOLEAN"),
        ("null", "NULL"),
        (r#""12"|"13""#, "STRING"),
        (r#""true""#, "STRING"),
        (r#""NA""#, "STRING"),
        (r#"1|"a"|true"#, "STRING"),
        (r#""2024-03-01T10:00:00Z"|"1 Mar 2024"|"2024-03-01""#, "TIMESTAMP"),
        (r#""1700000000000""#, "STRING"),
        (r#""20240301T10""#, "STRING"),
        (r#""01/02/2024""#, "STRING"),
        (r#""Dec 28 09:00:01""#, "STRING"),
        ("1|[1]", "JSON"),
        ("{}|[]", "JSON"),
        ("[]", "ARRAY<NULL>"),
        (r#"[{"a":1}]|[{"b":[true]}, null]"#, "ARRAY<ROW<a NUMBER, b ARRAY<BOOLEAN>>>"),
    ] {
        assert_eq!(column(false, values.split('|')).kind.to_string(), expected, "{values}");
    }
}

#[test]
fn text_cells_decide_the_type() {
    for (cells, expected) in [
        ("1| -0.5 |NA|1e3|0", "NUMBER"),
        ("1234|01234", "STRING"),
        ("+44", "STRING"),
        ("NaN", "STRING"),
        ("20240301", "NUMBER"),
        (&"1".repeat(39), "STRING"),
        ("TRUE|false|N/A", "BOOLEAN"),
        (r"2024-03-01 10:00:00|\N", "TIMESTAMP"),
        ("NA|NULL| ", "NULL"),
        ("NA|EU", "STRING"),
    ] {
        let values = cells.split('|').map(|cell| format!("{cell:?}")).chain(["null".into()]);
        assert_eq!(column(true, values).kind.to_string(), expected, "{cells}");
    }
}

#[test]
fn a_stray_value_is_named() {
    for (cells, expected) in [
        ("1|oops|3", Some(r#"most of its values are numbers, but line 2 has "oops""#)),
        ("soon|2024-03-01|2024-03-02", Some(r#"most of its values are times, but line 1 has "soon""#)),
        ("1|a|b", None),
        ("1|2", None),
    ] {
        assert_eq!(column(true, cells.split('|').map(|cell| format!("{cell:?}"))).doubt.as_deref(), expected);
    }
}

#[test]
fn only_the_first_values_count_but_later_fields_are_found() {
    let after = |count, usual, last| {
        column(false, std::iter::repeat_n(["null", usual], count).flatten().chain([last])).kind.to_string()
    };
    assert_eq!(after(999, "1", r#""a""#), "STRING");
    assert_eq!(after(1_000, "1", r#""a""#), "NUMBER");
    assert_eq!(after(1_000, r#"{"a":1}"#, r#"{"b":1}"#), "ROW<a NUMBER, b NUMBER>");
}

#[test]
fn the_sample_ends_at_a_count_or_a_size() {
    let large = format!(r#"{{"a":"{}"}}"#, "x".repeat(1 << 20));
    for (record, expected) in [("{}", RECORDS_MAX), (&large, 8)] {
        let mut inference = Inference::new(false, false);
        for _ in 0..expected {
            assert!(!inference.is_done());
            inference.observe(record.as_bytes(), &String::new);
        }
        assert!(inference.is_done());
    }
}

#[test]
fn width_and_depth_are_bounded() {
    let object = |names: usize, value: &str| {
        let members: Vec<String> = (0..names).map(|name| format!(r#""k{name}":{value}"#)).collect();
        format!("{{{}}}", members.join(","))
    };
    let keyed = (0..600).map(|key| format!(r#"{{"k{key}":{{"n{}":1}}}}"#, key % 2));
    assert_eq!(column(false, keyed).kind.to_string(), "MAP<STRING, ROW<n0 NUMBER, n1 NUMBER>>");
    assert_eq!(infer(&[&object(COLUMNS_MAX + 1, "1")]).len(), COLUMNS_MAX);

    let many = infer(&[&object(NESTED_FIELDS_MAX / 100 + 1, &object(100, "1"))]);
    assert_eq!(many.last().unwrap().kind.to_string(), "MAP<STRING, NUMBER>");

    let deep = column(false, [format!("{}{}", "[".repeat(1_000), "]".repeat(1_000))]).kind;
    assert_eq!(deep.depth(), Type::DEPTH_MAX);
    assert_eq!(deep.to_string().parse(), Ok(deep));
}

#[test]
fn columns_come_in_order_from_objects_only() {
    assert_eq!(show(&infer(&["[1]", r#"{"b":1}"#, r#"{"c":"#, r#" {"a":true,"b":2}"#])), "b NUMBER, a BOOLEAN");
}

#[test]
fn a_changelog_has_the_columns_of_its_rows() {
    let changes = [
        r#"{"op":"u","before":{"id":1},"after":{"name":"a","id":1},"ts_ms":5}"#,
        r#"{"schema":{},"payload":{"op":"d","before":{"gone":true},"after":null}}"#,
        "null",
    ];
    assert_eq!(show(&observe(Inference::new(false, true), changes)), "name STRING, id NUMBER, gone BOOLEAN");
}

#[test]
fn a_declaration_finds_or_adds_its_column() {
    for (record, name, kind, expected) in [
        (r#"{"Amount":1}"#, "amount", "DECIMAL(12,2)", Ok("Amount DECIMAL(12,2)")),
        (r#"{"ID":1,"id":1}"#, "id", "STRING", Ok("ID NUMBER, id STRING")),
        (r#"{"ID":1,"id":1}"#, "Id", "STRING", Err("`ID` or `id`")),
        (r#"{"a":1}"#, "b", "ROW<c INT, metadata TEXT>", Ok("a NUMBER, b ROW<c BIGINT, metadata STRING>")),
        (r#"{"a":{"b":1},"a.b":1}"#, "a.b", "INT", Ok("a ROW<b NUMBER>, a.b BIGINT")),
        (r#"{"a":{"B":1,"c":1}}"#, "a.b", "INT", Ok("a ROW<B BIGINT, c NUMBER>")),
        (r#"{"a":{"b.c":1}}"#, "a.b.c", "INT", Ok("a ROW<`b.c` BIGINT>")),
        ("{}", "a.b.c", "INT", Ok("a ROW<b ROW<c BIGINT>>")),
        (r#"{"a":1}"#, "a.b", "INT", Err("`a` is NUMBER")),
        ("{}", &"a.".repeat(1_000), "INT", Err("levels deep")),
        ("{}", "a", "STRNG", Err("did you mean")),
        ("{}", "a", "BIGINT METADATA FROM 'offset'", Err("only metadata")),
    ] {
        let mut columns = infer(&[record]);
        match (declare(&mut columns, name, kind), expected) {
            (Err(error), Err(part)) => {
                assert!(error.contains(part), "{error}");
                assert_eq!(columns, infer(&[record]));
            }
            (result, _) => {
                assert_eq!(result.map(|()| show(&columns)).as_deref().ok(), expected.ok(), "{name}");
                assert_eq!(columns.iter().filter(|column| column.is_declared).count(), 1);
            }
        }
    }
}

#[test]
fn a_declaration_can_give_a_role() {
    for (kind, role) in [
        ("TIMESTAMP(3)", Role::Plain),
        ("timestamp metadata", Role::RecordTime),
        ("TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL", Role::RecordTime),
        ("proctime()", Role::ProcessingTime),
    ] {
        let mut columns = Vec::new();
        declare(&mut columns, "t", kind).unwrap();
        assert_eq!(columns, [Column { is_declared: true, role, ..Column::new("t", Type::Timestamp) }]);
    }
}

#[test]
fn the_time_field_becomes_a_timestamp() {
    for (record, path, expected) in [
        (r#"{"ts":1}"#, "ts", "ts TIMESTAMP"),
        (r#"{"TS":1}"#, "ts", "TS NUMBER, ts TIMESTAMP"),
        (r#"{"meta":{"at":1,"by":"x"}}"#, "meta.at", "meta ROW<at TIMESTAMP, by STRING>"),
        (r#"{"at":[1]}"#, "at.0", "at ARRAY<NUMBER>, at.0 TIMESTAMP"),
    ] {
        let mut columns = infer(&[record]);
        set_time_field(&mut columns, path);
        set_time_field(&mut columns, path);
        assert_eq!(show(&columns), expected);
    }
}

#[test]
fn more_input_adds_types_and_changes_none() {
    let mut known = infer(&[r#"{"a":1,"b":null,"c":{"x":1,"y":[]}}"#]);
    extend(&mut known, infer(&[r#"{"d":true,"c":{"z":1,"y":[1],"x":"s"},"b":"s","a":"s"}"#]));
    assert_eq!(show(&known), "a NUMBER, b STRING, c ROW<x NUMBER, y ARRAY<NUMBER>, z NUMBER>, d BOOLEAN");
}
