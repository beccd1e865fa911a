//! Reduces a query's output to a few numbers that are equal whenever the final tables are equal.
//!
//! A table's hash is the sum of its rows' hashes, and a retraction subtracts. The order of rows and of changes therefore
//! does not matter, and no row is kept in memory.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::num::Wrapping;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use super::value_hash;

/// How much of a file one thread takes at a time.
const BLOCK_BYTES: u64 = 1 << 20;

/// Counts a row as the value in its `key` column, repeated as often as its `count` column says. How a key's count is
/// divided among rows then does not matter.
#[derive(Clone, Copy)]
pub struct Totals<'a> {
    pub key: &'a str,
    pub count: &'a str,
}

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    /// The rows that were written, counting an update's old row and its new one.
    pub written: u64,
    /// The rows in the final table.
    pub rows: i64,
    pub hash: Wrapping<u64>,
    /// A hash of each column alone, which shows where two tables differ.
    pub columns: BTreeMap<String, Wrapping<u64>>,
}

/// Each line is a row, or a change in Debezium's form.
pub fn summarise(files: &[PathBuf], totals: Option<Totals<'_>>) -> Result<Summary, String> {
    files.iter().try_fold(Summary::default(), |all, path| {
        let summary = summarise_file(path, totals).map_err(|error| format!("{}: {error}", path.display()))?;
        Ok(all.merge(summary))
    })
}

fn summarise_file(path: &Path, totals: Option<Totals<'_>>) -> io::Result<Summary> {
    let mut file = BufReader::new(File::open(path)?);
    std::iter::from_fn(|| next_block(&mut file).transpose())
        .par_bridge()
        .map(|block| summarise_block(&block?, totals))
        .try_reduce(Summary::default, |left, right| Ok(left.merge(right)))
}

/// Reads whole lines.
fn next_block(file: &mut BufReader<File>) -> io::Result<Option<Vec<u8>>> {
    let mut block = Vec::with_capacity(2 * BLOCK_BYTES as usize);
    file.take(BLOCK_BYTES).read_to_end(&mut block)?;
    file.read_until(b'\n', &mut block)?;
    Ok((!block.is_empty()).then_some(block))
}

fn summarise_block(block: &[u8], totals: Option<Totals<'_>>) -> io::Result<Summary> {
    let mut sums = Sums::default();
    for line in str::from_utf8(block).map_err(io::Error::other)?.lines() {
        sums.add_line(line, totals).map_err(|error| io::Error::other(format!("{error}: {line}")))?;
    }
    let mut summary = sums.table;
    for (name, hash) in sums.columns {
        *summary.columns.entry(name.into()).or_default() += hash;
    }
    Ok(summary)
}

impl Summary {
    fn merge(mut self, other: Self) -> Self {
        self.written += other.written;
        self.rows += other.rows;
        self.hash += other.hash;
        for (name, hash) in other.columns {
            *self.columns.entry(name).or_default() += hash;
        }
        self
    }
}

/// The summary of one block. Its columns are in a list, where a row's fields are found by their position.
#[derive(Default)]
struct Sums<'a> {
    table: Summary,
    columns: Vec<(&'a str, Wrapping<u64>)>,
}

