//! Seeded property tests of the encodings, and of how changes cancel and pair up.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::Change;
use super::changes::Changes;
use super::codec::RowCodec;
use super::keys::KeyCodec;
use super::map_keys::{MapKey, compare};
use crate::expression::{ColumnId, Row};
use crate::plan::SortKey;
use crate::plan::columns::Columns;
use crate::value::{Decimal, Type, Value};

const TYPES: [Type; 5] = [Type::Boolean, Type::Timestamp, Type::Number, Type::Double, Type::String];

fn value(random: &mut Rng, kind: &Type) -> Value {
    let whole = [random.i64(-3..3), random.i64(-70_000..70_000), random.i64(..), i64::MIN, i64::MAX][random.usize(..5)];
    match kind {
        _ if random.u8(..8) == 0 => Value::Null,
        Type::Boolean => Value::Bool(random.bool()),
        Type::Timestamp => Value::Int(whole),
        Type::Number => {
            let scale = if random.u8(..8) == 0 { random.i32(-90..90) } else { random.i32(0..3) };
            Decimal::new(i128::from(whole) * 10 + random.i128(-1..2), scale).into()
        }
        Type::Double => Value::double(whole as f64 / 7.0).unwrap(),
        _ => (*(0..random.usize(..3)).map(|_| ["\\", "N", "\0", "\"", "é"][random.usize(..5)]).collect::<String>())
            .into(),
    }
}

/// Calls `check` with up to three columns of random types, and two rows of them.
fn for_pairs_of_rows(check: impl Fn(&mut Rng, &Columns, &[ColumnId], [Row; 2])) {
    let mut random = Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut columns = Columns::new();
        let ids: Vec<_> =
            (0..random.usize(..4)).map(|_| columns.add("x", TYPES[random.usize(..5)].clone(), String::new())).collect();
        let rows = [(); 2].map(|()| {
            let mut row = Row::new(columns.len());
            ids.iter().for_each(|&id| row[id] = value(&mut random, &columns[id].kind));
            row
        });
        check(&mut random, &columns, &ids, rows);
    }
}

fn values(row: &Row, ids: &[ColumnId]) -> Vec<Value> {
    ids.iter().map(|&id| row[id].clone()).collect()
}

#[test]
fn a_stored_row_reads_back_the_same() {
    for_pairs_of_rows(|_, columns, ids, [row, mut other]| {
        let codec = RowCodec::new(ids, columns);
        let mut bytes = Vec::new();
        codec.store([-7], &row, &mut bytes);
        assert_eq!(codec.load(&bytes, &mut other).unwrap(), [-7]);
        assert_eq!(values(&other, ids), values(&row, ids));
        assert!(codec.load::<1>(&bytes[..bytes.len() - 1], &mut other).is_err());
    });
}

#[test]
fn a_key_reads_back_the_same() {
    for_pairs_of_rows(|_, columns, ids, [row, mut other]| {
        let codec = KeyCodec::new(ids, columns);
        let mut key = Vec::new();
        codec.write(&row, &mut key);
        codec.read(&key, &mut other).unwrap();
        assert_eq!(values(&other, ids), values(&row, ids), "{}", key.escape_ascii());
    });
}

#[test]
fn map_keys_sort_as_their_rows_do() {
    for_pairs_of_rows(|random, _, ids, [a, b]| {
        let key = |&column| SortKey { column, is_descending: random.bool(), nulls_first: random.bool() };
        let order: Vec<_> = ids.iter().map(key).collect();
        let [a_key, b_key] = [&a, &b].map(|row| MapKey::default().with_order(&order, row));
        assert_eq!(
            a_key[..].cmp(&b_key),
            compare(&order, &a, &b),
            "{order:?} {:?} {:?}",
            values(&a, ids),
            values(&b, ids)
        );
    });
}

#[test]
fn paired_changes_turn_one_table_into_the_other() {
    let mut random = Rng::with_seed(1);
    for _ in 0..5000 {
        let [before, after]: [BTreeMap<u8, u8>; 2] =
            [(); 2].map(|()| (0..random.usize(..5)).map(|_| (random.u8(..4), random.u8(..2))).collect());
        let deleted = before.iter().map(|row| (Change::Delete, row));
        let mut rows: Vec<_> = deleted.chain(after.iter().map(|row| (Change::Insert, row))).collect();
        random.shuffle(&mut rows);
        let mut changes = Changes::default();
        for (change, (&key, &value)) in rows {
            changes.push(change, |out| out.push(key), |out| out.push(value));
        }
        changes.cancel();
        let mut table = before.clone();
        let mut visits = 0;
        let visited = changes.try_for_each_pair(true, |old, new| {
            old.inspect(|old| assert_eq!(table.remove(&old.key[0]), Some(old.value[0])));
            new.inspect(|new| assert_eq!(table.insert(new.key[0], new.value[0]), None));
            visits += 1;
            Ok::<_, ()>(())
        });
        assert_eq!((visited, &table), (Ok(()), &after));
        assert_eq!(visits, (0..4).filter(|key| before.get(key) != after.get(key)).count());
    }
}
