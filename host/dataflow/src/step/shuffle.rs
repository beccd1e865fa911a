//! Stages what goes to a later stage: each record for its key's task, and the watermark for all.

use tidemill_core::task::place_of;

use super::render::Produced;
use crate::operator::order::Place;
use crate::operator::view::{Entry, origin};
use crate::step::{ShuffledRecord, Staged};

impl Produced<'_> {
    pub fn render_shuffle(&self, records: &[Entry], route: usize, cut: Place) -> Vec<u8> {
        let task = self.graph.plan.share.as_ref().expect("only a task has relays").task;
        let (mut out, mut origin_bytes, mut rises) =
            (Vec::new(), Vec::new(), self.frame.rises(self.reached).peekable());
        let mut rise_to = |place, out: &mut Vec<u8>| {
            let watermark = self.frame.clocks(place).event;
            while let Some(rise) = rises.next_if(|rise| *rise <= watermark) {
                Staged::write_rise(rise, task, out);
            }
            watermark
        };
        for entry in records {
            let (watermark, run) = (rise_to(entry.place, &mut out), &self.runs[entry.run as usize]);
            // With no key it becomes a dead letter there, like any that the operator cannot take.
            let key = run.keyed(route, entry.row).ok().and_then(|keyed| keyed.key);
            let to = key.map_or(task.number, |key| place_of(key.get(), task.count));
            origin_bytes.clear();
            rmp_serde::encode::write(&mut origin_bytes, &origin(self.frame, self.fired, entry.place))
                .expect("memory takes any write");
            let row = &run.rows[entry.row as usize];
            let (key, value) = (row.key.of(&run.data), row.value.of(&run.data));
            let record = ShuffledRecord { time: entry.time, key, value, origin: &origin_bytes };
            Staged { watermark, record: Some((to, record)), is_caught_up: false }.write(&mut out);
        }
        rise_to(cut, &mut out);
        out
    }
}
