//! Runs the commands of the tutorial and the how-to guides, and compares their output with what each page shows.
//!
//! An `sh` block is one script, whose output is not checked. A `console` block holds commands that start with `$ `,
//! each followed by its output. In that output `…` matches any text within a line.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use tidemill_e2e::{Job, Process, binary, repository};

/// These commands only read, and may run before the job has caught up, so they are repeated until they match.
const REPEATABLE: [&str; 4] = ["cat ", "tail ", "tidemill status", "tidemill dead-letters list"];
/// Only a failing test waits this long, so it can allow for a very busy machine.
const WAIT_MAX: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(100);

struct Step {
    script: String,
    /// The output that the page shows, or `None` for an `sh` block.
    shown: Option<String>,
}

#[test]
fn the_tutorial_gives_the_output_that_it_shows() {
    follow("docs/tutorial.md");
}

#[test]
fn the_guide_to_replaying_dead_letters_gives_the_output_that_it_shows() {
    follow("docs/guides/dead-letters.md");
}

#[test]
fn the_guide_to_erasing_a_person_gives_the_output_that_it_shows() {
    follow("docs/guides/erasing.md");
}

fn follow(page: &str) {
    let steps = parse_steps(&fs::read_to_string(repository().join(page)).unwrap());
    // The first block changes folder. Each step has a shell of its own, so each repeats that block.
    let (prelude, steps) = steps.split_first().expect("the page has commands");
    assert!(steps.iter().any(|step| step.shown.is_some()), "the page's `console` blocks were not found");

    let checkout = built_checkout();
    let path = format!("{}:{}", checkout.path("target/release").display(), std::env::var("PATH").unwrap());
    let shell = |script: &str| {
        let mut command = checkout.program(Path::new("sh"));
        command.env("PATH", &path).arg("-ec").arg(format!("exec 2>&1\n{}\n{script}", prelude.script));
        command
    };

    let mut background = Vec::new();
    for Step { script, shown } in steps {
        if let Some(script) = script.strip_suffix(" &") {
            // With `exec` the job replaces the shell, so that a failing test kills the job itself.
            background.push(Process::spawn(shell(&format!("exec {script}"))));
            continue;
        }
        let may_repeat = shown.is_some() && REPEATABLE.iter().any(|start| script.starts_with(*start));
        let deadline = Instant::now() + WAIT_MAX;
        while let Err(problem) = run_and_compare(shell(script), shown.as_deref()) {
            let log = checkout.read("target/tutorial/job.log") + &checkout.read("shop/job.log");
            assert!(may_repeat && Instant::now() < deadline, "`{script}` {problem}\nThe job's log:\n{log}");
            std::thread::sleep(PAUSE);
        }
    }
    for process in background {
        process.wait().succeeds();
    }
}

/// A folder with the files that the tutorial expects `make build` to have left.
fn built_checkout() -> Job {
    let checkout = Job::empty();
    for name in ["running-total", "running-total-v2"] {
        checkout.install(name, &format!("target/operators/{name}.wasm"));
    }
    fs::create_dir(checkout.path("target/release")).unwrap();
    std::os::unix::fs::symlink(binary(), checkout.path("target/release/tidemill")).unwrap();
    checkout
}

fn parse_steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        if let Some(script) = block.strip_prefix("sh\n") {
            steps.push(Step { script: script.trim_end().to_owned(), shown: None });
            continue;
        }
        let session = block.strip_prefix("console").expect("each block is `sh` or `console`");
        for command in session.split("\n$ ").skip(1) {
            let (script, shown) = command.split_once('\n').unwrap_or((command, ""));
            steps.push(Step { script: script.to_owned(), shown: Some(shown.to_owned()) });
        }
    }
    steps
}

fn run_and_compare(command: Command, shown: Option<&str>) -> Result<(), String> {
    let outcome = Process::spawn(command).wait();
    if !outcome.status.success() {
        return Err(format!("ended with {}:\n{}", outcome.status, outcome.stdout));
    }
    match shown {
        Some(shown) if !output_matches(shown, &outcome.stdout) => {
            Err(format!("printed:\n{}\nThe page shows:\n{shown}", outcome.stdout))
        }
        _ => Ok(()),
    }
}

fn output_matches(shown: &str, printed: &str) -> bool {
    let shown = comparable_lines(shown);
    let printed = comparable_lines(printed);
    shown.len() == printed.len() && shown.iter().zip(&printed).all(|(pattern, line)| line_matches(pattern, line))
}

/// Leaves out log lines, as the page does, and the padding of columns, which depends on their values.
fn comparable_lines(output: &str) -> Vec<String> {
    output
        .lines()
        .filter(|line| !line.contains(" INFO ") && !line.contains(" WARN "))
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

fn line_matches(pattern: &str, line: &str) -> bool {
    let Some((literal, rest_of_pattern)) = pattern.split_once('…') else {
        return pattern == line;
    };
    let Some(rest) = line.strip_prefix(literal) else {
        return false;
    };
    (0..=rest.len()).filter_map(|skipped| rest.get(skipped..)).any(|tail| line_matches(rest_of_pattern, tail))
}
