//! A write batch: the changes that a flush copied out, on their way to the store.

use tidemill_core::error::Result;
use tidemill_core::store::layout::{self, Expiry, TableId};
use tidemill_core::store::{Change, StateStore};

use super::compact::ExpiryLedger;

/// Holds each key at most once.
#[derive(Default)]
pub struct Writes {
    data: Vec<u8>,
    entries: Vec<Entry>,
    /// Ranges that are deleted before any entry is written.
    wiped: Vec<(Vec<u8>, Vec<u8>)>,
    /// For each table with a TTL: the latest expiry written, and the bytes written.
    expiring: Vec<(TableId, Expiry, u64)>,
}

struct Entry {
    /// The key's first bytes, which decide most comparisons without reading `data`.
    head: u128,
    start: usize,
    key_bytes: u32,
    /// Zero for a delete, since a stored value has at least its tag.
    value_bytes: u32,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.wiped.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn bytes(&self) -> usize {
        self.data.len()
    }

    /// Writes a value, or deletes one if there is none.
    pub fn set(&mut self, table: TableId, key: &[u8], element: &[u8], value: Option<(Option<Expiry>, &[u8])>) {
        let start = self.data.len();
        table.write_owner(key, &mut self.data);
        self.data.extend_from_slice(element);
        let key_bytes = self.data.len() - start;
        let mut head = [0; 16];
        head[..key_bytes.min(16)].copy_from_slice(&self.data[start..][..key_bytes.min(16)]);
        if let Some((expiry, bytes)) = value {
            layout::write_value(expiry, bytes, &mut self.data);
            if let Some(expiry) = expiry {
                self.note_expiry(table, expiry, (self.data.len() - start) as u64);
            }
        }
        let value_bytes = (self.data.len() - start - key_bytes) as u32;
        self.entries.push(Entry { head: u128::from_be_bytes(head), start, key_bytes: key_bytes as u32, value_bytes });
    }

    fn note_expiry(&mut self, table: TableId, expiry: Expiry, bytes: u64) {
        match self.expiring.iter_mut().find(|(known, last, _)| *known == table && last.clock == expiry.clock) {
            Some((_, last, total)) => {
                last.time = { last.time }.max(expiry.time);
                *total += bytes;
            }
            None => self.expiring.push((table, expiry, bytes)),
        }
    }

    /// Deletes every key that starts with `prefix`.
    pub fn wipe(&mut self, prefix: Vec<u8>) {
        let end = layout::after(&prefix);
        self.wiped.push((prefix, end));
    }

    /// Joins batches that share no key, so that the store gets a single sorted run.
    pub fn joined(mut batches: Vec<Self>) -> Self {
        if batches.len() == 1 {
            return batches.remove(0);
        }
        let mut all = Self::default();
        all.data.reserve_exact(batches.iter().map(Self::bytes).sum());
        all.entries.reserve_exact(batches.iter().map(Self::len).sum());
        for batch in batches {
            let offset = all.data.len();
            all.entries.extend(batch.entries.into_iter().map(|entry| Entry { start: offset + entry.start, ..entry }));
            all.data.extend(batch.data);
            all.wiped.extend(batch.wiped);
        }
        all
    }

    pub fn report_expiries(&self, ledger: &mut ExpiryLedger) {
        self.expiring.iter().for_each(|(_, expiry, bytes)| ledger.add(*expiry, *bytes));
    }

    /// Sorts the batch and writes it, or ingests it if it is large. A sorted run is several times
    /// cheaper for the store, and a long one more so.
    pub fn write_to(&mut self, store: &dyn StateStore) -> Result<()> {
        const INGESTED_BYTES_MIN: usize = 1 << 20;
        let key = |entry: &Entry| &self.data[entry.start..][..entry.key_bytes as usize];
        self.entries.sort_unstable_by(|a, b| a.head.cmp(&b.head).then_with(|| key(a).cmp(key(b))));
        if self.bytes() < INGESTED_BYTES_MIN {
            return store.write(&mut self.changes());
        }
        store.write(&mut self.changes().take(self.wiped.len()))?;
        store.ingest(&mut self.changes().skip(self.wiped.len()))
    }

    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        let wipes = self.wiped.iter().map(|(start, end)| Change::DeleteRange(&start[..]..&end[..]));
        wipes.chain(self.entries.iter().map(|entry| {
            let (key, rest) = self.data[entry.start..].split_at(entry.key_bytes as usize);
            match entry.value_bytes {
                0 => Change::Delete(key),
                bytes => Change::Put(key, &rest[..bytes as usize]),
            }
        }))
    }
}
