//! Tests that the fast paths agree with the libraries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::*;
use crate::state::decode;
use crate::{Number, Raw};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Plain {
    signed: i64,
    unsigned: Option<u64>,
    #[serde(rename = "a \"name\" that is too long for one tag", default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    seldom: Option<u8>,
    text: String,
    list: Vec<(bool, f64)>,
    map: BTreeMap<i8, Number>,
    raw: Raw,
    inner: Option<Box<Plain>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Choice {
    Unit,
    Wide(u128),
}

fn plain(random: &mut fastrand::Rng) -> Plain {
    let letters = ['a', 'b', 'é', '"', '\\', '\n'];
    let alphabet = &letters[..random.usize(1..=letters.len())];
    let length = random.usize(..300) >> random.u32(..8);
    Plain {
        signed: random.i64(..) >> random.u32(..64),
        unsigned: random.bool().then(|| random.u64(..) >> random.u32(..64)),
        seldom: (random.u8(..8) == 0).then_some(1),
        text: (0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect(),
        list: (0..random.u8(..20)).map(|n| (random.bool(), f64::from(n) / 3.0)).collect(),
        map: (0..random.u8(..20)).map(|_| (random.i8(..), random.i64(..).into())).collect(),
        raw: "[1, {}]".to_owned().into(),
        inner: random.bool().then(|| Box::new(plain(random))),
    }
}

/// Returns the MessagePack.
fn write_both(value: &impl Serialize) -> Vec<u8> {
    let (mut json, mut stored) = (Vec::new(), Vec::new());
    write::<Json, _>(value, &mut json).unwrap();
    write::<MessagePack, _>(value, &mut stored).unwrap();
    assert_eq!(json, serde_json::to_vec(value).unwrap());
    assert_eq!(stored, rmp_serde::to_vec_named(value).unwrap());
    stored
}

#[test]
fn plain_values_are_written_as_by_the_libraries_and_read_without_them() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1_000 {
        let value = plain(&mut random);
        let stored = write_both(&value);
        assert_eq!(read_message_pack(&stored), Some(value));
        let cut_short = &stored[..random.usize(..stored.len())];
        assert!(decode::<Plain>(cut_short).is_err());
    }
}

#[test]
fn other_values_go_through_the_libraries() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flattened {
        choice: Choice,
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }

    for choice in [Choice::Unit, Choice::Wide(u128::MAX)] {
        let rest = [("a".to_owned(), 1)].into();
        let value = Flattened { choice, rest };
        assert_eq!(decode::<Flattened>(&write_both(&value)).unwrap(), value);
    }
    let untyped = decode::<serde_json::Value>(&write_both(&[Choice::Unit])).unwrap();
    assert_eq!(untyped, serde_json::json!(["Unit"]));
}

#[test]
fn flattened_names_stay_text() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Open {
        known: u8,
        #[serde(flatten)]
        rest: serde_json::Value,
    }

    let value = Open { known: 1, rest: serde_json::json!({"other": 2}) };
    assert_eq!(decode::<Open>(&write_both(&value)).unwrap(), value);
}

#[test]
fn numbers_of_every_length_are_written_as_by_the_libraries() {
    let mut random = fastrand::Rng::with_seed(1);
    let powers = (0..20).map(|power| 10_u64.pow(power)).chain((0..64).map(|power| 1 << power));
    let edges = powers.flat_map(|edge| [edge - 1, edge, edge + 1]);
    for number in edges.chain((0..20_000).map(|_| random.u64(..) >> random.u32(..64))).chain([u64::MAX]) {
        assert_eq!(decode::<(u64, i64)>(&write_both(&(number, number as i64))).unwrap(), (number, number as i64));
    }
}

#[test]
fn fields_that_are_renamed_moved_or_left_out_are_matched_by_name() {
    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Renamed {
        #[serde(alias = "old")]
        new: u8,
        other: u8,
    }

    #[derive(Debug, PartialEq, Deserialize)]
    struct Pair {
        first: Option<u8>,
        second: u8,
    }

    fn read<T: serde::de::DeserializeOwned + PartialEq + std::fmt::Debug>(json: &str) -> T {
        let stored = rmp_serde::to_vec_named(&serde_json::from_str::<serde_json::Value>(json).unwrap()).unwrap();
        let value = Raw::from(json.to_owned()).parse().unwrap();
        assert_eq!(decode::<T>(&stored).unwrap(), value);
        value
    }
    assert_eq!(read::<Renamed>(r#"{"old":1}"#), Renamed { new: 1, other: 0 });
    assert_eq!(read::<Renamed>(r#"{"new":1,"other":2}"#), Renamed { new: 1, other: 2 });
    assert_eq!(read::<Pair>(r#"{"second":2,"first":1}"#), Pair { first: Some(1), second: 2 });
    assert_eq!(read::<Pair>(r#"{"second":2}"#), Pair { first: None, second: 2 });
    assert_eq!(read::<Pair>(r#"{"first":1,"second":2,"third":3}"#), Pair { first: Some(1), second: 2 });
}

#[test]
fn json_that_the_fast_path_takes_is_read_as_by_the_library() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flat {
        whole: i64,
        share: f64,
        paid: Option<bool>,
        text: String,
        inner: Option<Box<Flat>>,
    }

    fn flat(random: &mut fastrand::Rng) -> Flat {
        let (whole, share) = (random.i64(..) >> random.u32(..64), f64::from(random.i8(..)) / 7.0);
        let text = (0..random.usize(..20))
            .map(|_| random.choice("abcdefghijé,}\"".chars().collect::<Vec<_>>()).unwrap())
            .collect();
        Flat {
            whole,
            share,
            paid: random.bool().then(|| random.bool()),
            text,
            inner: random.bool().then(|| flat(random).into()),
        }
    }
    let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut json = serde_json::to_vec(&flat(&mut random)).unwrap();
        if random.bool() {
            let at = random.usize(..json.len());
            json[at] = random.choice(*b"{}\",:\\ \n0-.e\xff").unwrap();
        }
        if let Some(value) = read_json::<Flat>(&json) {
            assert_eq!(serde_json::from_slice::<Flat>(&json).ok(), Some(value), "{}", json.escape_ascii());
            taken += 1;
        }
    }
    assert!(taken > 2_000, "{taken}");
}
