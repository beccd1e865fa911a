//! Whatever the format, records and positions do not depend on how the bytes arrive.

use std::io::{self, Write};

use serde_json::{Value, json};
use tidemill_engine::connector::{Partition, Position, Read};
use tidemill_engine::limits::Caps;

use super::records::{EXCERPT_BYTES, fingerprint};
use super::*;

/// Gives its bytes in pieces of random length, now and then with nothing in between if it `stalls`.
struct Trickle {
    bytes: Vec<u8>,
    at: usize,
    random: fastrand::Rng,
    stalls: bool,
}

impl Input for Trickle {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let wanted = self.random.usize(usize::from(!self.stalls)..=bytes);
        let piece = &self.bytes[self.at..(self.at + wanted).min(self.bytes.len())];
        buffer.extend_from_slice(piece);
        self.at += piece.len();
        Ok(match piece {
            [] if self.at == self.bytes.len() => Filled::End,
            [] => Filled::Empty,
            _ => Filled::Some,
        })
    }
}

#[derive(Debug, PartialEq)]
struct Got {
    value: Vec<u8>,
    line: u64,
    after: Position,
    refusal: Option<String>,
}

fn read_from(format: &Arc<Format>, name: &str, bytes: &[u8], from: Position, seed: u64) -> Result<Vec<Got>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let input = Trickle { bytes: bytes.into(), at: 0, random: random.fork(), stalls: from.offset == 0 && seed > 0 };
    let (mut records, mut got) = (format.records(name, Box::new(input))?, Vec::new());
    records.seek(from)?.unwrap();
    loop {
        match records.read(random.usize(1..3000))? {
            Read::Block(block) => got.extend(block.records.iter().enumerate().map(|(index, record)| Got {
                value: block.data[record.value.start as usize..record.value.end as usize].into(),
                line: record.line,
                after: (block.position_after)(index),
                refusal: block.refused.iter().find(|(row, _)| *row == index).map(|(_, cause)| cause.clone()),
            })),
            Read::Empty => {}
            _ => return Ok(got),
        }
    }
}

/// Each record as JSON, or as its line's number and the refusal.
fn read(format: Format, name: &str, bytes: impl AsRef<[u8]>) -> Result<Value> {
    let shown = |got: Got| {
        got.refusal.map_or_else(|| serde_json::from_slice(&got.value).unwrap(), |why| json!([got.line, why]))
    };
    Ok(read_from(&Arc::new(format), name, bytes.as_ref(), Position::default(), 0)?.into_iter().map(shown).collect())
}

fn wanting(names: &[&str]) -> Format {
    Format {
        csv: CsvFormat { wanted: names.iter().map(|name| name.to_string()).collect(), ..CsvFormat::default() },
        ..Format::default()
    }
}

#[test]
fn random_tables_survive_any_spelling_and_resume_anywhere() {
    for seed in 1..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let words = ["", "7", "01234", "Zoë", "a,b", "a;b\tc", "say \"hi\"", "two\nlines", &"x".repeat(700)];
        let count = random.usize(1..40);
        let rows: Vec<_> = (0..count)
            .map(|row| [format!("r{row}"), random.choice(words).unwrap().into(), random.choice(words).unwrap().into()])
            .collect();
        let cell = |text: &str| Some(text).filter(|text| !text.is_empty()).map(String::from);
        let expected: Vec<_> =
            rows.iter().map(|[k, a, b]| json!({"k": k, "first name": cell(a), "b": cell(b)})).collect();

        let (mut name, mut text) = (String::from("in.json"), String::from(random.choice(["", "\u{feff}"]).unwrap()));
        match random.u8(..5) {
            0 => text += &serde_json::to_string_pretty(&expected).unwrap(),
            1 => text += &serde_json::to_string(&expected).unwrap(),
            2 => text
                .extend(expected.iter().map(|row| format!("{row}{}", random.choice(["\n", "\r\n", " \n\n"]).unwrap()))),
            _ => {
                let terminator = random.choice([csv::Terminator::CRLF, csv::Terminator::Any(b'\n')]).unwrap();
                let mut writer = csv::WriterBuilder::new()
                    .delimiter(random.choice(*b",;\t|").unwrap())
                    .terminator(terminator)
                    .from_writer(Vec::new());
                writer.write_record(["k", "first name", "b"]).unwrap();
                rows.iter().for_each(|row| writer.write_record(row).unwrap());
                text += random.choice(["", "Sales, by day\n\n"]).unwrap();
                text += str::from_utf8(&writer.into_inner().unwrap()).unwrap();
                name = "in.csv".into();
            }
        }
        let mut format = wanting(&["k"]);
        let mut bytes = text.clone().into_bytes();
        if random.bool() {
            (format.encoding, bytes) =
                (Some(encoding_rs::UTF_16LE), text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        }
        match random.u8(..3) {
            0 => {
                let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                packer.write_all(&bytes).unwrap();
                (name, bytes) = (name + ".gz", packer.finish().unwrap());
            }
            1 => (name, bytes) = (name + ".zst", zstd::encode_all(&bytes[..], 1).unwrap()),
            _ => {}
        }

        let format = Arc::new(format);
        let got = read_from(&format, &name, &bytes, Position::default(), seed).unwrap();
        let values: Vec<Value> = got.iter().map(|got| serde_json::from_slice(&got.value).unwrap()).collect();
        assert_eq!(values, expected, "seed {seed}");
        let done = random.usize(..count);
        assert_eq!(read_from(&format, &name, &bytes, got[done].after, seed).unwrap(), got[done + 1..], "seed {seed}");
    }
}

