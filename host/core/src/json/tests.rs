use serde_json::{Value, json};

use super::*;

fn random_json(random: &mut fastrand::Rng, depth: u32) -> String {
    const NAMES: [&str; 5] = ["a", "b", "a.b", r"\u0061", "long enough to fill a vector"];
    const SCALARS: [&str; 10] = [
        "0",
        "-1.5e+3",
        "12",
        "null",
        "true",
        "false",
        r#""""#,
        r#""é\n\"\u00e9""#,
        r#""0123456789abcdef0123""#,
        "1E2",
    ];
    let space = [" ", "", "", "\t"][random.usize(..4)];
    if depth == 0 {
        return SCALARS[random.usize(..SCALARS.len())].into();
    }
    let is_array = random.u8(..4) == 0;
    let parts = (0..random.usize(..4)).map(|_| {
        let name = NAMES[random.usize(..NAMES.len())];
        let inner = random.u32(..depth);
        let value = random_json(random, inner);
        if is_array { value } else { format!("\"{name}\"{space}:{value}") }
    });
    let parts = parts.collect::<Vec<_>>().join(",");
    if is_array { format!("[{space}{parts}]") } else { format!("{{{parts}{space}}}") }
}

fn lookup<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let below = |(at, _)| lookup(value.get(&path[..at])?, &path[at + 1..]);
    path.match_indices('.').find_map(below).or(value.get(path))
}

#[test]
fn accepts_exactly_what_serde_json_does() {
    let mut valid = 0;
    let mut invalid = 0;
    let mut shape = Shape::default();
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = random_json(&mut random, 3).into_bytes();
        // Scan the valid record first, so that the corrupted one meets a shape that almost matches.
        assert!(is_json(&bytes[..], &mut shape, 128), "seed {seed}");
        for _ in 0..random.usize(..3) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.choice(*b"{}[]\",:\\ \n0-+.eun\x01\xff").unwrap();
        }
        let expected =
            str::from_utf8(&bytes).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        let padding = [&b"\":1}}"[..], b"}", b"]}"][random.usize(..3)];
        let padded = Padded { bytes: &[&bytes, padding].concat(), length: bytes.len() };
        assert_eq!(is_json(padded, &mut shape, 128), expected, "seed {seed}: {}", bytes.escape_ascii());
        *(if expected { &mut valid } else { &mut invalid }) += 1;
    }
    assert!(valid > 1000 && invalid > 1000, "{valid} valid, {invalid} invalid");
}

#[test]
fn fields_and_projections_agree_with_a_full_parse() {
    let paths = ["a.b".to_string(), "b".into(), "a.a.b".into()];
    let mut fields = Fields::new(128);
    let wanted = paths.each_ref().map(|path| fields.add(path));
    let projection = Projection::new(&paths, &mut fields);
    let mut present = 0;
    let mut found = Found::default();
    // Each record is scanned twice: first with the previous record's shape, then with its own.
    for seed in (0..10_000).map(|round| round / 2) {
        let record = random_json(&mut fastrand::Rng::with_seed(seed), 4).into_bytes();
        let mut projected = Vec::new();
        assert!(fields.scan(record[..].into(), &mut found), "seed {seed}");
        projection.write(record[..].into(), &found, &mut projected);
        let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
        let whole = parse(&record);
        let projected = parse(&projected);
        for field in &wanted {
            let expected = lookup(&whole, &field.path);
            assert_eq!(
                found.get(field, record[..].into()).map(Padded::get).map(parse).as_ref(),
                expected,
                "seed {seed}"
            );
            assert_eq!(lookup(&projected, &field.path), expected, "seed {seed}");
            present += usize::from(expected.is_some());
        }
    }
    assert!(present > 1000);
}

#[test]
fn nesting_past_the_limit_is_refused_by_name() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth)).into_bytes();
    assert!(is_json(&nested(128)[..], &mut Shape::default(), 128));
    assert!(!is_json(&nested(1_000_000)[..], &mut Shape::default(), 128));
    assert!(!is_json(&nested(129)[..], &mut Shape::default(), 128));
    assert!(explain(&nested(129)).contains("the limit is 128 levels"));
}

#[test]
fn a_missing_field_lists_its_neighbours() {
    let record = json!({"card": {"id": 1, "kind": "debit"}, "amount": 2}).to_string();
    assert_eq!(
        Fields::new(128).add("card.number").missing("key", record.as_bytes()),
        "the key field `card.number` is missing; the record has `card.id`, `card.kind`"
    );
}
