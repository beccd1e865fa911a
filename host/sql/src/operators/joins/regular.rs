//! A join that keeps all rows of both sides. An outer join takes a padded row back when its first match comes.

use tidemill_core::declaration::{StateKind, Ttl};

use super::{Pairs, RIGHT, SIDES};
use crate::exec::context::{Context, Declarations};
use crate::exec::entries::Entries;
use crate::exec::map_keys::MapKey;
use crate::exec::{Change, Done, codec};
use crate::operators::Operator;

#[derive(Clone)]
pub struct Regular {
    pairs: Pairs,
    sides: [Side; 2],
    /// The row that has arrived, as its side's list would store it.
    arrived: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Side {
    state: u32,
    /// Whether the state is a map of distinct rows, each after its number of copies and of matches. A side whose rows
    /// never change is a plain list.
    is_counted: bool,
    can_retract: bool,
}

impl Regular {
    pub fn new(pairs: Pairs, can_retract: [bool; 2], ttl: Option<Ttl>, declarations: &mut Declarations<'_>) -> Self {
        let sides = [0, 1].map(|side| {
            let is_counted = can_retract[side] || pairs.tracks(side) || !pairs.kind.emits_pairs();
            let (kind, counts) =
                if is_counted { (StateKind::Map, &["copies", "matches"][..]) } else { (StateKind::List, &[][..]) };
            let state = declarations.rows(SIDES[side], kind, counts, &pairs.stored[side]);
            declarations.declared.states[state as usize].ttl = ttl;
            Side { state, is_counted, can_retract: can_retract[side] }
        });
        Self { pairs, sides, arrived: Vec::new() }
    }

    /// Pairs the row that has arrived with those of the other side. Returns how many it matches.
    fn probe(&self, cx: &mut Context<'_>, side: usize, change: Change) -> Done<i64> {
        let pairs = &self.pairs;
        let other = 1 - side;
        let Side { state, is_counted, can_retract } = self.sides[other];
        // Whether it is enough to know that there is a match.
        let stops_at_first = !pairs.kind.emits_pairs() && other == RIGHT && !can_retract;
        let mut found = 0;
        let mut entries = if is_counted { Entries::all(state) } else { Entries::of_list(state) };
        while let Some((key, stored)) = entries.next(cx.cursor)? {
            let [copies, matches] = match is_counted {
                true => pairs.stored[other].load(stored, cx.row)?,
                false => pairs.stored[other].load(stored, cx.row).map(|[]| [1, 0])?,
            };
            if !pairs.matches(cx, change)? {
                continue;
            }
            found += copies;
            if stops_at_first {
                break;
            }
            if pairs.kind.emits_pairs() {
                (0..copies).try_for_each(|_| cx.emit(change))?;
            }
            // A count above 1 matters only if matches can be taken back.
            if !pairs.tracks(other) || (matches > 0 && !self.sides[side].can_retract) {
                continue;
            }
            let now = (matches + change.sign()).max(0);
            cx.put_row(state, key, [copies, now], &pairs.stored[other])?;
            if (matches == 0) != (now == 0) {
                (0..copies).try_for_each(|_| self.emit_alone(cx, other, true, change))?;
                (0..copies).try_for_each(|_| self.emit_alone(cx, other, false, change.reversed()))?;
                pairs.stored[side].load::<0>(&self.arrived, cx.row)?;
            }
        }
        Ok(found)
    }

    /// Emits what a row gives apart from its pairs, which depends on whether it has any.
    fn emit_alone(&self, cx: &mut Context<'_>, side: usize, is_matched: bool, change: Change) -> Done {
        match is_matched {
            true if self.pairs.keeps_matched(side) => cx.emit(change),
            true => Ok(()),
            false => self.pairs.emit_unmatched(cx, side, change),
        }
    }
}

impl Operator for Regular {
    fn duplicate(&self) -> Box<dyn Operator> {
        Box::new(self.clone())
    }

    fn change(&mut self, cx: &mut Context<'_>, side: usize, change: Change) -> Done {
        if self.pairs.has_null_key(cx, side)? {
            return self.pairs.emit_unmatched(cx, side, change);
        }
        let Side { state, is_counted, can_retract } = self.sides[side];
        self.pairs.stored[side].store([], cx.row, &mut self.arrived);
        if !is_counted {
            self.probe(cx, side, change)?;
            return cx.cursor.list_append(state, &self.arrived);
        }
        let key = MapKey::default().with_identity(&self.arrived);
        let stored = cx.cursor.map_get(state, &key)?.map(codec::split_counts).transpose()?;
        let [copies, known_matches] = stored.map_or([0, 0], |(counts, _)| counts);
        if copies + change.sign() < 0 {
            cx.lacks_deleted_row = true;
            return Ok(());
        }
        let is_repeat = copies > 0 && side == RIGHT && !can_retract && !self.pairs.kind.emits_pairs();
        let found = if is_repeat { 0 } else { self.probe(cx, side, change)? };
        // If the other side's rows have expired, what was emitted for this one still stands.
        let matches = if change == Change::Delete { known_matches } else { found };
        match copies + change.sign() {
            0 => cx.cursor.map_remove(state, &key)?,
            copies => cx.put_row(state, &key, [copies, matches], &self.pairs.stored[side])?,
        }
        self.emit_alone(cx, side, matches > 0, change)
    }
}
