//! Runs the stage of a Nexmark query that the config names.
//!
//! Each stage is an ordinary operator. They share one module because every module costs a build.

mod category_average;
mod highest;
mod last_bid;
mod local_items;
mod new_sellers;
mod winning_bids;

use serde::Deserialize;
use tidemill_sdk::prelude::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    stage: StageName,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum StageName {
    LocalItems,
    WinningBids,
    CategoryAverage,
    HotItems,
    HighestBid,
    NewSellers,
    LastBid,
}

/// The part of [`Operator`] that can be called through a pointer.
trait Stage {
    fn record(&mut self, record: Record<Selected>) -> Result<()>;
    fn timer(&mut self, fired: Fired) -> Result<()>;
}

impl<O: Operator<Input = Selected>> Stage for O {
    fn record(&mut self, record: Record<Selected>) -> Result<()> {
        self.on_record(record)
    }

    fn timer(&mut self, fired: Fired) -> Result<()> {
        self.on_timer(fired)
    }
}

struct Nexmark(Box<dyn Stage>);

impl Nexmark {
    fn of<O: Operator<Config = NoConfig, Input = Selected>>(setup: &mut Setup) -> Result<Self> {
        Ok(Self(Box::new(O::open(NoConfig {}, setup)?)))
    }
}

impl Operator for Nexmark {
    type Config = Config;
    type Input = Selected;

    fn open(config: Config, setup: &mut Setup) -> Result<Self> {
        match config.stage {
            StageName::LocalItems => Self::of::<local_items::LocalItems>(setup),
            StageName::WinningBids => Self::of::<winning_bids::WinningBids>(setup),
            StageName::CategoryAverage => Self::of::<category_average::CategoryAverage>(setup),
            StageName::HotItems => Self::of::<highest::Highest<highest::BidCount>>(setup),
            StageName::HighestBid => Self::of::<highest::Highest<highest::Bid>>(setup),
            StageName::NewSellers => Self::of::<new_sellers::NewSellers>(setup),
            StageName::LastBid => Self::of::<last_bid::LastBid>(setup),
        }
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        self.0.record(record)
    }

    fn on_timer(&mut self, fired: Fired) -> Result<()> {
        self.0.timer(fired)
    }
}

export!(Nexmark);

/// The step from the last instant that counts to the timer that follows it.
const TICK: Duration = Duration::from_millis(1);

#[cfg(test)]
fn harness(stage: &str, inputs: &[&str]) -> Result<tidemill_sdk::testing::Harness> {
    let pipeline = tidemill_sdk::testing::Pipeline::default().manual_watermark().inputs(inputs.iter().copied());
    pipeline.open::<Nexmark>(serde_json::json!({"stage": stage}))
}
