//! `tidemill state erase`: removes keys from a job and from its files, and says where else their data may be.

use std::collections::BTreeSet;

use indicatif::HumanCount;
use tidemill_core::error::list_names;
use tidemill_core::limits::Budget;
use tidemill_core::time::WallClock;
use tidemill_core::{Error, Result};
use tidemill_pipeline::clock::SystemClock;
use tidemill_pipeline::{Pipeline, journal};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::Repair;
use tidemill_runtime::saved::{Erasure, Match, StoppedState};
use tidemill_server::running::lookup::key_forms;

use super::MemoryArgument;
use super::target::{LiveJob, PinnedState, Target};
use crate::console::say;

#[derive(clap::Args)]
pub struct Erase {
    /// The pipeline file
    pipeline: String,
    /// As for `state get`. It is also found as one part of a composite key. Several keys cost no more than one
    #[arg(required = true, allow_negative_numbers = true, value_name = "KEY")]
    keys: Vec<String>,
    /// Erase only where the key is this field; may be repeated
    #[arg(long = "field", value_name = "FIELD")]
    fields: Vec<String>,
    #[command(flatten)]
    memory: MemoryArgument,
}

impl Erase {
    pub fn execute(self) -> Result<()> {
        let Target::Job(pipeline) = Target::find(&self.pipeline)? else {
            return Err(Error::Refused(
                "a savepoint is never changed; erase the key from the job, take a new savepoint, and delete this one"
                    .into(),
            ));
        };
        let mut live = LiveJob::find(&pipeline)?;
        let mut has_unpublished = false;
        let erased = match &mut live {
            Some(live) => self.erase(|erasure| Ok(live.repair(Repair::Erase(erasure))?.matches))?,
            None => {
                // Check before locking, which would create the job's folder.
                PinnedState::job(&pipeline)?;
                let _lock = pipeline.lock()?;
                let mut last = PinnedState::job(&pipeline)?.saved;
                last.store = pipeline.open_checkpoints()?;
                has_unpublished = last.manifest.snapshot.sinks.iter().any(|sink| sink.staged.is_some());
                let scratch = pipeline.home().join("scratch");
                let memory_bytes = Budget::split(self.memory.bytes).store_bytes;
                let state = StoppedState::open(&last, std::sync::Arc::new(RocksDb), &scratch, memory_bytes)?;
                let erased = self.erase(|erasure| state.erase(&erasure, SystemClock::default().now()));
                state.close()?;
                erased?
            }
        };
        let mut lines = vec![match erased.is_empty() {
            true => format!("`{}` has no state, timer or held record for {}", pipeline.name(), self.shown_keys()),
            false => format!("erased {} from `{}`", self.shown_keys(), pipeline.name()),
        }];
        lines.extend(erased.iter().map(describe));
        lines.push("the local store and the checkpoints are rewritten, and the older checkpoints are deleted".into());
        say(&lines.join("\n  "));
        let places = out_of_reach(&pipeline, matches!(live, Some(LiveJob::Cluster(_))), has_unpublished)?;
        say(&format!("this command cannot reach:\n  {}", places.join("\n  ")));
        Ok(())
    }

    fn shown_keys(&self) -> String {
        self.keys.iter().map(|key| format!("{key:?}")).collect::<Vec<_>>().join(", ")
    }

    /// Looks for the keys, and then erases them. With no match it still rewrites the files, since state that has
    /// expired or been cleared, or an erasure that was cut short, may have left bytes there.
    fn erase(&self, mut apply: impl FnMut(Erasure) -> Result<Vec<Match>>) -> Result<Vec<Match>> {
        let keys: BTreeSet<_> = self.keys.iter().flat_map(|key| key_forms(key)).collect();
        let found = apply(Erasure { keys: keys.clone(), fields: None })?;
        let fields = choose_fields(&found, &self.fields).map_err(|why| {
            let lines: Vec<_> = found.iter().map(describe).collect();
            Error::Refused(format!("{} {why}. Nothing was erased.\n  {}", self.shown_keys(), lines.join("\n  ")))
        })?;
        apply(Erasure { keys, fields: Some(fields) })
    }
}

