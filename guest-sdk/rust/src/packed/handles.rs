//! Wraps each WIT resource, encoding its methods as packed calls.

use std::cmp::Ordering;

use super::buffer::Reader;
use super::{SENT_STATES_MAX, Session, session};
use crate::bytes::{Spare, is_same};
use crate::host::imports::{flow, state};
use crate::host::{Clock, Declaration, Direction};
use crate::state::Page;

fn optional(mut reply: Reader<'_>) -> Option<Spare> {
    reply.optional().map(Spare::holding)
}

fn page(reply: Reader<'_>) -> Page {
    Page(Spare::holding(reply.0))
}

fn declared(id: u8) -> u8 {
    session(|session| session.states = id.min(SENT_STATES_MAX - 1) + 1);
    id
}

#[inline(always)]
fn send<const N: usize>(call: [u8; 2], parts: &[Option<&[u8]>], numbers: [u8; N], plainly: impl FnOnce()) {
    if session(
        #[inline(always)]
        |session| session.add(call, parts, numbers),
    )
    .is_none()
    {
        plainly();
    }
}

/// Sends a write that the prefetched row cannot reflect, and marks the state as unknown.
#[inline(always)]
fn send_and_forget(call: [u8; 2], parts: &[Option<&[u8]>], plainly: impl FnOnce()) {
    session(|session| session.forget(call[1]));
    send(call, parts, [], plainly);
}

pub struct ValueState(state::ValueState, u8);

impl ValueState {
    pub fn new(declaration: &Declaration) -> Self {
        let handle = state::ValueState::new(declaration);
        let id = declared(handle.id());
        Self(handle, id)
    }

    #[inline(always)]
    pub fn read<T>(&self, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        session(
            #[inline(always)]
            |session| {
                let fetched;
                read(match session.known(self.1) {
                    Some(at) => session.buffer.reader(at).optional(),
                    None => {
                        fetched = self.fetch(session);
                        fetched.as_deref().map(Vec::as_slice)
                    }
                })
            },
        )
    }

    #[inline(never)]
    fn fetch(&self, session: &mut Session) -> Option<Spare> {
        session.ask([17, self.1], &[], [], optional).unwrap_or_else(|| self.0.get().map(Spare::from))
    }

    #[inline(always)]
    pub fn put(&self, value: &[u8]) {
        session(
            #[inline(always)]
            |session| match session.add([0, self.1], &[Some(value)], []) {
                Some(at) => session.follow_write(self.1, at),
                None => self.0.put(value),
            },
        );
    }

    pub fn clear(&self) {
        send_and_forget([1, self.1], &[], || self.0.clear());
    }
}

pub struct ListState(state::ListState, u8);

impl ListState {
    pub fn new(declaration: &Declaration) -> Self {
        let handle = state::ListState::new(declaration);
        let id = declared(handle.id());
        Self(handle, id)
    }

    pub fn append(&self, value: &[u8]) {
        send([2, self.1], &[Some(value)], [], || self.0.append(value));
    }

    pub fn read(&self, start: Option<u64>, limit: u32) -> Page {
        let numbers = (u128::from(start.unwrap_or(0)) | u128::from(limit) << 64).to_le_bytes();
        let numbers: [u8; 12] = *numbers.first_chunk().expect("it has sixteen");
        session(|session| session.ask([21, self.1], &[], numbers, page))
            .unwrap_or_else(|| self.0.read(start, limit).into())
    }

    pub fn clear(&self) {
        send([10, self.1], &[], [], || self.0.clear());
    }
}

pub struct MapState(state::MapState, u8);

impl MapState {
    pub fn new(declaration: &Declaration, key_encoding: &str) -> Self {
        let handle = state::MapState::new(declaration, key_encoding);
        let id = declared(handle.id());
        Self(handle, id)
    }

