//! Buffers the records and dead letters that one worker produces in a step, and can undo the current item's.

use tidemill_core::buffer::{PADDING_BYTES, Padded};
use tidemill_core::declaration::Fault;
use tidemill_core::json::{self, Shape};
use tidemill_core::limits::CALL_BYTES;
use tidemill_core::plan::LATE_OUTPUT;
use tidemill_core::record::{DeadLetter, Row, Span};
use tidemill_core::time::Timestamp;

use super::Call;
use super::current::ItemKind;
use super::node::Node;
use super::scheduler::Scheduler;
use super::view::{Dead, Emitted};

pub(super) struct Outputs {
    /// One for each of the operator's ports.
    ports: Vec<Emitted>,
    dead: Vec<Dead>,
    /// The bytes emitted or dead-lettered in this step, including those of undone items.
    bytes: usize,
    /// For each record that the current item emitted: its port, and where it starts in the port's data.
    item_records: Vec<(u16, usize)>,
    /// The length of `dead` before the current item.
    dead_mark: usize,
    /// The rows and bytes that each port got in the last step, which it is likely to get again.
    previous_sizes: Vec<(usize, usize)>,
    /// One for each port, used to check that its records are JSON.
    shapes: Vec<Shape>,
    /// A copy of the record that is being forwarded. Reused, to keep its allocation.
    forwarded: Vec<u8>,
}

impl Outputs {
    pub fn new(node: &Node) -> Self {
        Self {
            ports: Vec::new(),
            dead: Vec::new(),
            bytes: 0,
            item_records: Vec::new(),
            dead_mark: 0,
            previous_sizes: vec![(0, 0); node.ports.len()],
            shapes: node.ports.iter().map(|_| Shape::default()).collect(),
            forwarded: Vec::new(),
        }
    }

    pub fn begin_step(&mut self) {
        self.ports = self.previous_sizes.iter().map(|&(rows, bytes)| Emitted::with_capacity(rows, bytes)).collect();
        self.bytes = 0;
    }

