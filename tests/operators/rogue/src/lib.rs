//! A test operator, straight on the WIT, that emits each key's count and misbehaves where it is told to.
//!
//! Its config is `{ in = PLACE, does = MISDEED, to = TEXT }`. The place is `open`, `migrate`, or `process`, for
//! the records of the key `rogue`. `to` is the file, address or variable that a misdeed asks for.
#![cfg(target_family = "wasm")]

use std::cell::OnceCell;
use std::hint::black_box;
use std::time::Duration;

use exports::tidemill::operator::{migration, processor};
use serde_json::Value;
use tidemill::operator::flow::{self, Item, Level, Output};
use tidemill::operator::state::{Clock, Declaration, ListState, Timer, ValueState};

wit_bindgen::generate!({ path: "../../../wit", world: "operator" });

struct Rogue {
    config: Value,
    count: ValueState,
    list: ListState,
    timer: Timer,
    main: Output,
    /// The number of a handle that has been dropped.
    stale: u32,
}

thread_local! {
    static ROGUE: OnceCell<Rogue> = const { OnceCell::new() };
}

fn declaration(name: &str, version: u32) -> Declaration {
    Declaration { name: name.into(), version, encoding: "raw".into(), ttl: None }
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}

fn for_ever(deed: impl FnMut(i64)) {
    (0..i64::MAX).for_each(deed);
}

impl Rogue {
    fn misbehave(&self, place: &str) {
        let to = self.config["to"].as_str().unwrap_or_default();
        match self.config["does"].as_str().filter(|_| self.config["in"] == place) {
            None => {}
            Some("loop") => for_ever(|turn| _ = black_box(turn)),
            Some("sleep") => std::thread::sleep(Duration::MAX),
            Some("recurse") => _ = recurse(0),
            Some("allocate") => for_ever(|_| _ = black_box(vec![1_u8; 1 << 20].leak())),
            Some("log") => for_ever(|_| flow::log(Level::Warn, "again")),
            Some("print") => for_ever(|_| print!("{}", "\n".repeat(1 << 20))),
            Some("emit") => for_ever(|_| self.main.emit(b"1")),
            Some("write") => for_ever(|_| self.list.append(b"")),
            Some("set timers") => for_ever(|turn| self.timer.set(1000 + turn)),
            Some("declare") => for_ever(|_| std::mem::forget(Output::new("main"))),
            Some("name a huge encoding") => {
                ValueState::new(&Declaration { encoding: "x".repeat(1 << 20), ..declaration("huge", 1) });
            }
            // SAFETY: neither handle is this operator's to use, and the host is to trap.
            Some("use a stale handle") => unsafe { ValueState::from_handle(self.stale) }.put(&[99]),
            Some("forge a handle") => unsafe { ValueState::from_handle(self.timer.handle()) }.put(&[99]),
            Some("read a file") => _ = std::fs::read(to).expect("denied"),
            Some("write a file") => std::fs::write(to, "changed").expect("denied"),
            Some("connect") => _ = std::net::TcpStream::connect(to).expect("denied"),
            Some("read a variable") => _ = std::env::var(to).expect("denied"),
            Some(other) => panic!("there is no misdeed {other:?}"),
        }
    }

    fn process(&self, batch: &processor::Batch) {
        while let Item::Event(index) = flow::next() {
            let count = self.count.get().map_or(0, |count| count[0]) + 1;
            self.count.put(&[count]);
            self.main.emit(count.to_string().as_bytes());
            if batch.data[..batch.key_ends[index as usize] as usize].ends_with(b"rogue") {
                self.misbehave("process");
            }
        }
        // No item is current now, so this must not reach the last one's key.
        if self.config["does"] == "write after the end" {
            self.count.put(&[99]);
        }
    }
}

impl processor::Guest for Rogue {
    fn open(config: String) -> Result<(), String> {
        std::panic::set_hook(Box::new(|panic| flow::fail(&panic.to_string())));
        let config: Value = serde_json::from_str(&config).map_err(|error| error.to_string())?;
        let rogue = Self {
            count: ValueState::new(&declaration("count", if config["in"] == "migrate" { 2 } else { 1 })),
            list: ListState::new(&declaration("list", 1)),
            timer: Timer::new("timer", Clock::EventTime),
            main: Output::new("main"),
            stale: ValueState::new(&declaration("dropped", 1)).handle(),
            config,
        };
        rogue.misbehave("open");
        ROGUE.with(|slot| slot.set(rogue)).map_err(|_| "it was opened twice".into())
    }

    fn process(batch: processor::Batch) {
        ROGUE.with(|rogue| rogue.get().expect("it is open").process(&batch));
    }
}

impl migration::Guest for Rogue {
    fn migrate(entry: migration::Entry) -> Result<Option<Vec<u8>>, String> {
        ROGUE.with(|rogue| rogue.get().expect("it is open").misbehave("migrate"));
        Ok(Some(entry.value))
    }
}

export!(Rogue);
