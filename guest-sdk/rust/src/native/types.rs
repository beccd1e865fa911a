//! The types of `wit/operator.wit`, as its bindings spell them. A native build then needs no binding generator.

#![allow(missing_docs, reason = "the WIT documents each of them")]

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    EventTime,
    ProcessingTime,
}

#[derive(Clone, Copy, Debug)]
pub struct Ttl {
    pub millis: u64,
    pub clock: Clock,
    pub refresh_on_read: bool,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub version: u32,
    pub encoding: String,
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Debug)]
pub struct ListPage {
    pub data: Vec<u8>,
    pub ends: Vec<u32>,
    pub next: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

#[derive(Clone, Debug)]
pub struct MapPage {
    pub data: Vec<u8>,
    pub key_ends: Vec<u32>,
    pub value_ends: Vec<u32>,
    pub more: bool,
}

#[derive(Clone, Debug)]
pub struct Fired {
    pub timer: u32,
    pub time: i64,
    pub watermark: i64,
    pub key: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Single {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub time: i64,
    pub watermark: i64,
    pub input: u16,
}

#[derive(Clone, Debug)]
pub enum Item {
    Event(u32),
    Tombstone(u32),
    Single(Single),
    Timer(Fired),
    Other(u32),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub data: Vec<u8>,
    pub key_ends: Vec<u32>,
    pub value_ends: Vec<u32>,
    pub times: Vec<i64>,
    pub watermarks: Vec<i64>,
    pub inputs: Vec<u16>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub state: String,
    pub version: u32,
    pub key: Vec<u8>,
    pub map_key: Option<Vec<u8>>,
    pub value: Vec<u8>,
}
