//! The calls that send something out of an operator: records, and counts.

use tidemill_core::buffer::{PADDING_BYTES, Padded};
use tidemill_core::declaration::Fault;
use tidemill_core::json;
use tidemill_core::limits::CALL_BYTES;
use tidemill_core::plan::LATE_OUTPUT;
use tidemill_core::record::{Row, Span};
use tidemill_core::time::Timestamp;

use super::current::What;
use super::cursor::Cursor;
use super::keyed_state::Call;

impl Cursor {
    #[inline(always)]
    pub fn emit(&mut self, output: u32, value: &[u8]) -> Call {
        self.send(output, None, Some(value), self.item.time, false)
    }

    pub fn emit_record(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>, time: Timestamp) -> Call {
        self.send(output, key, value, time, false)
    }

    /// Emits the current record as it came.
    pub fn forward(&mut self, output: u32) -> Call {
        self.charge(&[], &[])?;
        let is_json = match self.item.what {
            What::Timer => return Err(Fault("it forwarded the current record, but the item is a timer".into())),
            What::Record(record) => self.view().is_known_json(record),
            What::Held { .. } => false,
        };
        let mut copy = std::mem::take(&mut self.forwarded);
        copy.clear();
        let has_value = self.record_value().inspect(|value| copy.extend_from_slice(value)).is_some();
        let sent = self.send(output, None, has_value.then_some(&copy), self.item.time, is_json);
        self.forwarded = copy;
        sent
    }

    #[inline(always)]
    fn send(&mut self, output: u32, key: Option<&[u8]>, value: Option<&[u8]>, time: Timestamp, is_json: bool) -> Call {
        self.charge(key.unwrap_or_default(), value.unwrap_or_default())?;
        self.spend(self.item.key.len())?;
        let (port, shape) = (&self.node.ports[output as usize], &mut self.shapes[output as usize]);
        if !port.is_read() {
            if port.name == LATE_OUTPUT {
                self.reject_late(value, time);
            }
            return Ok(());
        }
        if port.must_keep_key && key.is_some_and(|key| !self.item.has_key || key != &*self.item.key) {
            return Err(rekeyed(&port.name));
        }
        let emitted = &mut self.work.outputs[output as usize];
        let (start, own_key) = (emitted.data.len(), self.item.has_key.then(|| self.item.key.padded()));
        let key = Span::append(key.map(Padded::from).or(own_key), &mut emitted.data);
        let value = Span::append(value.map(Padded::from), &mut emitted.data);
        if port.must_be_json && !is_json {
            let end = emitted.data.len();
            emitted.data.extend_from_slice(&[0; PADDING_BYTES]);
            if let Some(value) =
                value.padded(&emitted.data).filter(|&value| !json::is_json(value, shape, self.caps.nesting))
            {
                let fault = not_json(&port.name, value.get());
                emitted.data.truncate(start);
                return Err(fault);
            }
            emitted.data.truncate(end);
        }
        emitted.rows.push(Row { time, key, value });
        emitted.turns.push(self.work.turns.len() as u32 - 1);
        self.item.emitted.push((output as u16, start));
        self.bytes_out += CALL_BYTES + emitted.data.len() - start;
        Ok(())
    }

    #[cold]
    fn reject_late(&mut self, value: Option<&[u8]>, time: Timestamp) {
        let (watermark, name) = (self.item.clocks.event, &self.node.plan.name);
        let cause = match watermark {
            Timestamp::END => format!(
                "it is late: it came with the time {time} after the end of input had closed all windows; have the operator \
                 before emit it with a later time"
            ),
            Timestamp::NONE => format!(
                "it is late to the operator, although there is no watermark yet: its time is {time}; sort the input"
            ),
            _ if self.node.has_unordered_input => format!(
                "it is late: its time is {time}, and the watermark was at {watermark} before `max_delay` was \"all\"; start \
                 over with `--fresh`"
            ),
            _ => format!(
                "it is late: its time is {time} and the watermark is {watermark}; raise the source's `max_delay`"
            ),
        };
        self.reject(self.letter(&format!("{cause}, or read `{name}.late` with a sink"), value), true);
    }

    pub fn count(&mut self, counter: u32, amount: u64) -> Call {
        self.charge(&[], &[])?;
        self.state.count(counter as usize, amount);
        Ok(())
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
