//! Keeps each key's rows in order. If they can be taken back it keeps all, and otherwise only those within the limit.

use tidemill_core::declaration::StateKind;

use super::{Emission, Ranking};
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::MapKey;
use crate::exec::{Change, Done, PAGE_BYTES, codec};
use crate::operators::Operator;
use crate::value::Value;

#[derive(Clone)]
pub struct Top {
    ranking: Ranking,
    rows: u32,
    summary: u32,
    /// Finds a row's place in the order of arrival from its values.
    index: Option<u32>,
}

#[derive(Default)]
struct Summary {
    rows: u64,
    /// The key of the last row within the limit, once that is reached. Most rows need only be compared with this.
    boundary: Option<MapKey>,
}

impl Top {
    pub fn new(ranking: Ranking, can_retract: bool, declarations: &mut Declarations<'_>) -> Self {
        Self {
            rows: declarations.rows("rows", StateKind::Map, &[], &ranking.stored),
            summary: declarations.state("summary", StateKind::Value, vec!["rows".into(), "boundary".into()]),
            index: can_retract.then(|| declarations.state("index", StateKind::Map, Vec::new())),
            ranking,
        }
    }

    fn load(&self, cx: &mut Context<'_>) -> Done<Summary> {
        let Some(stored) = cx.cursor.value_get(self.summary)? else { return Ok(Summary::default()) };
        let ([rows], mut rest) = codec::split_counts(stored)?;
        let boundary = rmp::decode::read_bin_len(&mut rest).ok().map(|_| MapKey::of(rest));
        Ok(Summary { rows: rows as u64, boundary })
    }

    fn store(&self, cx: &mut Context<'_>, Summary { rows, boundary }: &Summary) -> Done {
        if *rows == 0 {
            return cx.cursor.value_clear(self.summary);
        }
        codec::begin_array(2, cx.buffer);
        codec::write(&Value::Int(*rows as i64), cx.buffer);
        match boundary {
            Some(key) => rmp::encode::write_bin(cx.buffer, key).expect("a Vec takes any write"),
            None => codec::write(&Value::Null, cx.buffer),
        }
        cx.cursor.value_put(self.summary, cx.buffer)
    }

    fn insert(&self, cx: &mut Context<'_>, mut summary: Summary, place: MapKey) -> Done {
        let arrival = cx.arrival().map(|byte| if self.ranking.prefers_later { !byte } else { byte });
        let key = place.with(&arrival);
        let is_within = summary.boundary.as_ref().is_none_or(|boundary| *key < **boundary);
        if !is_within && self.index.is_none() {
            return Ok(());
        }
        if summary.rows == 0 {
            self.ranking.set_timer(cx)?;
        }
        cx.put_row(self.rows, &key, [], &self.ranking.stored)?;
        if let Some(index) = self.index {
            cx.cursor.map_put(index, &MapKey::default().with_identity(cx.buffer).with(&arrival), &[0])?;
        }
        summary.rows += 1;
        if is_within {
            let displaced = summary.boundary.take();
            self.emit_move(cx, &key, displaced.as_ref(), Change::Insert)?;
            if summary.rows >= self.ranking.limit {
                let before = Entries::between(self.rows, MapKey::default(), displaced.clone());
                summary.boundary = before.reversed().first_key(cx.cursor)?;
            }
            if let Some(displaced) = displaced.filter(|_| self.index.is_none()) {
                cx.cursor.map_remove(self.rows, &displaced)?;
                summary.rows -= 1;
            }
        }
        self.store(cx, &summary)
    }

    fn delete(&self, cx: &mut Context<'_>, mut summary: Summary, place: MapKey, index: u32) -> Done {
        self.ranking.stored.store([], cx.row, cx.buffer);
        let identity = MapKey::default().with_identity(cx.buffer);
        // Of several equal rows, the one that ranks lowest goes, so that the fewest numbers change.
        let Some(found) = Entries::with_prefix(index, identity.clone()).reversed().first_key(cx.cursor)? else {
            cx.lacks_deleted_row = true;
            return Ok(());
        };
        cx.cursor.map_remove(index, &found)?;
        let key = place.with(&found[identity.len()..]);
        if summary.boundary.as_ref().is_none_or(|boundary| *key <= **boundary) {
            if let Some(boundary) = summary.boundary.take() {
                summary.boundary = Entries::between(self.rows, boundary.with(&[0]), None).first_key(cx.cursor)?;
            }
            self.emit_move(cx, &key, summary.boundary.as_ref(), Change::Delete)?;
        }
        cx.cursor.map_remove(self.rows, &key)?;
        summary.rows -= 1;
        self.store(cx, &summary)
    }

    /// Emits the change of the row at `key`, and the opposite change of the `other` row, which crosses the limit.
    /// Both are in the map.
    fn emit_move(&self, cx: &mut Context<'_>, key: &MapKey, other: Option<&MapKey>, change: Change) -> Done {
        let ranking = &self.ranking;
        if !ranking.is_continuous() {
            return Ok(());
        }
        if ranking.number.is_none() {
            cx.emit(change)?;
            let Some(other) = other else { return Ok(()) };
            ranking.stored.load::<0>(cx.cursor.map_get(self.rows, other)?.ok_or_else(codec::malformed)?, cx.row)?;
            return cx.emit(change.reversed());
        }
        // Each later row has one number with the changed row before it, and one less without.
        let mut rows = Entries::all(self.rows).expecting(ranking.limit.saturating_add(1));
        let mut number = 0;
        while number <= ranking.limit
            && let Some((own, stored)) = rows.next(cx.cursor)?
        {
            number += 1;
            if own < &**key {
                continue;
            }
            ranking.stored.load::<0>(stored, cx.row)?;
            if number <= ranking.limit {
                ranking.emit(cx, number, change)?;
            }
            if own > &**key {
                ranking.emit(cx, number - 1, change.reversed())?;
            }
        }
        Ok(())
    }
}

impl Operator for Top {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, _: usize, change: Change) -> Done {
        cx.keep_alive(None)?;
        let summary = self.load(cx)?;
        let place = MapKey::default().with_order(&self.ranking.order, cx.row);
        match self.index {
            Some(index) if change == Change::Delete => self.delete(cx, summary, place, index),
            _ => self.insert(cx, summary, place),
        }
    }

    /// While the rows are emitted in pages, the summary has the count and the last key of those that are out.
    fn fire(&mut self, cx: &mut Context<'_>, due: i64) -> Done {
        let first_due = if let Emission::Final(time) = self.ranking.emission { Some(time) } else { None };
        let mut out = if first_due.is_some_and(|first| first != due) { self.load(cx)? } else { Summary::default() };
        let mut rows =
            Entries::between(self.rows, out.boundary.map_or_else(MapKey::default, |last| last.with(&[0])), None);
        let mut bytes = 0;
        while out.rows < self.ranking.limit
            && let Some((key, stored)) = rows.next(cx.cursor)?
        {
            out.rows += 1;
            self.ranking.emit_stored(cx, stored, out.rows, Change::Insert)?;
            bytes += key.len() + stored.len();
            if first_due.is_some() && bytes > PAGE_BYTES {
                self.store(cx, &Summary { rows: out.rows, boundary: Some(MapKey::of(key)) })?;
                return cx.set_timer(due + 1);
            }
        }
        self.expire(cx)
    }

    fn expire(&mut self, cx: &mut Context<'_>) -> Done {
        self.index.into_iter().chain([self.rows]).try_for_each(|map| cx.cursor.collection_clear(map))?;
        cx.cursor.value_clear(self.summary)
    }
}
