//! Parses JSON paths such as `lax $.items[0].sku`, and finds what they select.

use super::call::quoted;
use crate::value::Computed;
use crate::value::json::{elements, members};

/// Caps the work for one row, since each step scans what the one before it selected.
const STEPS_MAX: usize = 128;

pub struct Path {
    steps: Vec<Step>,
}

#[derive(PartialEq)]
enum Step {
    Member(String),
    /// Counts from 0, or from the end if negative.
    Element(i64),
    Wildcard,
}

impl Path {
    pub fn parse(text: &str) -> Computed<Self> {
        let invalid = |cause: &str| {
            format!("the JSON path {} {cause}; write one like '$.items[0].name' or '$.items[*]'", quoted(text))
        };
        let (mode, mut rest) = text.trim().split_once('$').ok_or_else(|| invalid("does not start with $"))?;
        // The modes differ in whether a missing value counts as empty or as an error. Both give the same result.
        if !["", "lax", "strict"].iter().any(|known| mode.trim().eq_ignore_ascii_case(known)) {
            return Err(invalid("does not start with $, lax $ or strict $"));
        }
        let mut steps = Vec::new();
        while !rest.is_empty() {
            if steps.len() == STEPS_MAX {
                return Err(invalid(&format!("has more than {STEPS_MAX} steps")));
            }
            let (step, after) =
                parse_step(rest).ok_or_else(|| invalid(&format!("is not supported at {}", quoted(rest))))?;
            steps.push(step);
            rest = after;
        }
        Ok(Self { steps })
    }

    /// Whether the path can select more than one value.
    pub fn has_wildcard(&self) -> bool {
        self.steps.contains(&Step::Wildcard)
    }

    /// The JSON of each value that the path selects in a valid document.
    pub fn select<'a>(&self, document: &'a str) -> Vec<&'a str> {
        let mut selected = vec![document];
        for step in &self.steps {
            for json in std::mem::take(&mut selected) {
                step.select(json, &mut selected);
            }
        }
        selected
    }
}

impl Step {
    fn select<'a>(&self, json: &'a str, selected: &mut Vec<&'a str>) {
        match self {
            Self::Member(wanted) => {
                let members = members(json).unwrap_or_default();
                selected.extend(members.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| *value));
            }
            Self::Element(index) => {
                let elements = elements(json).unwrap_or_default();
                let at = if *index < 0 { elements.len() as i64 + index } else { *index };
                selected.extend(usize::try_from(at).ok().and_then(|at| elements.get(at)));
            }
            Self::Wildcard => match elements(json) {
                Some(elements) => selected.extend(elements),
                None => selected.extend(members(json).into_iter().flatten().map(|(_, value)| value)),
            },
        }
    }
}

/// Returns the first step, and the text after it.
fn parse_step(text: &str) -> Option<(Step, &str)> {
    if let Some(inside) = text.strip_prefix('[').or_else(|| text.strip_prefix(".[")) {
        let inside = inside.trim_start();
        let (step, rest) = parse_quoted(inside).or_else(|| parse_index(inside))?;
        return Some((step, rest.trim_start().strip_prefix(']')?));
    }
    let text = text.strip_prefix('.')?;
    if text.starts_with(['"', '\'']) {
        return parse_quoted(text);
    }
    let (name, rest) = text.split_at(text.find(['.', '[', '(', ' ']).unwrap_or(text.len()));
    match name {
        "" => None,
        "*" => Some((Step::Wildcard, rest)),
        _ => Some((Step::Member(name.to_owned()), rest)),
    }
}

fn parse_index(text: &str) -> Option<(Step, &str)> {
    let (index, rest) = text.split_at(text.find(']')?);
    match index.trim() {
        "*" => Some((Step::Wildcard, rest)),
        index => Some((Step::Element(index.parse().ok()?), rest)),
    }
}

fn parse_quoted(text: &str) -> Option<(Step, &str)> {
    let mut characters = text.chars();
    let quote = characters.next().filter(|c| matches!(c, '"' | '\''))?;
    let mut name = String::new();
    loop {
        match characters.next()? {
            '\\' => name.push(characters.next()?),
            c if c == quote => return Some((Step::Member(name), characters.as_str())),
            c => name.push(c),
        }
    }
}