impl<'a> Sums<'a> {
    fn add_line(&mut self, line: &'a str, totals: Option<Totals<'_>>) -> io::Result<()> {
        let fields = Fields::parse(line)?;
        let sides: &[_] = match fields.get("op") {
            None => return self.add_row(fields, 1, totals),
            Some(r#""c""#) => &[("after", 1)],
            Some(r#""d""#) => &[("before", -1)],
            Some(r#""u""#) => &[("before", -1), ("after", 1)],
            Some(_) => return Err(io::Error::other("the change has an unknown `op`")),
        };
        sides.iter().try_for_each(|&(side, sign)| self.add_row(Fields::parse(fields.require(side)?)?, sign, totals))
    }

    fn add_row(&mut self, mut row: Fields<'a>, mut times: i64, totals: Option<Totals<'_>>) -> io::Result<()> {
        if let Some(Totals { key, count }) = totals {
            times *= row.require(count)?.parse::<i64>().map_err(io::Error::other)?;
            row.require(key)?;
            row.0.retain(|(name, _)| *name == key);
        }
        let weight = Wrapping(times.cast_unsigned());
        let mut cells = Wrapping(0);
        for (position, (name, json)) in row.0.into_iter().enumerate() {
            let cell = Wrapping(value_hash::hash(json, xxh3_64(name.as_bytes()))?);
            *self.column(position, name) += cell * weight;
            cells += cell;
        }
        self.table.written += 1;
        self.table.rows += times;
        // Hashed again, or two rows could exchange values unnoticed.
        self.table.hash += Wrapping(xxh3_64(&cells.0.to_le_bytes())) * weight;
        Ok(())
    }

    fn column(&mut self, position: usize, name: &'a str) -> &mut Wrapping<u64> {
        if self.columns.get(position).is_some_and(|(known, _)| *known == name) {
            return &mut self.columns[position].1;
        }
        let last = self.columns.len();
        self.columns.push((name, Wrapping(0)));
        &mut self.columns[last].1
    }
}

/// The name and JSON of each member of an object.
struct Fields<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Fields<'a> {
    fn parse(json: &'a str) -> io::Result<Self> {
        Ok(serde_json::from_str(json)?)
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(found, _)| *found == name).map(|(_, json)| *json)
    }

    fn require(&self, name: &str) -> io::Result<&'a str> {
        self.get(name).ok_or_else(|| io::Error::other(format!("the row has no `{name}`")))
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((name, json)) = members.next_entry::<&str, &RawValue>()? {
            self.0.push((name, json.get()));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = r#"{"k":1,"n":2}"#;
    const TWO: &str = r#"{"k":3,"n":4}"#;
    const BY_K: Option<Totals<'_>> = Some(Totals { key: "k", count: "n" });

    fn summary(lines: &[&str], totals: Option<Totals<'_>>) -> Result<Summary, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.join("\n")).unwrap();
        summarise(&[file.path().into()], totals)
    }

    fn table(lines: &[&str], totals: Option<Totals<'_>>) -> Summary {
        Summary { written: 0, ..summary(lines, totals).unwrap() }
    }

    fn change(op: &str, before: &str, after: &str) -> String {
        format!(r#"{{"before":{before},"after":{after},"op":"{op}"}}"#)
    }

    #[test]
    fn the_order_of_rows_and_columns_does_not_matter() {
        assert_eq!(table(&[ONE, TWO], None), table(&[TWO, r#"{"n":2.0,"k":1}"#], None));
    }

    #[test]
    fn changes_fold_into_the_final_table() {
        let created = change("c", "null", ONE);
        let expected = table(&[TWO], None);
        assert_eq!(table(&[&created, &change("u", ONE, TWO)], None), expected);
        assert_eq!(table(&[&created, &change("d", ONE, "null"), &change("c", "null", TWO)], None), expected);
        assert_ne!(table(&[&created, &change("c", "null", TWO)], None).hash, expected.hash);
        assert_ne!(table(&[&created, &change("u", r#"{"k":1,"n":9}"#, TWO)], None).hash, expected.hash);
    }

    #[test]
    fn a_wrong_table_has_another_hash() {
        let right = table(&[ONE, TWO], None);
        let faults: [&[&str]; 7] = [
            &[ONE],
            &[ONE, TWO, TWO],
            &[ONE, ONE],
            &[ONE, r#"{"k":3,"n":5}"#],
            &[ONE, r#"{"k":4,"n":3}"#],
            &[ONE, r#"{"k":3}"#],
            &[r#"{"k":1,"n":4}"#, r#"{"k":3,"n":2}"#],
        ];
        for wrong in faults {
            assert_ne!(table(wrong, None).hash, right.hash, "{wrong:?}");
        }
    }

    #[test]
    fn totals_ignore_how_a_count_is_divided() {
        let right = table(&[ONE, TWO], BY_K);
        assert_eq!(table(&[r#"{"k":3,"n":1,"at":7}"#, ONE, r#"{"k":3,"n":3,"at":8}"#], BY_K), right);
        assert_ne!(table(&[r#"{"k":1,"n":3}"#, r#"{"k":3,"n":3}"#], BY_K).hash, right.hash);
    }

    #[test]
    fn rows_are_not_cut_between_blocks() {
        let lines = vec![ONE; 200_000];
        assert_eq!(table(&lines, None).rows, 200_000);
    }

    #[test]
    fn malformed_lines_are_refused() {
        for line in [r#"{"k":1"#, "[]", &change("r", "null", ONE), &change("u", "null", ONE)] {
            assert!(summary(&[line], None).is_err(), "{line}");
        }
    }
}
