//! Counts, sums and averages over tumbling, sliding or session windows, all chosen by config.

mod aggregate;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use tidemill_sdk::prelude::*;
use tidemill_sdk::window::{Window, Windowing, Windows};

use aggregate::{Aggregate, Reader, Summary};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    kind: Kind,
    size: Option<Duration>,
    slide: Option<Duration>,
    gap: Option<Duration>,
    #[serde(default)]
    allowed_lateness: Duration,
    /// Output fields, each with a formula such as `count` or `sum(order.total)`.
    aggregates: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Tumbling,
    Sliding,
    Session,
}

impl Config {
    fn windowing(&self) -> Result<Windowing> {
        let windowing = match (self.kind, self.size, self.slide, self.gap) {
            (Kind::Tumbling, Some(size), None, None) => Windowing::tumbling(size),
            (Kind::Sliding, Some(size), Some(slide), None) => Windowing::sliding(size, slide),
            (Kind::Session, None, None, Some(gap)) => Windowing::sessions(gap),
            (Kind::Tumbling, ..) => bail!("tumbling windows take `size`, and no `slide` or `gap`"),
            (Kind::Sliding, ..) => bail!("sliding windows take `size` and `slide`, and no `gap`"),
            (Kind::Session, ..) => bail!("session windows take `gap`, and no `size` or `slide`"),
        };
        Ok(windowing.allowed_lateness(self.allowed_lateness))
    }
}

/// Its fields come from the config, so it cannot derive `Serialize`.
struct Row {
    key: Key,
    window: Window<Summary>,
    aggregates: Rc<[Aggregate]>,
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut row = serializer.serialize_map(None)?;
        row.serialize_entry("key", &self.key)?;
        row.serialize_entry("start", &self.window.start)?;
        row.serialize_entry("end", &self.window.end)?;
        for aggregate in self.aggregates.iter() {
            row.serialize_entry(&aggregate.name, &aggregate.of(&self.window.value))?;
        }
        row.end()
    }
}

struct Windowed {
    aggregates: Rc<[Aggregate]>,
    reader: Reader,
    windows: Windows<Summary>,
    rows: Output<Row>,
    late: Output<Raw>,
}

impl Operator for Windowed {
    type Config = Config;
    type Input = Selected;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        let aggregates = config.aggregates.iter().map(|(name, formula)| {
            let blame = |error: Error| error.at(format_args!("config key `aggregates.{name}`"));
            Aggregate::parse(name, formula).map_err(blame)
        });
        let aggregates: Rc<[Aggregate]> = aggregates.collect::<Result<_>>()?;
        Ok(Self {
            reader: Reader::new(setup, &aggregates)?,
            aggregates,
            windows: config.windowing()?.declare(setup, "windows")?,
            rows: setup.output(),
            late: setup.named_output("late"),
        })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let add = |summary: &mut Summary| self.reader.add(&record.value, summary);
        if self.windows.add(&record, add)?.is_late() {
            self.late.forward();
        }
        Ok(())
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        self.windows.on_timer(&fired, |window| {
            let row = Row { key: fired.key.clone(), aggregates: Rc::clone(&self.aggregates), window };
            self.rows.emit_at(row.window.time(), &row)
        })
    }
}

export!(Windowed);

#[cfg(test)]
mod tests;
