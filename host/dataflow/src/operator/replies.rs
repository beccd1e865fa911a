//! Encodes the replies of the WIT's `packed` interface, except for runs.

use tidemill_core::buffer::Padded;
use tidemill_core::declaration::{StateDeclaration, StateKind};

use super::current::CurrentItem;
use super::keyed_state::{KeyedState, Page};
use super::scheduler::Item;

/// The length that marks bytes as absent.
pub(super) const NONE: u32 = u32::MAX;
/// An item may not read what is sent ahead. Copying more than this would cost more than a call does.
const SENT_AHEAD_BYTES_MAX: usize = 1 << 10;

#[inline(always)]
fn write_length(length: Option<usize>, out: &mut Vec<u8>) {
    out.extend_from_slice(&length.map_or(NONE, |length| length as u32).to_le_bytes());
}

#[inline(always)]
pub(super) fn write_bytes<'a>(bytes: Option<impl Into<Padded<'a>>>, out: &mut Vec<u8>) {
    let bytes = bytes.map(Into::into);
    write_length(bytes.map(|bytes| bytes.length), out);
    bytes.inspect(|bytes| bytes.append_to(out));
}

/// Writes the parts of an item that the guest cannot find in the batch.
#[inline(always)]
pub(super) fn write_item_rest(item: Item<'_>, out: &mut Vec<u8>) {
    if let Item::Single { key, time, watermark, .. } | Item::Timer { key, time, watermark, .. } = item {
        out.extend_from_slice([time.0.to_le_bytes(), watermark.0.to_le_bytes()].as_flattened());
        write_bytes(Some(key), out);
    }
    if let Item::Single { value, .. } = item {
        write_bytes(value, out);
    }
}

pub(super) fn write_page(page: &Page, out: &mut Vec<u8>) {
    out.push(page.more.into());
    out.extend_from_slice(&page.next.unwrap_or_default().to_le_bytes());
    write_length(Some(page.key_ends.len()), out);
    for (key_end, value_end) in page.key_ends.iter().zip(&page.value_ends) {
        out.extend_from_slice([key_end.to_le_bytes(), value_end.to_le_bytes()].as_flattened());
    }
    out.extend_from_slice(&page.data);
}

/// See `Cursor::values_ahead`.
pub(super) fn values_ahead(declared: &[StateDeclaration], item: &CurrentItem, keyed: &KeyedState) -> Option<Vec<u8>> {
    let mut values = Vec::with_capacity(64);
    for (id, state) in declared.iter().enumerate().filter(|_| item.is_open()) {
        let is_sent = state.kind == StateKind::Value && !state.ttl.is_some_and(|ttl| ttl.refresh_on_read);
        if let Some(value) = is_sent.then(|| keyed.cached_value(item, id)).flatten()
            && values.len() + value.map_or(0, <[u8]>::len) <= SENT_AHEAD_BYTES_MAX
        {
            values.push(id as u8);
            write_bytes(value, &mut values);
        }
    }
    (!values.is_empty()).then_some(values)
}
