//! Damaged and random text gives the same records however it arrives, and wherever it is resumed.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use tidemill_fuzz::{for_seeds, mutate};

use super::framer::{BYTE_ORDER_MARK, strip_bom};
use super::{CsvFormat, Filled, Format, Input, Kind, Next, StreamPosition, TextFormat};

const TELLING: &[u8] = b"\"\"\"\n\n\r,,;\t|{}[]:\\ a1\xef";
/// Longer than any input in these tests.
const WHOLE: usize = 1 << 10;
const ROWS: &str = "1,a,plain\n2,\"b,\"\"c\"\"\",\"two\nlines\"\n\n3,Zoë,\r\n\u{feff}4, \"d\",e\n5,f,g";

/// An input that never stalls, because a stall makes detection guess the format from the bytes so far.
struct Pieces {
    bytes: Vec<u8>,
    at: usize,
    piece_bytes: usize,
}

impl Input for Pieces {
    fn fill(&mut self, buffer: &mut Vec<u8>, bytes: usize) -> io::Result<Filled> {
        let piece = &self.bytes[self.at..self.bytes.len().min(self.at + self.piece_bytes.min(bytes))];
        buffer.extend_from_slice(piece);
        self.at += piece.len();
        Ok(if piece.is_empty() { Filled::End } else { Filled::Some })
    }
}

#[derive(Debug, PartialEq)]
struct Got {
    value: Vec<u8>,
    line: u64,
    after: StreamPosition,
    is_refused: bool,
}

impl Got {
    fn json(&self) -> Value {
        serde_json::from_slice(&self.value).unwrap()
    }
}

fn read(
    format: &Arc<Format>,
    bytes: &[u8],
    from: StreamPosition,
    piece_bytes: usize,
    block_bytes: usize,
) -> Result<Vec<Got>, String> {
    let mut records = format.records("in", Box::new(Pieces { bytes: bytes.to_vec(), at: 0, piece_bytes })).unwrap();
    records.seek(&from, false).unwrap().unwrap();
    let mut got = Vec::new();
    while let Next::Piece(block) = records.read(block_bytes).map_err(|error| error.to_string())? {
        got.extend(block.records.iter().enumerate().map(|(index, record)| Got {
            value: block.text.data[record.value.start as usize..record.value.end as usize].to_vec(),
            line: record.line,
            after: StreamPosition { sample: None, ..block.text.position_after(index) },
            is_refused: block.refused.iter().any(|(row, _)| *row == index),
        }));
        assert!(got.len() <= bytes.len(), "it gives records without moving on");
    }
    Ok(got)
}

/// Reads the bytes all at once, in pieces, and resumed after a record, and checks that the results agree. Returns
/// `None` if the whole input is refused.
fn read_every_way(random: &mut Rng, format: Format, bytes: &[u8], pieces: RangeInclusive<usize>) -> Option<Vec<Got>> {
    let format = Arc::new(format);
    let shown = bytes.escape_ascii();
    let pick = random.usize(..);
    let mut again =
        |from: StreamPosition| read(&format, bytes, from, random.usize(pieces.clone()), random.usize(1..300));
    let whole = read(&format, bytes, StreamPosition::default(), WHOLE, WHOLE);
    assert_eq!(again(StreamPosition::default()), whole, "{shown}");
    let whole = whole.ok()?;
    if let Some(done) = pick.checked_rem(whole.len()) {
        assert_eq!(again(whole[done].after.clone()).unwrap(), whole[done + 1..], "after record {done} of {shown}");
    }
    Some(whole)
}

/// Damages the sample at random. Sometimes nothing of it is left.
fn damage(random: &mut Rng, sample: &str) -> Vec<u8> {
    if random.u8(..4) > 0 {
        return mutate(random, sample.as_bytes(), TELLING);
    }
    let noise: Vec<u8> = (0..random.usize(..60)).map(|_| TELLING[random.usize(..TELLING.len())]).collect();
    mutate(random, &noise, TELLING)
}

fn table(csv: CsvFormat) -> Format {
    Format { kind: Some(Kind::Csv), csv, ..Default::default() }
}

