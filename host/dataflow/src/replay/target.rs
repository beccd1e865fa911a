//! Decides where a dead letter re-enters the graph, or why it cannot.

use tidemill_core::json;
use tidemill_core::limits::past_cap;
use tidemill_core::plan::{LATE_OUTPUT, Order};
use tidemill_core::record::{DeadLetter, LetterKind, Origin, Stage};
use tidemill_core::time::Timestamp;

use crate::graph::Graph;
use crate::input::Target;
use crate::operator::{Node, StreamId};
use crate::step::Clocks;

const DERIVED: &str = "it holds a row that an operator or a query made, and not a record that it was given";
const UNREAD: &str = "it does not hold a whole record; give one as a JSON object with `--from`";
const LATE: &str = "it is late, and would be late again; read the operator's `late` output with a sink, or correct its \
                    time with `--from`";
const OUT_OF_ORDER: &str = "its operator takes records in event-time order, and the watermark has passed its time; give it \
                            a later time with `--from`";
const NO_ID: &str = "it was written with no `replay` field, so a replay cannot be known to be safe; check it in what \
                     `export` prints, and give that with `--from`";
const TABLE_CHANGE: &str = "it is a change to a Postgres table, and may be out of date; update the row in the database";
const FINISHED: &str = "the job has finished, so its windows are closed and its state has expired; correct the input, \
                        and run it again with `--fresh`";
const NO_TIME: &str = "its event time is not known; give it as `replay.time`, in epoch milliseconds, with `--from`";

/// A letter with its target. Its `replay.time` is the time that it is to have there.
pub struct Placed {
    pub target: Target,
    pub letter: DeadLetter,
}

/// `is_corrected` says that the user has supplied the letter. An error is the reason for leaving it pending.
pub fn place(graph: &Graph, mut letter: DeadLetter, is_corrected: bool, clocks: Clocks) -> Result<Placed, String> {
    let is_object = letter.value().is_some_and(|value| value.starts_with(b"{") && is_json(graph, &value));
    match letter.replay.kind {
        LetterKind::Derived => return Err(DERIVED.into()),
        LetterKind::Unread if !(is_corrected && is_object) => return Err(UNREAD.into()),
        _ => {}
    }
    let is_bare = letter.replay.id.as_ref().is_some_and(|id| id.is_place());
    if is_bare && !is_corrected {
        return Err(NO_ID.into());
    }
    // A letter with no `replay` field shows a timer only by its origin.
    if is_bare && letter.record().is_none() {
        letter = match letter.origin.clone() {
            Origin::Timer { operator, key, .. } if letter.stage == Stage::Operator(operator.clone()) => {
                letter.with_key_and_time(Some(key.as_bytes()), Timestamp::NONE).of_kind(LetterKind::Timer)
            }
            _ => letter.of_kind(LetterKind::Tombstone),
        };
    }
    let target = find(graph, &letter)?;
    check_record(graph, target, &letter)?;
    if is_corrected || letter.replay.time.is_none() {
        letter.replay.time = time_of(graph, target, &letter, clocks.processing);
    }
    if clocks.target == Timestamp::END && reaches_event_time(graph, target) {
        return Err(FINISHED.into());
    }
    let source = &graph.plan.sources[source_for(graph, target)];
    if let (Target::Input { rank, .. }, false) = (target, source.preload) {
        let node = &graph.operators[rank];
        let is_behind = letter.replay.time.is_some_and(|time| time < clocks.target);
        let is_late_read = node.ports.iter().any(|port| port.name == LATE_OUTPUT && port.is_read());
        match (is_behind, letter.replay.late) {
            (true, true) if !is_late_read => return Err(LATE.into()),
            (true, false) if node.plan.order == Order::EventTime => return Err(OUT_OF_ORDER.into()),
            _ => {}
        }
        if source.time.is_some() && letter.replay.time.is_none() && reaches_event_time(graph, target) {
            return Err(NO_TIME.into());
        }
    }
    Ok(Placed { target, letter })
}

