//! The set behind DISTINCT, for input that takes no rows back. Calls with the same argument share one.
//!
//! A map entry for each value would take about ten times the room. So the set is a linear hash table whose buckets are
//! map entries, and it gains one bucket at a time. A bucket is a series of values, each with a bit for each call that
//! has counted it.

use super::details::{Details, Section};
use super::{add_to, count_in};
use crate::exec::map_keys::{MapKey, identity_bytes};
use crate::exec::{Done, codec};
use crate::value::Value;

/// Each call has one bit of a byte.
pub const CALLS_MAX: usize = 8;
const VALUES_PER_BUCKET: i64 = 24;
/// A bucket is stored as a MessagePack `bin 16`, which starts with a marker and a length.
const HEADER_BYTES: usize = 3;

/// Adds `value` for the calls in `wanted`, and returns those that had not counted it. `size` counts the set's values.
pub fn add(details: &mut Details<'_>, size: &mut Value, value: &Value, wanted: u8) -> Done<u8> {
    details.buffer.clear();
    codec::write(value, details.buffer);
    let identity = MapKey::default().with_identity(details.buffer);
    let buckets = bucket_count(count_in(size));
    let key = key_of(details, bucket_of(&identity, buckets));
    let stored = details.cursor.map_get(details.map, &key)?.unwrap_or_default();
    let bucket = stored.get(HEADER_BYTES..).unwrap_or_default();
    let mut end = 0;
    // The last byte tells nearly all values apart, and saves a call to `memcmp`.
    let last = identity.len() - 1;
    let is_it = |element: &[u8]| element.get(last) == identity.last() && element.starts_with(&identity);
    let found = elements(bucket).inspect(|element| end += element.len()).any(is_it);
    let known = if found { bucket[end - 1] } else { 0 };
    if wanted & !known == 0 {
        return Ok(0);
    }
    begin_bucket(details.buffer);
    details.buffer.extend_from_slice(bucket);
    if found {
        details.buffer[HEADER_BYTES + end - 1] |= wanted;
    } else {
        details.buffer.extend_from_slice(&identity.with(&[wanted]));
        add_to(size, 1);
    }
    put_bucket(details, &key)?;
    if bucket_count(count_in(size)) > buckets {
        split(details, buckets)?;
    }
    Ok(wanted & !known)
}

/// Adds the bucket with this number, which takes about half of the values of an older one.
fn split(details: &mut Details<'_>, new: u32) -> Done {
    let old = new - (1 << new.ilog2());
    let old_key = key_of(details, old);
    let stored = details.cursor.map_get(details.map, &old_key)?.unwrap_or_default().to_vec();
    for number in [old, new] {
        begin_bucket(details.buffer);
        for element in elements(stored.get(HEADER_BYTES..).unwrap_or_default()) {
            if bucket_of(&element[..element.len() - 1], new + 1) == number {
                details.buffer.extend_from_slice(element);
            }
        }
        put_bucket(details, &key_of(details, number))?;
    }
    Ok(())
}

fn bucket_count(values: i64) -> u32 {
    1 + (values / VALUES_PER_BUCKET) as u32
}

fn bucket_of(identity: &[u8], buckets: u32) -> u32 {
    let span = buckets.next_power_of_two();
    let number = xxhash_rust::xxh3::xxh3_64(identity) as u32 & (span - 1);
    if number < buckets { number } else { number - span / 2 }
}

fn key_of(details: &Details<'_>, bucket: u32) -> MapKey {
    details.key(Section::Distinct).with(&bucket.to_be_bytes())
}

/// Each value's identity, followed by its bits.
fn elements(mut bucket: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || bucket.split_off(..identity_bytes(*bucket.first()?) + 1))
}

fn begin_bucket(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.extend_from_slice(&[rmp::Marker::Bin16.to_u8(), 0, 0]);
}

fn put_bucket(details: &mut Details<'_>, key: &[u8]) -> Done {
    let length = (details.buffer.len() - HEADER_BYTES) as u16;
    details.buffer[1..HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
    details.cursor.map_put(details.map, key, details.buffer)
}