/// The fields to erase under: those that were asked for, or else the one that all matches share.
fn choose_fields(found: &[Match], asked: &[String]) -> Result<Vec<String>, String> {
    let names: BTreeSet<_> = found.iter().flat_map(|found| &found.fields).collect();
    let is_found = |field: &String| found.iter().any(|found| Match::has_field(&found.fields, field));
    if found.is_empty() || asked.iter().any(is_found) {
        return Ok(asked.into());
    }
    if !asked.is_empty() {
        return Err(format!("is not found under {}, but only under {}", list_names(asked), list_names(names)));
    }
    match names.iter().find(|name| found.iter().all(|found| found.fields.contains(**name))) {
        Some(shared) => Ok(vec![(*shared).clone()]),
        None => Err(format!(
            "is found under different key fields, {}; choose with `--field`, which may be repeated",
            list_names(names)
        )),
    }
}

fn describe(Match { operator, fields, entries, timers, held }: &Match) -> String {
    let counts = [(entries, "entry", "entries"), (timers, "timer", "timers"), (held, "held record", "held records")];
    let counts = counts.into_iter().filter(|(count, ..)| **count > 0);
    let counts: Vec<_> = counts
        .map(|(count, one, many)| format!("{} {}", HumanCount(*count), if *count == 1 { one } else { many }))
        .collect();
    format!("operator `{operator}`, keyed by {}: {}", list_names(fields), counts.join(", "))
}

fn out_of_reach(pipeline: &Pipeline, is_cluster: bool, has_unpublished: bool) -> Result<Vec<String>> {
    let automatic = pipeline.automatic_savepoints()?.into_iter().map(|saved| saved.store.label);
    let taken = journal::recent(&pipeline.home()).into_iter().filter_map(|entry| match entry.event {
        journal::Event::Savepoint { place, .. } => {
            Some(place).filter(|place| place.contains("://") || std::path::Path::new(place).exists())
        }
        _ => None,
    });
    let mut places: Vec<_> = automatic
        .chain(taken)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(|place| format!("the savepoint {place}"))
        .collect();
    places.push("any other savepoints, and backups or old versions of the checkpoints".into());
    let mut outputs = pipeline.outputs()?;
    outputs.pop();
    places.extend(
        outputs.iter().map(|output| format!("output that is published in {}", pipeline.show(&output.plan.target))),
    );
    if has_unpublished {
        places.push("output that the last checkpoint has yet to publish; run the job, and then erase again".into());
    }
    places.push(format!("the dead letters in {}", pipeline.show_dead_letters(is_cluster)?));
    places.extend(pipeline.source_names().map(|source| match pipeline.is_table(source) {
        true => format!("the rows of source `{source}`, which the job keeps until they are deleted from the table"),
        false => format!("the input of source `{source}`; a new record for the key gives it state again"),
    }));
    places.push("what operators keep under other keys, such as a total or a list that includes this one".into());
    if is_cluster {
        places.push("the repartition topics until the brokers clean them, and the disks of hosts that are down".into());
    }
    Ok(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_chosen_only_if_all_matches_share_it() {
        type Case = (&'static [&'static str], &'static str, Result<&'static str, &'static str>);
        let cases: [Case; 8] = [
            (&[], "", Ok("")),
            (&["user", "user"], "", Ok("user")),
            (&["user", "customers.id user"], "", Ok("user")),
            (&["user", "product"], "", Err("different key fields")),
            (&["users.id", "products.id"], "", Err("different key fields")),
            (&["user", "product"], "product", Ok("product")),
            (&["users.id"], "id", Ok("id")),
            (&["user"], "usr", Err("only under `user`")),
        ];
        let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
        for (found, asked, expected) in cases {
            let found: Vec<_> = found
                .iter()
                .map(|names| Match { fields: words(names).into_iter().collect(), ..Match::default() })
                .collect();
            match (choose_fields(&found, &words(asked)), expected) {
                (Ok(chosen), Ok(expected)) => assert_eq!(chosen, words(expected)),
                (Err(why), Err(expected)) => assert!(why.contains(expected), "{why}"),
                (chosen, _) => panic!("{found:?} gave {chosen:?}"),
            }
        }
    }
}
