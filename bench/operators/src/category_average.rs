//! The second stage of q4: adds to each sale its category's average price so far, rounded down.

use serde::{Deserialize, Serialize};
use tidemill_sdk::prelude::*;

#[derive(Deserialize)]
struct Sale {
    auction: u64,
    category: u64,
    price: u64,
}

#[derive(Serialize)]
struct Row {
    auction: u64,
    category: u64,
    price: u64,
    average: u64,
}

pub struct CategoryAverage {
    count_and_total: Value<(u64, u64)>,
    rows: Output<Row>,
}

impl Operator for CategoryAverage {
    type Config = NoConfig;
    type Input = Selected;

    fn open(_: NoConfig, setup: &mut Setup) -> Result<Self> {
        setup.fields(["auction", "category", "price"])?;
        Ok(Self { count_and_total: setup.value("sales"), rows: setup.output() })
    }

    fn on_record(&mut self, record: Record<Selected>) -> Result<()> {
        let Sale { auction, category, price } = record.value.parse()?;
        let (count, total) = self.count_and_total.get()?.unwrap_or_default();
        let (count, total) = (count + 1, total + price);
        self.count_and_total.put(&(count, total))?;
        self.rows.emit(&Row { auction, category, price, average: total / count })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_category_has_its_own_average() -> Result<()> {
        let mut job = crate::harness("category-average", &["sales"])?;
        for (category, price) in [(1, 10), (2, 100), (1, 15)] {
            job.record(&category.to_string(), 0, json!({"auction": "7", "category": category, "price": price}));
        }
        let rows = job.take_output();
        assert_eq!(rows[1]["average"], 100);
        assert_eq!(rows[2], json!({"auction": 7, "category": 1, "price": 15, "average": 12}));
        Ok(())
    }
}