pub(super) fn stage_of(graph: &Graph, target: Target) -> Stage {
    let plan = &graph.plan;
    match target {
        Target::Source(source) => Stage::Source(plan.sources[source].name.clone()),
        Target::Input { rank, .. } | Target::Timer { rank, .. } => Stage::Operator(plan.operators[rank].name.clone()),
        Target::Sink(sink) => Stage::Sink(plan.sinks[sink].name.clone()),
    }
}

/// The source that letters count as coming from. All that matters is whether it is a lookup table, or has no time.
pub(super) fn source_for(graph: &Graph, target: Target) -> usize {
    let mut streams = match target {
        Target::Source(source) => return source,
        Target::Input { rank, position } => vec![graph.operators[rank].inputs[position].stream],
        Target::Timer { rank, .. } => graph.operators[rank].inputs.iter().map(|input| input.stream).collect(),
        Target::Sink(sink) => graph.sink_inputs[sink].clone(),
    };
    for node in graph.operators.iter().rev() {
        if node.ports.iter().any(|port| streams.contains(&port.stream)) {
            streams.extend(node.inputs.iter().map(|input| input.stream));
        }
    }
    let sources = graph.plan.sources.iter().enumerate().filter(|(index, _)| streams.contains(&StreamId(*index)));
    sources.min_by_key(|(_, source)| (source.preload, source.time.is_some())).expect("a stream has a source").0
}

fn is_json(graph: &Graph, value: &[u8]) -> bool {
    json::is_json(value, &mut Default::default(), graph.plan.caps.nesting)
}

fn find(graph: &Graph, letter: &DeadLetter) -> Result<Target, String> {
    let plan = &graph.plan;
    let is_table = |name: &String| {
        plan.sources
            .iter()
            .any(|source| source.normalizer.as_ref().is_some_and(|rows| [rows, &source.name].contains(&name)))
    };
    let found = match (&letter.stage, &letter.origin) {
        (Stage::Source(name) | Stage::Operator(name), _) if is_table(name) => return Err(TABLE_CHANGE.into()),
        (Stage::Source(name), _) => plan.sources.iter().position(|source| source.name == *name).map(Target::Source),
        (Stage::Sink(name), _) => plan.sinks.iter().position(|sink| sink.name == *name).map(Target::Sink),
        (Stage::Operator(name), Origin::Timer { timer, .. }) if letter.replay.kind == LetterKind::Timer => {
            let rank = plan.operators.iter().position(|operator| operator.name == *name);
            let timers = rank.map_or(&[][..], |rank| &graph.operators[rank].declared.timers);
            let found = rank.zip(timers.iter().position(|declared| declared.name == *timer));
            let missing = || format!("the job has no timer `{name}.{timer}` now");
            return found.map(|(rank, timer)| Target::Timer { rank, timer: timer as u32 }).ok_or_else(missing);
        }
        (Stage::Operator(name), _) => return find_input(graph, name, letter),
    };
    found.ok_or_else(|| format!("the job has no {} now", letter.stage))
}

