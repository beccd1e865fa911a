//! Tests bad records, misbehaving guests and misconfigured jobs.

use std::sync::Arc;
use std::time::Duration;

use tidemill_core::Error;
use tidemill_core::limits::PAST_TIMERS_MAX;
use tidemill_core::plan::{Delivery, ErrorPolicy};
use tidemill_core::time::{Clock, Timestamp};
use tidemill_runtime::job::Ending;

use crate::doubles::{Counter, Failure, MemorySource, Native, What, declare};
use crate::rig::{Rig, chain, counter, lines, record, texts, wait_until};

/// Emits each record's time, and then fails the records that `failure` picks.
fn echo(failure: impl Fn(i64) -> Option<Failure> + Send + Sync + 'static) -> Native {
    Native::new(declare(&[], &[]), move |given, cursor| {
        cursor.emit(0, given.time.to_string().as_bytes())?;
        failure(given.time).map_or(Ok(()), Err)
    })
}

/// A job whose records each have their line number as both key and time.
fn numbered(count: i64, module: Native) -> Rig {
    chain(&lines((1..=count).map(|line| record(line, line))), module)
}

fn fails_if(is_bad: bool) -> Option<Failure> {
    is_bad.then(|| Failure::Fail("no good".into()))
}

fn dead_lines(rig: &Rig) -> Vec<i64> {
    rig.dead_letters().iter().map(|letter| letter["origin"]["line"].as_i64().unwrap()).collect()
}

#[track_caller]
fn assert_refused(rig: &Rig, words: &[&str]) {
    let Err(Error::Refused(message)) = rig.run() else { panic!("it was not refused") };
    assert!(words.iter().all(|words| message.contains(words)), "{message}");
}

#[test]
fn an_operator_that_fails_its_first_100_records_stops_the_job_and_commits_none() {
    for (workers, step_items) in [(1, 1024), (3, 7), (8, 1024), (2, 1)] {
        let mut rig = numbered(300, echo(|line| fails_if(line <= 100)));
        rig.workers = workers;
        rig.budget.step_items = step_items;
        assert_refused(&rig, &["operator `op` failed on each of its first 100 records", "p, line 1: no good"]);
        assert_eq!((rig.committed().totals.read, rig.output().len(), rig.dead_letters().len()), (0, 0, 0));
    }
}

#[test]
fn one_success_among_the_first_100_ends_fail_fast_on_every_worker() {
    for workers in [1, 3, 8] {
        let rig = Rig { workers, ..numbered(1000, echo(|line| fails_if(line != 100))) };
        assert_eq!(rig.run().unwrap(), Ending::Finished);
        assert_eq!((rig.output(), rig.dead_letters().len()), (texts([100]), 999));
    }
}

#[test]
fn a_source_that_fails_all_of_a_short_input_stops_the_job_and_commits_none() {
    let rig = chain(&lines([r#"{"k":1,"time":5}"#; 3]), counter());
    assert_refused(&rig, &["source `in` failed on each of its 3 records", "`ts` is missing"]);
    assert_eq!((rig.committed().totals.read, rig.dead_letters().len()), (0, 0));
}

#[test]
fn the_stop_policy_commits_all_before_the_bad_record_and_nothing_after() {
    for workers in [1, 4] {
        let mut rig = Rig { workers, ..numbered(500, echo(|line| fails_if(line == 300 || line == 301))) };
        rig.plan.policy = ErrorPolicy::Stop;
        for _ in 0..2 {
            assert_refused(&rig, &["the policy is to stop", "p, line 300: no good"]);
            assert_eq!((rig.output(), dead_lines(&rig)), (texts(1..300), vec![]));
        }
        rig.plan.policy = ErrorPolicy::DeadLetter;
        rig.run().unwrap();
        assert_eq!((rig.output(), dead_lines(&rig)), (texts((1..300).chain(302..=500)), vec![300, 301]));
    }
}

#[test]
fn a_guest_that_returns_early_loses_only_its_current_item() {
    let rig = numbered(5, echo(|line| (line == 3).then_some(Failure::ReturnEarly)));
    rig.run().unwrap();
    assert_eq!((rig.output(), dead_lines(&rig)), (texts([1, 2, 4, 5]), vec![3]));
    assert!(rig.dead_letters()[0]["error"].as_str().unwrap().contains("returned from `process`"));
}

#[test]
fn a_guest_that_cannot_take_a_batch_loses_only_the_record_to_blame() {
    for failure in [|| Failure::Trap("out of memory".into()), || Failure::ReturnEarly] {
        let module =
            echo(|_| None).on_batch(move |batch| if batch.times.contains(&20) { Err(failure()) } else { Ok(()) });
        let rig = numbered(40, module);
        rig.run().unwrap();
        assert_eq!((rig.output(), dead_lines(&rig)), (texts((1..20).chain(21..=40)), vec![20]));
    }
}

#[test]
fn a_guest_that_never_takes_an_item_is_a_configuration_error_and_not_a_hang() {
    let rig = numbered(500, echo(|_| None).on_batch(|_| Err(Failure::Trap("it cannot start".into()))));
    assert_refused(&rig, &["each of its first 100 records", "it cannot start"]);
}

#[test]
fn a_timer_that_keeps_setting_itself_in_the_past_is_dead_lettered_at_the_limit() {
    let fired = Arc::new(Counter::default());
    let count = fired.clone();
    let module = Native::new(declare(&[], &[("again", Clock::EventTime)]), move |given, cursor| {
        if let What::Timer(_) = given.what {
            count.bump();
        }
        Ok(cursor.timer_set(0, Timestamp(given.time))?)
    });
    let rig = numbered(1, module);
    assert_eq!(rig.run().unwrap(), Ending::Finished);
    assert_eq!((fired.get(), rig.dead_letters().len()), (PAST_TIMERS_MAX.into(), 1));
}

#[test]
fn wild_times_and_bytes_cost_one_record_each_and_make_nothing_late() {
    let times = [
        "1",
        r#""2099-01-01T00:00:00Z""#,
        r#""9999-12-31T23:59:59Z""#,
        "-9223372036854775808",
        "null",
        r#""abc""#,
        "-1",
        "2",
    ];
    let input = lines(times.map(|time| format!(r#"{{"k":1,"ts":{time}}}"#)));
    input.append("p", [&b"{\"k\":\"\xff\",\"ts\":3}"[..]]);
    let mut rig = chain(&input, echo(|_| None));
    rig.plan.sources[0].time.as_mut().unwrap().max_delay = Duration::from_millis(2);
    rig.run().unwrap();
    assert_eq!((rig.output(), dead_lines(&rig)), (texts([1, -1, 2]), vec![2, 3, 4, 5, 6, 9]));
    assert_eq!(rig.committed().totals.late, 0);
}

#[test]
fn an_operator_that_has_only_failed_does_not_hold_back_the_checkpoints_of_other_results_for_ever() {
    for delivery in [Delivery::ExactlyOnce, Delivery::AtLeastOnce] {
        let input = Arc::new(MemorySource::followed());
        input.append("p", [record("a", 1)]);
        let mut rig = chain(&input, echo(|_| fails_if(true)));
        rig.plan.sinks[0].inputs.push("in".into());
        rig.plan.sinks[0].delivery = delivery;
        let running = rig.spawn();
        wait_until("it is read", || running.control.progress().totals.read == 1);
        running.stop();
        assert_eq!((rig.committed().totals.read, dead_lines(&rig)), (1, vec![1]), "{delivery:?}");
    }
}
