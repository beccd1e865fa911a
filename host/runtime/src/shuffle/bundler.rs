//! Joins the small shuffle messages that a host's tasks send to the same task.
//!
//! Each checkpoint ends with a message to every task. Sent singly, those would number the square of the tasks.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use parking_lot::{Condvar, Mutex};
use tidemill_core::connector::{SendToTask, ShuffleWriter};
use tidemill_core::error::Result;
use tidemill_core::time::start_timing;

use super::message::{self, MESSAGE_BYTES};

/// A round goes out once no task has joined it for `JOIN_WAIT`, or else after `ROUND_WAIT_MAX`. The host's tasks begin
/// their checkpoints together, so they get here at about the same time.
const JOIN_WAIT: Duration = Duration::from_millis(40);
const ROUND_WAIT_MAX: Duration = Duration::from_millis(250);

/// One shuffle's writer, which each of the host's tasks holds once.
pub struct Bundler {
    writer: Box<dyn ShuffleWriter>,
    round: Mutex<Vec<Member>>,
    joined: Condvar,
}

struct Member {
    /// One for each task, in order.
    messages: Vec<Vec<u8>>,
    outcome: Sender<Result<()>>,
}

impl Bundler {
    pub fn new(writer: Box<dyn ShuffleWriter>) -> Arc<Self> {
        Arc::new(Self { writer, round: Mutex::default(), joined: Condvar::new() })
    }

    pub(super) fn writer(&self) -> &dyn ShuffleWriter {
        &*self.writer
    }

    /// Sends each task its one of `messages`, and returns when they are durable. A sender waits here for its round to
    /// end, so no bundle has two of its messages.
    pub(super) fn deliver_to_all(self: &Arc<Self>, messages: Vec<Vec<u8>>) -> Result<()> {
        let (outcome, delivered) = bounded(1);
        let mut round = self.round.lock();
        round.push(Member { messages, outcome });
        self.joined.notify_one();
        // The first to join sends for all.
        if round.len() == 1 {
            let began = start_timing();
            while round.len() < Arc::strong_count(self)
                && began.elapsed() < ROUND_WAIT_MAX
                && !self.joined.wait_for(&mut round, JOIN_WAIT).timed_out()
            {}
            let members = std::mem::take(&mut *round);
            drop(round);
            let outcome = self.writer.deliver(&mut |send| send_bundles(&members, send));
            members.iter().for_each(|member| drop(member.outcome.send(outcome.clone())));
        } else {
            drop(round);
        }
        delivered.recv().expect("the first to join answers")
    }
}

fn send_bundles(members: &[Member], send: SendToTask<'_>) -> Result<()> {
    for task in 0..members[0].messages.len() {
        let mut bundle = Vec::new();
        for message in members.iter().map(|member| &member.messages[task]) {
            if !bundle.is_empty() && bundle.len() + message.len() > MESSAGE_BYTES {
                send(task as u32, &message::bundle(&std::mem::take(&mut bundle)))?;
            }
            bundle.extend(message);
        }
        send(task as u32, &message::bundle(&bundle))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shuffle::message::{FORMAT, ShuffleMessage};

    #[test]
    fn a_round_takes_one_message_for_each_task_unless_they_are_large() {
        let tasks = 24;
        for (entry_bytes, bundles_for_each) in [(10, 1), (MESSAGE_BYTES / 3 - 100, 8), (MESSAGE_BYTES - 1, 24)] {
            let entries = vec![0; entry_bytes];
            let member = |sender| {
                let mut bytes = Vec::new();
                let message = ShuffleMessage {
                    format: FORMAT,
                    sender,
                    range: 0..1,
                    publish: 0,
                    is_caught_up: true,
                    entries: &entries,
                };
                message::write(&message, &mut bytes);
                Member { messages: vec![bytes; tasks as usize], outcome: bounded(1).0 }
            };
            let members: Vec<_> = (0..tasks).map(member).collect();
            let mut received = vec![Vec::new(); tasks as usize];
            let mut send = |task: u32, bundle: &[u8]| {
                let senders = message::unbundle(bundle).unwrap().into_iter().map(|message| message.sender);
                received[task as usize].push(Vec::from_iter(senders));
                Ok(())
            };
            send_bundles(&members, &mut send).unwrap();
            for bundles in received {
                assert_eq!((bundles.len(), bundles.concat()), (bundles_for_each, Vec::from_iter(0..tasks)));
            }
        }
    }
}