#[test]
fn a_position_counts_bytes_and_lines_and_covers_both_ends() {
    let text = format!("\n{}\r\n2", "1".repeat(600));
    let got = read_from(&Arc::default(), "in", text.as_bytes(), Position::default(), 1).unwrap();
    let at = |offset: usize, line| Position {
        offset: offset as u64,
        line,
        fingerprint: fingerprint(&text.as_bytes()[..256], &text.as_bytes()[offset - 256..offset]),
    };
    assert_eq!([got[0].after, got[1].after], [at(603, 2), at(604, 3)]);
}

#[test]
fn a_line_past_the_limit_is_refused_and_its_neighbours_are_read() {
    let limit = Caps::USUAL.record_bytes;
    for (length, is_refused) in [(limit, false), (limit + 1, true), (3 * limit, true)] {
        let text = [b"a\nstart", &vec![b'x'; length - 5][..], b"\nb"].concat();
        let got = read_from(&Arc::default(), "in", &text, Position::default(), 1).unwrap();
        assert_eq!(got.iter().map(|got| got.refusal.is_some()).collect::<Vec<_>>(), [false, is_refused, false]);
        assert!(got[1].value.starts_with(b"start"));
        assert_eq!(got[1].value.len(), if is_refused { EXCERPT_BYTES } else { length });
        assert_eq!((got[1].after.offset, &got[2].value[..]), (text.len() as u64 - 1, &b"b"[..]));
    }
}

