//! Estimates the number of distinct values with a HyperLogLog sketch. Its standard error is 0.8%.
//!
//! The registers are stored in small pages, so that a row changes little and a small group takes little room.

use super::details::{Details, Section};
use super::{add_to, count_in};
use crate::exec::{Done, codec};
use crate::value::Value;

const INDEX_BITS: u32 = 14;
const REGISTERS: f64 = (1 << INDEX_BITS) as f64;
const PAGE_REGISTERS: usize = 32;
/// A register of rank r weighs 2 to the power of this less r, so that all weights add up exactly in 64 bits.
const RANK_MAX: u32 = 48;

pub fn add(details: &mut Details<'_>, slots: &mut [Value], value: &Value) -> Done {
    details.buffer.clear();
    codec::write(value, details.buffer);
    let hash = xxhash_rust::xxh3::xxh3_64(details.buffer);
    let register = (hash >> (64 - INDEX_BITS)) as usize;
    let rank = ((hash << INDEX_BITS).leading_zeros() + 1).min(RANK_MAX) as u8;

    let key = details.key(Section::Values).with(&((register / PAGE_REGISTERS) as u16).to_be_bytes());
    let stored = details.cursor.map_get(details.map, &key)?.and_then(|stored| stored.last_chunk().copied());
    let mut page = stored.unwrap_or([0; PAGE_REGISTERS]);
    let old = std::mem::replace(&mut page[register % PAGE_REGISTERS], rank);
    if old >= rank {
        return Ok(());
    }
    let weight = |rank: u8| if rank == 0 { 0 } else { 1_i64 << (RANK_MAX - u32::from(rank)) };
    add_to(&mut slots[0], i64::from(old == 0));
    add_to(&mut slots[1], weight(rank) - weight(old));
    // Each rank is below 128, and so is its own MessagePack.
    codec::begin_array(PAGE_REGISTERS, details.buffer);
    details.buffer.extend_from_slice(&page);
    details.cursor.map_put(details.map, &key, details.buffer)
}

/// Uses the estimator of Otmar Ertl, "New cardinality estimation algorithms for HyperLogLog sketches" (2017), which has
/// no bias at any size.
pub fn estimate(slots: &[Value]) -> Value {
    let used = count_in(&slots[0]) as f64;
    if used == 0.0 {
        return Value::Int(0);
    }
    let empty = 1.0 - used / REGISTERS;
    let sigma = empty + (0..32).map(|step| empty.powf(2_f64.powi(step + 1)) * 2_f64.powi(step)).sum::<f64>();
    let weight = REGISTERS * sigma + count_in(&slots[1]) as f64 / (1_i64 << RANK_MAX) as f64;
    Value::Int((REGISTERS * REGISTERS / (2.0 * std::f64::consts::LN_2) / weight).round() as i64)
}
