//! Reads the formulas in `aggregates`, and tells a field's name from an expression, which has no answer here.

use tidemill_sdk::prelude::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

pub struct Formula {
    pub function: Function,
    /// None for a count of records.
    pub path: Option<String>,
    /// The fields that the path would name if it were an expression, as `a-b` may be.
    pub operands: Vec<String>,
}

pub const NO_EXPRESSIONS: &str =
    "a formula takes one field and does no arithmetic, so compute the value in an operator before this one";

impl Formula {
    pub fn parse(formula: &str) -> Result<Self> {
        let call = formula.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (function, argument) = call.unwrap_or((formula, ""));
        let argument = Some(argument.trim()).filter(|argument| !["", "*"].contains(argument));
        let function = match (function.trim().to_lowercase().as_str(), argument) {
            ("count", _) => Function::Count,
            ("sum", Some(_)) => Function::Sum,
            ("min", Some(_)) => Function::Min,
            ("max", Some(_)) => Function::Max,
            ("avg", Some(_)) => Function::Avg,
            _ => bail!(
                "{formula:?} is not a formula; write \"count\", or count, sum, min, max or avg \
                 of a field, as in \"sum(order.total)\""
            ),
        };
        let Some(argument) = argument else {
            return Ok(Self { function, path: None, operands: Vec::new() });
        };
        if let Some(name) = unquote(argument) {
            return Ok(Self { function, path: Some(name.to_owned()), operands: Vec::new() });
        }
        if let Some(way_out) = objection(function, argument) {
            bail!("{formula:?} cannot be computed: {way_out}. {}", quoting_advice(argument));
        }
        Ok(Self { function, path: Some(argument.to_owned()), operands: operands(argument) })
    }
}

pub fn quoting_advice(name: &str) -> String {
    format!("If that is the name of one field, put it in backticks: `{name}`")
}

fn unquote(argument: &str) -> Option<&str> {
    let inside = |quote| argument.strip_prefix(quote)?.strip_suffix(quote).filter(|name| !name.contains(quote));
    inside('`').or_else(|| inside('"'))
}

/// The cause and the way out, for an argument that is SQL far more often than it is a field's name.
fn objection(function: Function, argument: &str) -> Option<&'static str> {
    let lower = argument.to_lowercase();
    let starts_with = |word| lower.strip_prefix(word).is_some_and(|rest: &str| rest.starts_with([' ', '\t', '(']));
    let is_product = argument.split_once('*').is_some_and(|(a, b)| [a, b].iter().all(|side| has_word(side)));
    if starts_with("distinct") {
        Some(
            "there is no `distinct`. To count values over all records, key a first `window` by that field and count \
             its rows in a second with `key = []`; for each key, keep a set in an operator of your own",
        )
    } else if function == Function::Count && argument == "1" {
        Some("to count records, write \"count\"")
    } else if is_product || starts_with("case when") || spans_several_calls(argument) {
        Some(NO_EXPRESSIONS)
    } else {
        None
    }
}

fn has_word(text: &str) -> bool {
    text.contains(char::is_alphanumeric)
}

/// As what lies between the outer brackets of `sum(a) / sum(b)` does.
fn spans_several_calls(argument: &str) -> bool {
    let closes_first = argument.find(['(', ')']).is_some_and(|at| argument[at..].starts_with(')'));
    closes_first && argument.matches('(').count() == argument.matches(')').count()
}

/// Empty unless the argument has the look of an expression.
fn operands(argument: &str) -> Vec<String> {
    let mut operands = Vec::new();
    let outside_text = argument.split('\'').step_by(2);
    for piece in outside_text.flat_map(|part| part.split_inclusive(|c| "+-*/%(),<>=!|".contains(c))) {
        let name = piece.trim_end_matches(|c| "+-*/%(),<>=!|".contains(c));
        let is_function = piece.ends_with('(') && !name.ends_with(' ');
        let is_number = name.trim().parse::<Number>().is_ok();
        // A numbered name such as `address-2` often stands beside a plain `address`.
        if is_number && argument.contains(&format!("-{}", name.trim())) {
            return Vec::new();
        }
        if !is_function && !is_number && has_word(name) {
            operands.push(name.trim().to_owned());
        }
    }
    operands.retain(|operand| operand != argument);
    operands
}