    pub fn end_step(&mut self) -> (Vec<Emitted>, Vec<Dead>) {
        self.previous_sizes = self.ports.iter().map(|port| (port.rows.len(), port.data.len())).collect();
        (std::mem::take(&mut self.ports), std::mem::take(&mut self.dead))
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Keeps all output so far. Must be called before each item is opened.
    #[inline(always)]
    pub fn commit_item(&mut self) {
        self.item_records.clear();
        self.dead_mark = self.dead.len();
    }

    /// Removes all output since `commit_item`.
    pub fn undo_item(&mut self) {
        self.dead.truncate(self.dead_mark);
        for (port, start) in self.item_records.drain(..).rev() {
            let output = &mut self.ports[usize::from(port)];
            output.data.truncate(start);
            output.rows.pop();
            output.invocations.pop();
        }
    }

    pub fn reject(&mut self, invocation: u32, letter: DeadLetter, is_late: bool) {
        self.bytes += letter.bytes();
        self.dead.push(Dead { invocation, letter, is_late });
    }

    #[inline(always)]
    pub fn emit(&mut self, scheduler: &mut Scheduler, output: u32, value: &[u8]) -> Call {
        let time = scheduler.item().time();
        self.send(scheduler, output, None, Some([value]), time, false)
    }

    /// The value is given in parts, which are joined.
    pub fn emit_record<const N: usize>(
        &mut self,
        scheduler: &mut Scheduler,
        output: u32,
        key: Option<&[u8]>,
        value: Option<[&[u8]; N]>,
        time: Timestamp,
    ) -> Call {
        self.send(scheduler, output, key, value, time, false)
    }

    pub fn forward(&mut self, scheduler: &mut Scheduler, output: u32) -> Call {
        scheduler.item_mut().charge(&[], &[])?;
        let is_json = match scheduler.item().kind() {
            ItemKind::Timer => return Err(Fault("it forwarded the current record, but the item is a timer".into())),
            ItemKind::Record(record) => scheduler.view().is_known_json(record),
            ItemKind::Held { .. } => false,
        };
        let mut copy = std::mem::take(&mut self.forwarded);
        copy.clear();
        let has_value = scheduler.record_value().inspect(|value| copy.extend_from_slice(value)).is_some();
        let time = scheduler.item().time();
        let sent = self.send(scheduler, output, None, has_value.then_some([&copy[..]]), time, is_json);
        self.forwarded = copy;
        sent
    }

    #[inline(always)]
    fn send<const N: usize>(
        &mut self,
        scheduler: &mut Scheduler,
        output: u32,
        key: Option<&[u8]>,
        value: Option<[&[u8]; N]>,
        time: Timestamp,
        is_json: bool,
    ) -> Call {
        let value_bytes = value.map_or(0, |parts| parts.iter().map(|part| part.len()).sum());
        scheduler.item_mut().charge_bytes(key.map_or(0, <[u8]>::len), value_bytes)?;
        scheduler.item_mut().spend_key()?;
        let item = scheduler.item();
        let port = &scheduler.node().ports[output as usize];
        let shape = &mut self.shapes[output as usize];
        if !port.is_read() {
            if port.name == LATE_OUTPUT {
                self.reject_late(scheduler, value.map(|parts| parts.concat()).as_deref(), time);
            }
            return Ok(());
        }
        if port.must_keep_key && key.is_some() && key != item.own_key().map(Padded::get) {
            return Err(rekeyed(&port.name));
        }
        let emitted = &mut self.ports[output as usize];
        let start = emitted.data.len();
        let key = Span::append(key.map(Padded::from).or_else(|| item.own_key()), &mut emitted.data);
        let value = value.map_or(Span::ABSENT, |parts| {
            let start = emitted.data.len();
            parts.into_iter().for_each(|part| emitted.data.extend_from_slice(part));
            Span::since(start, &emitted.data)
        });
        if port.must_be_json && !is_json {
            let end = emitted.data.len();
            emitted.data.extend_from_slice(&[0; PADDING_BYTES]);
            if let Some(value) =
                value.padded(&emitted.data).filter(|&value| !json::is_json(value, shape, scheduler.node().caps.nesting))
            {
                let fault = not_json(&port.name, value.get());
                emitted.data.truncate(start);
                return Err(fault);
            }
            emitted.data.truncate(end);
        }
        emitted.rows.push(Row { time, key, value });
        emitted.invocations.push(scheduler.invocation());
        self.item_records.push((output as u16, start));
        self.bytes += CALL_BYTES + emitted.data.len() - start;
        Ok(())
    }

    #[cold]
    fn reject_late(&mut self, scheduler: &Scheduler, value: Option<&[u8]>, time: Timestamp) {
        let watermark = scheduler.item().watermark();
        let query = scheduler.node().declared.query.as_ref();
        let name = query.unwrap_or(&scheduler.node().plan.name);
        let cause = match watermark {
            Timestamp::END => format!(
                "it is late: it came with the time {time} after the end of input had closed all windows; have the operator \
                 before emit it with a later time"
            ),
            Timestamp::NONE => format!(
                "it is late to the operator, although there is no watermark yet: its time is {time}; sort the input"
            ),
            _ if scheduler.node().has_unordered_input => format!(
                "it is late: its time is {time}, and the watermark was at {watermark} before `max_delay` was \"all\"; start \
                 over with `--fresh`"
            ),
            _ => format!(
                "it is late: its time is {time} and the watermark is {watermark}; raise the source's `max_delay`"
            ),
        };
        let mut letter = scheduler.dead_letter(&format!("{cause}, or read `{name}.late` with a sink"), value);
        letter.replay.late = true;
        self.reject(scheduler.invocation(), letter, true);
    }
}

#[cold]
fn not_json(output: &str, value: &[u8]) -> Fault {
    Fault(format!("a sink cannot take what it emitted to `{output}`: {}", json::explain(value)))
}

#[cold]
fn rekeyed(output: &str) -> Fault {
    Fault(format!(
        "it gave a record of `{output}` another key, and in a cluster the operator that reads it by `@key` runs where \
         the old key is; give that operator `repartition = true`"
    ))
}
