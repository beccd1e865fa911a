//! `tidemill explain`: prints the plan of a query, or of each query in a pipeline.

use std::io::Write;
use std::path::Path;

use tidemill_cluster::Cluster;
use tidemill_connectors::print_failure;
use tidemill_core::{Error, Result};
use tidemill_pipeline::Pipeline;
use tidemill_pipeline::queries::Standalone;
use tidemill_server::observe::text::plain;

use super::sql::{QueryOptions, with_save_hint};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  tidemill explain\n  tidemill explain \"SELECT shop, count(*) FROM 'orders.csv' GROUP BY shop\""
)]
pub struct Explain {
    /// A pipeline file, or a query as `tidemill sql` takes it
    #[arg(default_value = "pipeline.toml", value_name = "PIPELINE | QUERY")]
    subject: String,
    #[command(flatten)]
    options: QueryOptions,
}

impl Explain {
    pub fn execute(self) -> Result<()> {
        let path = Path::new(&self.subject);
        let is_query = self.subject.contains(char::is_whitespace) && !path.exists() && !self.subject.ends_with(".toml");
        let queries = if is_query {
            Standalone::new(&self.subject, self.options.resolve()).plan().map_err(with_save_hint)?.1
        } else if self.options.is_given() {
            return Err(Error::Pipeline("`--zone` and `--follow` are for a query; a pipeline file has its own".into()));
        } else {
            let pipeline = Pipeline::read(path)?;
            pipeline.queries(&Cluster::known_tables_of_job(&pipeline)?)?
        };
        let plans: Vec<_> = queries.iter().map(|planned| planned.hide_secrets(planned.query.explain())).collect();
        if plans.is_empty() {
            let why = "it has no query to explain; `tidemill check` describes its operators";
            return Err(Error::Pipeline(format!("{}: {why}", path.display())));
        }
        let plans: Vec<_> = plans.iter().map(|plan| plan.trim_end()).collect();
        writeln!(std::io::stdout(), "{}", plain(&plans.join("\n\n"))).map_err(print_failure)
    }
}
