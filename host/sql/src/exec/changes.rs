//! Collects the rows that one item inserts and deletes, so that those that cancel out are never sent.

use hashbrown::HashMap;

use super::Change;

#[derive(Clone, Default)]
pub struct Changes {
    data: Vec<u8>,
    rows: Vec<Stored>,
}

#[derive(Clone, Copy)]
struct Stored {
    change: Change,
    start: usize,
    key_end: usize,
    end: usize,
}

/// An encoded row, with the key that it is sent under.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Keyed<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl Changes {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn bytes(&self) -> usize {
        self.data.len() + self.rows.len() * size_of::<Stored>()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.data.clear();
        self.rows.clear();
    }

    #[inline]
    pub fn push(&mut self, change: Change, key: impl FnOnce(&mut Vec<u8>), value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.data.len();
        key(&mut self.data);
        let key_end = self.data.len();
        value(&mut self.data);
        self.rows.push(Stored { change, start, key_end, end: self.data.len() });
    }

    #[inline]
    pub fn with(&self, change: Change) -> impl Iterator<Item = Keyed<'_>> + Clone {
        self.rows.iter().filter(move |row| row.change == change).map(|row| row.within(&self.data))
    }

    /// Drops each pair of equal rows of which one is inserted and the other deleted.
    pub fn cancel(&mut self) {
        let Self { data, rows } = self;
        match rows[..] {
            _ if rows.iter().all(|row| row.change == rows[0].change) => {}
            [a, b] if a.within(data) == b.within(data) => rows.clear(),
            [_, _] => {}
            _ => {
                let mut surplus: HashMap<Keyed<'_>, i64> = HashMap::with_capacity(rows.len());
                rows.iter().for_each(|row| *surplus.entry(row.within(data)).or_default() += row.change.sign());
                rows.retain(|row| {
                    let surplus = surplus.get_mut(&row.within(data)).expect("every row was counted");
                    let is_kept = surplus.signum() == row.change.sign();
                    *surplus -= if is_kept { row.change.sign() } else { 0 };
                    is_kept
                });
            }
        }
    }

    /// Visits each deleted row together with the inserted row that has its key. Rows that are only deleted come first.
    pub fn try_for_each_pair<E>(
        &self,
        has_key: bool,
        mut visit: impl FnMut(Option<Keyed<'_>>, Option<Keyed<'_>>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut deleted = self.with(Change::Delete);
        let mut inserted = self.with(Change::Insert);
        if let (2, Some(before), Some(after)) = (self.len(), deleted.clone().next(), inserted.clone().next())
            && before.key == after.key
        {
            return visit(Some(before), Some(after));
        }
        let mut replaced: HashMap<&[u8], Option<Keyed<'_>>> = HashMap::new();
        if has_key && deleted.clone().next().is_some() {
            replaced.extend(inserted.clone().map(|after| (after.key, None)));
        }
        deleted.try_for_each(|before| match replaced.get_mut(before.key) {
            Some(slot @ None) => {
                *slot = Some(before);
                Ok(())
            }
            _ => visit(Some(before), None),
        })?;
        inserted.try_for_each(|after| visit(replaced.remove(after.key).flatten(), Some(after)))
    }
}

impl Stored {
    #[inline]
    fn within(self, data: &[u8]) -> Keyed<'_> {
        Keyed { key: &data[self.start..self.key_end], value: &data[self.key_end..self.end] }
    }
}