    /// If the map's greatest key is known, returns how `key` compares with it, and a reader positioned at its value.
    #[inline(always)]
    fn beside_last<'a>(&self, session: &'a Session, key: &[u8]) -> Option<(Ordering, Reader<'a>)> {
        let mut entry = session.buffer.reader(session.known(self.1)?);
        let order = match entry.optional() {
            Some(last) if is_same(key, last) => Ordering::Equal,
            Some(last) => key.cmp(last),
            None => Ordering::Greater,
        };
        Some((order, entry))
    }

    #[inline(always)]
    pub fn read<T>(&self, key: &[u8], read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        session(
            #[inline(always)]
            |session| {
                let fetched;
                read(match self.beside_last(session, key) {
                    Some((Ordering::Equal, mut value)) => value.optional(),
                    Some((Ordering::Greater, _)) => None,
                    _ => {
                        fetched = self.fetch(session, key);
                        fetched.as_deref().map(Vec::as_slice)
                    }
                })
            },
        )
    }

    #[inline(never)]
    fn fetch(&self, session: &mut Session, key: &[u8]) -> Option<Spare> {
        session.ask([18, self.1], &[Some(key)], [], optional).unwrap_or_else(|| self.0.get(key).map(Spare::from))
    }

    #[inline]
    pub fn put(&self, key: &[u8], value: &[u8]) {
        session(
            #[inline(always)]
            |session| match session.add([3, self.1], &[Some(key), Some(value)], []) {
                Some(at) if self.beside_last(session, key).is_some_and(|(order, _)| order.is_ge()) => {
                    session.follow_write(self.1, at);
                }
                Some(_) => {}
                None => self.0.put(key, value),
            },
        );
    }

    pub fn remove(&self, key: &[u8]) {
        send_and_forget([4, self.1], &[Some(key)], || self.0.remove(key));
    }

    pub fn scan(&self, start: Option<&[u8]>, end: Option<&[u8]>, direction: Direction, limit: u32) -> Page {
        let code = if direction == Direction::Ascending { 19 } else { 20 };
        let asked = session(|session| session.ask([code, self.1], &[start, end], limit.to_le_bytes(), page));
        asked.unwrap_or_else(|| self.0.scan(start, end, direction, limit).into())
    }

    pub fn clear(&self) {
        send_and_forget([10, self.1], &[], || self.0.clear());
    }
}

pub struct Timer(state::Timer, u8, Clock);

impl Timer {
    pub fn new(name: &str, clock: Clock) -> Self {
        let handle = state::Timer::new(name, clock);
        let id = handle.id() as u8;
        Self(handle, id, clock)
    }

    pub fn id(&self) -> u32 {
        self.1.into()
    }

    pub fn set(&self, time: i64) {
        session(|session| {
            if self.2 == Clock::ProcessingTime || time <= session.horizon {
                session.left = 0;
            }
        });
        send([5, self.1], &[], time.to_le_bytes(), || self.0.set(time));
    }

    pub fn cancel(&self, time: i64) {
        send([6, self.1], &[], time.to_le_bytes(), || self.0.cancel(time));
    }
}

pub struct Output(flow::Output, u8);

impl Output {
    pub fn new(name: &str) -> Self {
        let handle = flow::Output::new(name);
        let id = handle.id();
        Self(handle, id)
    }

    #[inline(always)]
    pub fn emit(&self, value: &[u8]) {
        send([7, self.1], &[Some(value)], [], || self.0.emit(value));
    }

    pub fn emit_record(&self, key: Option<&[u8]>, value: Option<&[u8]>, time: i64) {
        send([8, self.1], &[key, value], time.to_le_bytes(), || self.0.emit_record(key, value, time));
    }

    pub fn forward(&self) {
        /// Caps the forwards in one run. The calls are short but their records may be long, and a step cannot end
        /// within a run.
        const RUN_FORWARDS_MAX: u8 = 64;
        session(|session| {
            session.forwards = session.forwards.saturating_add(1);
            session.left = if session.forwards < RUN_FORWARDS_MAX { session.left } else { 0 };
        });
        send([9, self.1], &[], [], || self.0.forward());
    }
}

pub struct Counter(flow::Counter, u8);

impl Counter {
    pub fn new(name: &str) -> Self {
        let handle = flow::Counter::new(name);
        let id = handle.id();
        Self(handle, id)
    }

    pub fn add(&self, amount: u64) {
        send([11, self.1], &[], amount.to_le_bytes(), || self.0.add(amount));
    }
}