#[test]
fn past_a_low_limit_a_row_costs_only_itself_and_an_element_of_an_array_stops_the_job() {
    let (format, long) = (|| Format { caps: Caps::LEAST, ..wanting(&["k"]) }, "x".repeat(3 << 20));
    let rows = read(format(), "in.csv", format!("k,v\ra,1\r{long},2\rb,3\r")).unwrap();
    assert_eq!([&rows[0]["k"], &rows[2]["k"]], ["a", "b"]);
    for text in [&long[..5000], &long] {
        let error = read(format(), "in.json", format!(r#"[{{"k":1}},{{"k":"{text}"}},{{"k":2}}]"#)).unwrap_err();
        assert!(error.to_string().contains("does not end within 4.0 KiB"), "{error}");
    }
}

#[test]
fn a_header_is_found_with_or_without_names_to_look_for() {
    for text in [
        "k;v\na;1,5\nb;2\n",
        "k, v\na, \"1\"\nb, 2",
        "k\tv\ra\t1\rb\t2\r",
        "Report,\n,\nk,v\na,1\n,\nb,2\n",
        "sep=;\nk;v;\na;1;\nb;2;\n",
        "k,v\na,1,\nb,2,\n",
        "Sales\n\n\"k\",\"v\"\na,1,\n\u{feff}k,v\nb,2,\n",
    ] {
        for wanted in [&[][..], &["k"], &["absent"]] {
            let first = if text.contains("1,5") { "1,5" } else { "1" };
            assert_eq!(
                read(wanting(wanted), "in.csv", text).unwrap(),
                json!([{"k": "a", "v": first}, {"k": "b", "v": "2"}]),
                "{text:?}"
            );
        }
    }
}

#[test]
fn a_header_that_is_guessed_is_no_row_of_data_or_of_a_title() {
    let rows = read(wanting(&["name"]), "in.csv", "id;name\n1;a,name,b\n").unwrap();
    assert_eq!(rows, json!([{"id": "1", "name": "a,name,b"}]));
    let rows = read(wanting(&[]), "in.csv", "Exported by,us\nid,name,note\n1,a,\n2,b,\n").unwrap();
    assert_eq!(rows[1], json!({"id": "2", "name": "b", "note": null}));
    let error = read(wanting(&[]), "in.csv", "name,age\na,31,x\nb,32,y\nc,33,z\n").unwrap_err().to_string();
    assert!(error.contains("`header_line`"), "{error}");
}

#[test]
fn an_element_with_no_closing_brace_costs_only_itself() {
    let got =
        read_from(&Arc::default(), "in.json", b"[\n{\"a\": {},\n{\"a\": 2},\n{\"a\": 3}\n]", Position::default(), 0)
            .unwrap();
    assert_eq!(got.iter().map(|got| (got.line, got.value.len())).collect::<Vec<_>>(), [(2, 10), (3, 8), (4, 8)]);
}

#[test]
fn fields_past_the_widest_table_are_kept_in_one_column() {
    let lines: String = (0..1002).map(|field| format!("{{\"f{field}\":1}}\n")).collect();
    let table = String::from_utf8(CsvLayout { separator: b',', columns: None }.table(lines.as_bytes())).unwrap();
    assert!(
        table.lines().next().unwrap().ends_with("f999,other fields") && table.ends_with(",\"{\"\"f1001\"\":1}\"\n")
    );
}

#[test]
fn a_bad_row_costs_only_itself() {
    for (row, cause) in [
        (&b"x"[..], "has 1 cells"),
        (b"x,1,2", "has 3 cells"),
        (b"x,\"open", "quote"),
        (b"\"a\"b,1", "quote"),
        (br#""say "hi" now","xyz""#, "quote"),
        (b"\xe9,1", "`encoding`"),
    ] {
        let got =
            read(wanting(&["k"]), "in.csv", [b"k,v\r\na,1\r\n", row, b"\r\nb,2\r\nc,\"3\"\r\n"].concat()).unwrap();
        assert_eq!(
            [&got[0]["k"], &got[1][0], &got[2]["k"], &got[3]["v"]],
            [&json!("a"), &json!(3), &json!("b"), &json!("3")],
            "{got}"
        );
        assert!(got[1][1].as_str().unwrap().contains(cause), "{got}");
    }
    assert_eq!(read(wanting(&["k"]), "in.tsv", "k\tv\n\"a\" b\t5\"\n").unwrap(), json!([{"k": "\"a\" b", "v": "5\""}]));
}

#[test]
fn a_header_that_cannot_be_used_is_refused_with_the_way_out() {
    for (bytes, cause) in [
        (&b"k,v,k\n1,2,3\n"[..], "two columns are named `k`"),
        (b"k,\xe9\n1,2\n", "`encoding`"),
        (b"\xff\xfek\0", "utf-16"),
    ] {
        let error = read(wanting(&["k"]), "in.csv", bytes).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("in.csv"), "{error}");
    }
}

#[test]
fn json_lines_of_arrays_are_not_taken_for_one_array() {
    for (text, expected) in [
        ("[1,2]\n", json!([[1, 2]])),
        ("[{\"a\":1}]\n[{\"a\":2}]\n", json!([[{"a": 1}], [{"a": 2}]])),
        ("[{\"a\":1},\n {\"a\":\"]\"}]", json!([{"a": 1}, {"a": "]"}])),
        ("{\n  \"a\": 1\n}\n{\n  \"a\": 2\n}\n", json!([{"a": 1}, {"a": 2}])),
        ("[]\n", json!([])),
    ] {
        assert_eq!(read(Format::default(), "in.json", text).unwrap(), expected, "{text:?}");
    }
}

#[test]
fn written_text_is_never_a_formula() {
    let lines = br#"{"a":"=1+1","b":-2,"c":"-3.5"}
{"a":"x;=cmd","=d":" @SUM(1)","c":{"n":[1,2]}}
7"#;
    let table = CsvLayout { separator: b',', columns: None }.table(lines);
    let expected = "a,b,c,'=d,value\n'=1+1,-2,-3.5,,\n\"x;=cmd\",,\"{\"\"n\"\":[1,2]}\",' @SUM(1),\n,,,,7\n";
    assert_eq!(String::from_utf8(table).unwrap(), expected);
}
