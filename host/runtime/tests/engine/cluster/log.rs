//! An in-memory shuffle log, which can fail halfway through a delivery.

use std::sync::Arc;

use parking_lot::Mutex;
use tidemill_core::Result;
use tidemill_core::connector::{
    Block, Found, Framed, Locator, Opened, Partition, Position, Read, Reading, SendToTask, ShuffleWriter, Source,
};

use crate::doubles::{Counter, Fuse, position_at};

pub const PARTITION: &str = "log";

/// The messages of one partition, and the number of times that the partition has been opened.
#[derive(Clone, Default)]
pub struct Messages(pub Arc<Mutex<Vec<Vec<u8>>>>, pub Arc<Counter>);

pub struct Sender {
    pub partitions: Vec<Messages>,
    pub fuse: Arc<Fuse>,
}

impl ShuffleWriter for Sender {
    fn deliver(&self, fill: &mut dyn FnMut(SendToTask<'_>) -> Result<()>) -> Result<()> {
        fill(&mut |task, message| {
            self.partitions[task as usize].0.lock().push(message.into());
            self.fuse.check("the log")
        })
    }
}

impl Source for Messages {
    fn survey(&self) -> Result<Vec<String>> {
        Ok(vec![PARTITION.into()])
    }

    fn open(&self, reading: &Reading<'_>) -> Result<Opened> {
        self.1.bump();
        let from = reading.position(PARTITION);
        let locator = Locator::Topic(PARTITION.into(), 0);
        let partition = Box::new(Reader(self.clone(), from.as_ref().map_or(0, Position::progress)));
        let found = Found { name: PARTITION.into(), locator, from, end: None, lag: Arc::new(|_| None), partition };
        Ok(Opened { partitions: vec![found], watcher: None })
    }
}

struct Reader(Messages, u64);

impl Partition for Reader {
    fn read(&mut self, _: usize) -> Result<Read> {
        let Some(data) = self.0.0.lock().get(self.1 as usize).cloned() else { return Ok(Read::Empty) };
        let records = vec![Framed { value: 0..data.len() as u32, line: self.1 }];
        self.1 += 1;
        let messages = Vec::new();
        let refused = Vec::new();
        let position_after = Box::new(|_| position_at(0));
        Ok(Read::Block(Block { data: data.into(), records, messages, refused, position_after, shuffle: None }))
    }
}