fn find_input(graph: &Graph, name: &str, letter: &DeadLetter) -> Result<Target, String> {
    let inputs_where = |is_wanted: &dyn Fn(&Node) -> bool| -> Vec<(usize, usize)> {
        let nodes = graph.operators.iter().enumerate().filter(|(_, node)| is_wanted(node));
        let all = nodes.flat_map(|(rank, node)| (0..node.inputs.len()).map(move |position| (rank, position)));
        all.filter(|&(rank, position)| !graph.operators[rank].is_internal_input(position)).collect()
    };
    let mut inputs = inputs_where(&|node| node.plan.name == name);
    // An edit of a query may have renamed the part that reads the input. Only such a part's letter names an input.
    if inputs.is_empty() && letter.replay.input.is_some() {
        let is_its_query = |query: &String| name == query || name.starts_with(&format!("{query}--"));
        inputs = inputs_where(&|node| node.declared.query.as_ref().is_some_and(is_its_query));
    }
    let wanted = letter.replay.input.as_deref().map(|input| (input, letter.replay.input_repeat));
    let is_named = |&(rank, position): &(usize, usize)| Some(graph.operators[rank].name_input(position)) == wanted;
    if inputs.is_empty() {
        return Err(format!("the job has no operator `{name}` that takes records now"));
    }
    if wanted.is_some() {
        inputs.retain(is_named);
    }
    match inputs[..] {
        [(rank, position)] => Ok(Target::Input { rank, position }),
        _ => {
            Err(format!("it is not clear which input of `{name}` it is for; name one as `replay.input` with `--from`"))
        }
    }
}

/// Applies the checks that a record has passed before it comes to `target`, since a corrected record has skipped them.
fn check_record(graph: &Graph, target: Target, letter: &DeadLetter) -> Result<(), String> {
    let caps = graph.plan.caps;
    let (value, key) = (letter.value(), letter.key());
    let (limit, bytes_max) = match target {
        Target::Source(_) => ("record", caps.record_bytes),
        _ => ("value", caps.value_bytes.max(caps.record_bytes)),
    };
    if value.as_ref().is_some_and(|value| value.len() > bytes_max) {
        return Err(format!("its record is too long; {}", past_cap(limit, bytes_max)));
    }
    let must_be_json = match target {
        Target::Timer { .. } if key.is_none_or(|key| key.len() > caps.key_bytes) => {
            return Err(format!("its key is missing or too long; {}", past_cap("key", caps.key_bytes)));
        }
        Target::Source(_) | Target::Timer { .. } => false,
        Target::Input { rank, position } => {
            let node = &graph.operators[rank];
            let source = graph.plan.sources.get(node.inputs[position].stream.0);
            source.is_some_and(|source| source.is_json)
        }
        Target::Sink(sink) => graph.plan.sinks[sink].is_json,
    };
    match value {
        Some(value) if must_be_json && !is_json(graph, &value) => {
            Err("its record is not JSON; correct it with `--from`".into())
        }
        _ => Ok(()),
    }
}

/// A record that comes straight from a source has its time in a field, which may have been corrected.
fn time_of(graph: &Graph, target: Target, letter: &DeadLetter, now: Timestamp) -> Option<Timestamp> {
    let read = match (target, &letter.origin) {
        (Target::Timer { .. }, Origin::Timer { time, .. }) => Some(*time),
        (Target::Input { rank, position }, _) => {
            let decoder = graph.sources.get(graph.operators[rank].inputs[position].stream.0);
            let decoder = decoder.filter(|decoder| decoder.plan.time.as_ref().is_some_and(|time| time.field.is_some()));
            decoder.zip(letter.value()).and_then(|(decoder, value)| decoder.time_of(&value, now).ok())
        }
        _ => None,
    };
    read.or(letter.replay.time).filter(|time| !time.is_none() && *time < Timestamp::END)
}

/// Whether a record at `target` can come to an operator whose results depend on event time.
fn reaches_event_time(graph: &Graph, target: Target) -> bool {
    let (mut fed, first) = match target {
        Target::Source(source) => (vec![StreamId(source)], None),
        Target::Input { rank, .. } | Target::Timer { rank, .. } => (Vec::new(), Some(rank)),
        Target::Sink(_) => return false,
    };
    // Each operator comes after its inputs.
    graph.operators.iter().enumerate().any(|(rank, node)| {
        let is_reached = first == Some(rank) || node.inputs.iter().any(|input| fed.contains(&input.stream));
        fed.extend(node.ports.iter().map(|port| port.stream).filter(|_| is_reached));
        is_reached && node.uses_event_time()
    })
}