#[test]
fn every_line_that_is_not_blank_is_one_record() {
    const SAMPLE: &str = "\u{feff}{\"a\":1}\n{\"b\":\"é\"}\r\n \n\u{feff} WARN 7 \"x\"\n{}\n\nINFO \\\n{\"c\":[]}";
    let pattern = TextFormat::with_pattern("(?<level>[A-Z]+) (?<code>[0-9]+)?").unwrap();
    let mut refused = 0;
    for_seeds(3000, |random| {
        let kind = random.choice([Kind::JsonLines, Kind::Bytes, Kind::Text]).unwrap();
        let text = if random.u8(..4) == 0 { pattern.clone() } else { TextFormat::default() };
        let format = Format { kind: Some(kind), text, ..Default::default() };
        let bytes = damage(random, SAMPLE);
        let Some(got) = read_every_way(random, format, &bytes, 1..=20) else { return };

        let lines = bytes.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        // NUL bytes before a line are the hole that a truncation leaves.
        let lines =
            lines.map(|line| &line[line.iter().take_while(|byte| **byte == 0 && kind != Kind::Bytes).count()..]);
        let lines: Vec<_> = lines.zip(1_u64..).filter(|(line, _)| !strip_bom(line).trim_ascii().is_empty()).collect();
        assert_eq!(got.len(), lines.len());
        for (got, (line, number)) in got.iter().zip(lines) {
            assert_eq!(got.line, number);
            match kind {
                Kind::JsonLines => assert_eq!(got.value, strip_bom(line).trim_ascii()),
                Kind::Text if !got.is_refused => {
                    assert_eq!(got.json()["line"].as_str(), str::from_utf8(strip_bom(line)).ok());
                }
                _ => assert_eq!(got.value, line),
            }
            refused += usize::from(got.is_refused);
        }
    });
    assert!(refused > 100, "{refused}");
}

#[test]
fn damaged_json_loses_nothing_but_what_stands_between_values() {
    const SAMPLES: [&str; 4] = [
        r#"[{"a":1},{"b":"]\"}"},{"c":{"d":[2,{}]}},7,"e"]"#,
        "\u{feff}[\n  {\n    \"a\": [1, 2]\n  },\n  {\"b\": \"\\\\\"},\r\n  null\n]\n",
        "\n{\n  \"a\": {\"b\": 1}\n}\n{\n  \"a\": \"{\"\n}\n",
        "[{\"a\":1}]\n[2,3]\n{\"b\":4}\n",
    ];
    let is_kept = |byte: &&u8| !byte.is_ascii_whitespace() && !b",[]".contains(byte) && !BYTE_ORDER_MARK.contains(byte);
    let mut records = 0;
    for_seeds(5000, |random| {
        let sample = random.choice(SAMPLES).unwrap();
        let format = Format { kind: Some(Kind::Json), ..Default::default() };
        let bytes = damage(random, sample);
        let Some(got) = read_every_way(random, format, &bytes, 1..=20) else { return };
        let joined: Vec<u8> = got.iter().flat_map(|got| got.value.clone()).collect();
        assert!(joined.iter().filter(is_kept).eq(bytes.iter().filter(is_kept)), "{}", bytes.escape_ascii());
        records += got.len();
    });
    assert!(records > 5000, "{records}");
}

#[test]
fn a_damaged_row_is_refused_or_has_every_column() {
    let mut taken = 0;
    let mut refused = 0;
    for_seeds(500, |random| {
        let separator = random.choice([",", ";", "\t", "|"]).unwrap();
        let header = random.choice(["id,name,note\n", "\u{feff}Sales\r\n\r\nid, name, note\r\n"]).unwrap();
        let mut bytes = format!("{header}0,sound,\n").replace(',', separator).into_bytes();
        bytes.extend(damage(random, &ROWS.replace(',', separator)));
        let format = table(CsvFormat { wanted: vec!["name".into()], ..Default::default() });
        let got = read_every_way(random, format, &bytes, 1..=40).unwrap();

        assert_eq!(got[0].json(), json!({"id": "0", "name": "sound", "note": null}));
        for row in &got[1..] {
            assert!(row.is_refused || row.json().as_object().unwrap().len() == 3, "{}", bytes.escape_ascii());
            *(if row.is_refused { &mut refused } else { &mut taken }) += 1;
        }
    });
    assert!(taken > 300 && refused > 100, "{taken} taken, {refused} refused");
}

#[test]
fn a_damaged_header_is_refused_or_found_again_on_resuming() {
    let mut taken = 0;
    let mut refused = 0;
    for_seeds(500, |random| {
        let title = random.choice(["", "\u{feff}", "Sales, by day\n\n", "sep=,\n"]).unwrap();
        let sample = format!("{title}id,name,\"a note\"\n{ROWS}").replace('\n', random.choice(["\n", "\r"]).unwrap());
        let bytes = damage(random, &sample);
        let wanted = if random.bool() { vec!["name".to_string()] } else { Vec::new() };
        let header_line = (random.u8(..4) == 0).then(|| random.usize(1..12));
        let format = table(CsvFormat { wanted, header_line, ..Default::default() });
        // Which row is the header depends on how many rows have arrived, so deliver them all at once.
        let Some(got) = read_every_way(random, format, &bytes, WHOLE..=WHOLE) else {
            refused += 1;
            return;
        };
        for row in got.iter().filter(|row| !row.is_refused) {
            assert!(row.json().is_object(), "{}", bytes.escape_ascii());
            taken += 1;
        }
    });
    assert!(taken > 200 && refused > 5, "{taken} rows taken, {refused} files refused");
}
