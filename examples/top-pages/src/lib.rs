//! The second stage of a top-N job. The first counts each page's views per window, keyed by page.
//! This one is keyed by window, and keeps only the leaders of what it is sent.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;
use tidemill_sdk::window::{Accumulator, Span, Windowing, Windows};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// How many pages to list.
    top: usize,
    /// The size and zone of the first stage's windows.
    size: Span,
    zone: Option<String>,
}

/// A row of the first stage.
#[derive(Clone, Serialize, Deserialize)]
struct PageViews {
    #[serde(alias = "key")]
    page: String,
    views: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Leaders(Vec<PageViews>);

impl Leaders {
    /// Ties go by name, so the result does not depend on the order of arrival.
    fn keep(&mut self, top: usize) {
        (self.0).sort_by(|a, b| (Reverse(a.views), &a.page).cmp(&(Reverse(b.views), &b.page)));
        self.0.truncate(top);
    }
}

impl Accumulator for Leaders {
    fn merge(&mut self, later: Self) -> Result<()> {
        self.0.extend(later.0);
        Ok(())
    }
}

#[derive(Serialize)]
struct Ranking {
    start: Timestamp,
    end: Timestamp,
    pages: Leaders,
}

struct TopPages {
    top: usize,
    windows: Windows<Leaders>,
    rankings: Output<Ranking>,
    late: Output<PageViews>,
}

impl Operator for TopPages {
    type Config = Config;
    type Input = PageViews;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        ensure!(config.top > 0, "`top` must be above zero");
        let windowing = Windowing::calendar(config.size, config.size, config.zone.as_deref());
        Ok(Self {
            top: config.top,
            windows: windowing.declare(setup, "leaders")?,
            rankings: setup.output(),
            late: setup.named_output("late"),
        })
    }

    fn on_record(&mut self, record: Record<PageViews>) -> Result<()> {
        let outcome = self.windows.add(&record, |leaders| {
            leaders.0.push(record.value.clone());
            leaders.keep(self.top);
            Ok(())
        })?;
        if outcome.is_late() {
            self.late.emit(&record.value)?;
        }
        Ok(())
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        self.windows.on_timer(&fired, |window| {
            let time = window.time();
            let mut pages = window.value;
            pages.keep(self.top);
            let (start, end) = (window.start, window.end);
            self.rankings.emit_at(time, &Ranking { start, end, pages })
        })
    }
}

export!(TopPages);

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidemill_sdk::testing::Harness;

    use super::*;

    #[test]
    fn lists_the_leaders_when_the_window_closes() -> Result<()> {
        let mut job = Harness::open::<TopPages>(json!({"top": 2, "size": "15m"}))?;
        for (page, views) in [("/c", 5), ("/a", 1), ("/d", 9), ("/b", 5)] {
            job.record("0", 899_999, json!({"key": page, "start": 0, "views": views}));
        }
        assert!(job.take_output().is_empty());
        job.advance_watermark(900_000);
        let pages = json!([{"page": "/d", "views": 9}, {"page": "/b", "views": 5}]);
        assert_eq!(job.take_output(), [json!({"start": 0, "end": 900_000, "pages": pages})]);
        assert_eq!(job.stored_entries(), 0);
        Ok(())
    }
}
