//! Builds pipeline files, so that a test states only how its pipeline differs from the default.

use std::fmt;

/// A job named `test`, as tables of `key = value` lines.
#[derive(Clone)]
pub struct Pipeline(Vec<(String, Vec<String>)>);

impl Pipeline {
    /// The source `in` reads `in.jsonl`, timed by `ts`. The operator `op` runs `module`, keyed by `k`.
    /// The sink `out` writes `out.jsonl`. Dead letters go to `dead.jsonl`, and checkpoints are frequent.
    pub fn of(module: &str) -> Self {
        Self(Vec::new())
            .source("path = \"in.jsonl\"\ntime = { field = \"ts\", unit = \"ms\" }")
            .operator(&format!("module = \"{module}.wasm\"\ninputs = [\"in\"]\nkey = \"k\""))
            .sink("inputs = [\"op\"]\npath = \"out.jsonl\"")
            .table("checkpoints", "interval = \"50ms\"")
            .table("errors", "path = \"dead.jsonl\"")
    }

    /// Like `of`, but with no operator: `out` takes the records of `in` unchanged.
    pub fn direct() -> Self {
        let mut pipeline = Self::of("").sink("inputs = [\"in\"]");
        pipeline.0.retain(|(table, _)| table != "operators.op");
        pipeline
    }

    /// Like `of`, but `op` is a query, and there is no source yet.
    pub fn query(sql: &str) -> Self {
        let mut pipeline = Self::of("");
        pipeline.0.retain(|(table, _)| table != "operators.op" && table != "sources.in");
        pipeline.operator(&format!("sql = {}", serde_json::Value::from(sql)))
    }

    /// Sets each `key = value` line in the table `name`, replacing any earlier value. Creates the table if needed.
    pub fn table(mut self, name: &str, lines: &str) -> Self {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            self = self.without(name, key_of(line));
            match self.0.iter_mut().find(|(table, _)| table == name) {
                Some((_, lines)) => lines.push(line.into()),
                None => self.0.push((name.into(), vec![line.into()])),
            }
        }
        self
    }

    pub fn without(mut self, name: &str, key: &str) -> Self {
        for (_, lines) in self.0.iter_mut().filter(|(table, _)| table == name) {
            lines.retain(|line| key_of(line) != key);
        }
        self
    }

    pub fn source(self, lines: &str) -> Self {
        self.table("sources.in", lines)
    }

    pub fn operator(self, lines: &str) -> Self {
        self.table("operators.op", lines)
    }

    pub fn sink(self, lines: &str) -> Self {
        self.table("sinks.out", lines)
    }

    /// Sends a named output of `op` to `<name>.jsonl`.
    pub fn keeping(self, name: &str) -> Self {
        self.table(&format!("sinks.{name}"), &format!("inputs = [\"op.{name}\"]\npath = \"{name}.jsonl\""))
    }
}

fn key_of(line: &str) -> &str {
    line.split_once('=').map_or(line, |(key, _)| key.trim())
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "name = \"test\"")?;
        self.0.iter().try_for_each(|(name, lines)| writeln!(f, "\n[{name}]\n{}", lines.join("\n")))
    }
}
