//! `tidemill state erase`: removes keys from a job and from its files, and says where else their data may be.

use std::collections::BTreeSet;
use std::sync::Arc;

use indicatif::HumanCount;
use tidemill_core::error::list_names;
use tidemill_core::limits::Budget;
use tidemill_core::time::WallClock;
use tidemill_core::{Error, Result};
use tidemill_pipeline::clock::SystemClock;
use tidemill_pipeline::{Loader, Pipeline, journal, stores};
use tidemill_rocksdb::RocksDb;
use tidemill_runtime::job::Repair;
use tidemill_runtime::saved::{Erasure, Match, StoppedState};
use tidemill_server::running::lookup::key_forms;
use tidemill_storage::{OperatorRecord, Snapshot};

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

struct Erased {
    erased: Vec<Match>,
    /// The matches under fields that were not chosen.
    kept: Vec<Match>,
    /// Whether the last checkpoint holds output.
    has_unpublished: bool,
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
        let Erased { erased, kept, has_unpublished } = match &mut live {
            Some(live) => self.erase(|erasure| Ok(live.repair(Repair::Erase(erasure))?.matches))?,
            None => self.erase_stopped(&pipeline)?,
        };
        let mut lines = vec![match erased.is_empty() {
            true => format!("`{}` has no state, timer or held record for {}", pipeline.name(), self.shown_keys()),
            false => format!("erased {} from `{}`", self.shown_keys(), pipeline.name()),
        }];
        lines.extend(erased.iter().map(describe));
        lines.push("the local store and the checkpoints are rewritten, and the older checkpoints are deleted".into());
        say(&lines.join("\n  "));
        if !kept.is_empty() {
            say(&format!(
                "kept, under other fields:\n  {}",
                kept.iter().map(describe).collect::<Vec<_>>().join("\n  ")
            ));
        }
        let places = out_of_reach(&pipeline, matches!(live, Some(LiveJob::Cluster(_))), has_unpublished)?;
        say(&format!("this command cannot reach:\n  {}", places.join("\n  ")));
        Ok(())
    }

    fn erase_stopped(&self, pipeline: &Pipeline) -> Result<Erased> {
        // Check before locking, which would create the job's folder.
        PinnedState::job(pipeline)?;
        let _lock = pipeline.lock()?;
        let mut last = PinnedState::job(pipeline)?.saved;
        last.store = pipeline.open_checkpoints()?;
        add_key_columns(&mut last.manifest.snapshot, pipeline)?;
        let scratch = pipeline.home().join("scratch");
        let memory_bytes = Budget::split(self.memory.bytes).store_bytes;
        let state = StoppedState::open(&last, Arc::new(RocksDb), &scratch, memory_bytes)?;
        let erased = self.erase(|erasure| state.erase(&erasure, SystemClock::default().now()));
        state.close()?;
        let erased = erased?;
        stores::remove_unfinished_uploads(&pipeline.checkpoints()?);
        Ok(Erased { has_unpublished: last.manifest.snapshot.sinks.iter().any(|sink| sink.staged.is_some()), ..erased })
    }

    fn shown_keys(&self) -> String {
        self.keys.iter().map(|key| format!("{key:?}")).collect::<Vec<_>>().join(", ")
    }

    /// Looks for the keys, and then erases them. With no match it still rewrites the files, since state that has
    /// expired or been cleared, or an erasure that was cut short, may have left bytes there.
    fn erase(&self, mut apply: impl FnMut(Erasure) -> Result<Vec<Match>>) -> Result<Erased> {
        let keys: BTreeSet<_> = self.keys.iter().flat_map(|key| key_forms(key)).collect();
        let found = apply(Erasure { keys: keys.clone(), fields: None })?;
        let fields = choose_fields(&found, &self.fields).map_err(|why| {
            let lines: Vec<_> = found.iter().map(describe).collect();
            Error::Refused(format!("{} {why}. Nothing was erased.\n  {}", self.shown_keys(), lines.join("\n  ")))
        })?;
        let kept = found.into_iter().filter(|found| !fields.iter().any(|field| found.fields.contains(field))).collect();
        Ok(Erased { erased: apply(Erasure { keys, fields: Some(fields) })?, kept, has_unpublished: false })
    }
}

/// Names the key columns of a query's parts from the pipeline file, if the checkpoint does not.
fn add_key_columns(snapshot: &mut Snapshot, pipeline: &Pipeline) -> Result<()> {
    let is_unnamed = |part: &OperatorRecord| part.query.is_some() && part.is_stateful() && part.key_columns.is_empty();
    if !snapshot.operators.iter().any(is_unnamed) {
        return Ok(());
    }
    let graph = pipeline.graph(&Loader::new())?;
    for part in snapshot.operators.iter_mut().filter(|part| is_unnamed(part)) {
        let node =
            graph.operators.iter().find(|node| node.plan.name == part.name && node.declared.layout == part.layout);
        let changed =
            || Error::Refused(format!("the query of `{}` has changed; run the job once, and try again", part.name));
        part.key_columns = node.ok_or_else(changed)?.declared.key_columns.clone();
    }
    Ok(())
}

/// The fields to erase under: those that were asked for, or else the one that all matches share.
fn choose_fields(found: &[Match], asked: &[String]) -> Result<Vec<String>, String> {
    let names: BTreeSet<_> = found.iter().flat_map(|found| &found.fields).collect();
    // `id` stands for `users.id`, if there is no other such name.
    let in_full = |field: &String| {
        let mut longer = names.iter().filter(|name| name.ends_with(&format!(".{field}")));
        let only = longer.next().filter(|_| longer.next().is_none() && !names.contains(field));
        only.map_or(field, |name| *name).clone()
    };
    let chosen: Vec<_> = asked.iter().map(in_full).collect();
    if found.is_empty() || chosen.iter().any(|field| names.contains(field)) {
        return Ok(chosen);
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
        let cases: [Case; 9] = [
            (&[], "", Ok("")),
            (&["user", "user"], "", Ok("user")),
            (&["user", "customers.id user"], "", Ok("user")),
            (&["user", "product"], "", Err("different key fields")),
            (&["users.id", "products.id"], "", Err("different key fields")),
            (&["user", "product"], "product", Ok("product")),
            (&["users.id"], "id", Ok("users.id")),
            (&["users.id", "products.id"], "id", Err("only under")),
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
