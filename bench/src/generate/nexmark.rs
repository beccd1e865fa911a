//! Writes Nexmark events of one kind to the files, round-robin.

use std::io::{self, Write};

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Event, EventType};

use super::FIRST_EVENT_MILLIS;

fn events(kind: EventType) -> EventGenerator {
    // The generator would otherwise start at the wall clock.
    let config = NexmarkConfig { base_time: FIRST_EVENT_MILLIS, ..NexmarkConfig::default() };
    EventGenerator::new(config).with_type_filter(kind)
}

pub fn deal(kind: EventType, count: usize, files: &mut [impl Write]) -> io::Result<()> {
    for (event, turn) in events(kind).take(count).zip((0..files.len()).cycle()) {
        let file = &mut files[turn];
        match event {
            Event::Person(person) => serde_json::to_writer(&mut *file, &person)?,
            Event::Auction(auction) => serde_json::to_writer(&mut *file, &auction)?,
            Event::Bid(bid) => serde_json::to_writer(&mut *file, &bid)?,
        }
        file.write_all(b"\n")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_take_turns_from_a_fixed_start() {
        let mut files = [Vec::new(), Vec::new()];
        deal(EventType::Bid, 5, &mut files).unwrap();

        let [even, odd] = files.map(|bytes| {
            let text = String::from_utf8(bytes).unwrap();
            text.lines().map(|line| Event::Bid(serde_json::from_str(line).unwrap())).collect::<Vec<_>>()
        });
        let dealt = [&even[0], &odd[0], &even[1], &odd[1], &even[2]].map(Event::clone);
        assert_eq!(dealt.to_vec(), events(EventType::Bid).take(5).collect::<Vec<_>>());
        assert_eq!((even.len(), odd.len()), (3, 2));
        assert_eq!(even[0].timestamp(), FIRST_EVENT_MILLIS);
    }
}
