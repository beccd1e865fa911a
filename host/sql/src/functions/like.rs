//! Matches text against SQL's own patterns: LIKE, ILIKE and SIMILAR TO.

use memchr::memmem::Finder;
use regex::Regex;

use super::call::{Bound, Call, Values, quoted};
use super::regexes;
use super::signature::{Signature, TEXT, special};
use crate::value::{Computed, Type, Value};

pub static SIGNATURES: &[Signature] = &[
    special("LIKE", &[TEXT, TEXT, TEXT.optional()], |call| bind(call, like)),
    special("ILIKE", &[TEXT, TEXT, TEXT.optional()], |call| bind(call, |tokens| like_as_regex(tokens, "(?i)"))),
    special("SIMILAR", &[TEXT, TEXT, TEXT.optional()], |call| bind(call, similar)),
];

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Plain(char),
    Escaped(char),
}

enum Matcher {
    Equal(String),
    /// A pattern whose only wildcard is `%`.
    Pieces {
        prefix: String,
        middle: Vec<Finder<'static>>,
        suffix: String,
    },
    Regex(Regex),
}

impl Matcher {
    #[inline]
    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Equal(pattern) => text == pattern,
            Self::Pieces { prefix, middle, suffix } => {
                let inner = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
                let Some(inner) = inner else { return false };
                let mut pieces = middle.iter();
                pieces
                    .try_fold(inner.as_bytes(), |rest, piece| Some(&rest[piece.find(rest)? + piece.needle().len()..]))
                    .is_some()
            }
            Self::Regex(regex) => regex.is_match(text),
        }
    }
}

fn bind(call: Call, compile: fn(&[Token]) -> Computed<Matcher>) -> Bound {
    let escape = match call.constant(2) {
        Some(Value::Text(text)) => Some(escape_character(text)?),
        None if call.arguments.len() > 2 => {
            return call.strict(Type::Boolean, move |values| {
                let tokens = tokenize(values.text(1), Some(escape_character(values.text(2))?))?;
                Ok(Value::Bool(compile(&tokens)?.matches(values.text(0))))
            });
        }
        _ => None,
    };
    let matcher = call.prepare(1, move |pattern: &str| compile(&tokenize(pattern, escape)?))?;
    call.strict(Type::Boolean, move |values| {
        matcher.with(values, |matcher| Ok(Value::Bool(matcher.matches(values.text(0)))))
    })
}

fn escape_character(text: &str) -> Computed<char> {
    text.parse().map_err(|_| format!("ESCAPE takes one character, but got {}", quoted(text)))
}

fn tokenize(pattern: &str, escape: Option<char>) -> Computed<Vec<Token>> {
    let mut tokens = Vec::new();
    let mut characters = pattern.chars();
    while let Some(c) = characters.next() {
        if Some(c) != escape {
            tokens.push(Token::Plain(c));
            continue;
        }
        let Some(escaped) = characters.next() else {
            return Err(format!("the pattern {} ends with its escape character; write it twice", quoted(pattern)));
        };
        tokens.push(Token::Escaped(escaped));
    }
    Ok(tokens)
}

fn like(tokens: &[Token]) -> Computed<Matcher> {
    if tokens.contains(&Token::Plain('_')) {
        return like_as_regex(tokens, "");
    }
    let spell = |piece: &[Token]| piece.iter().map(|(Token::Plain(c) | Token::Escaped(c))| c).collect::<String>();
    let mut pieces = tokens.split(|token| *token == Token::Plain('%')).map(spell);
    let prefix = pieces.next().unwrap_or_default();
    let Some(suffix) = pieces.next_back() else { return Ok(Matcher::Equal(prefix)) };
    let middle = pieces.map(|piece| Finder::new(&piece).into_owned()).collect();
    Ok(Matcher::Pieces { prefix, middle, suffix })
}

fn like_as_regex(tokens: &[Token], flags: &str) -> Computed<Matcher> {
    let mut regex = flags.to_owned();
    tokens.iter().for_each(|token| push_token(&mut regex, *token));
    whole_text(&regex)
}

fn similar(tokens: &[Token]) -> Computed<Matcher> {
    let mut regex = String::new();
    let mut open_brackets = 0;
    let mut is_in_class_name = false;
    for token in tokens {
        match *token {
            Token::Plain('[') => {
                open_brackets += 1;
                regex.push('[');
            }
            Token::Plain(']') if open_brackets > 0 => {
                open_brackets -= 1;
                is_in_class_name = false;
                regex.push(']');
            }
            Token::Plain(':') if regex.ends_with("[[") => {
                is_in_class_name = true;
                regex.push(':');
            }
            // SQL writes `[[:ALPHA:]]`, and the regex library `[[:alpha:]]`.
            Token::Plain(c) if is_in_class_name => regex.push(c.to_ascii_lowercase()),
            Token::Plain(c @ ('^' | '-')) if open_brackets > 0 => regex.push(c),
            Token::Plain(c) if open_brackets > 0 => push_token(&mut regex, Token::Escaped(c)),
            Token::Plain('(') => regex.push_str("(?:"),
            Token::Plain(c @ (')' | '|' | '*' | '+' | '?' | '{' | '}')) => regex.push(c),
            other => push_token(&mut regex, other),
        }
    }
    // An unbalanced pattern such as `a)(b` would pass once it is inside a group.
    regexes::build(&regex).map_err(invalid)?;
    whole_text(&regex)
}

fn push_token(regex: &mut String, token: Token) {
    match token {
        Token::Plain('%') => regex.push_str(".*"),
        Token::Plain('_') => regex.push('.'),
        Token::Plain(c) | Token::Escaped(c) => regex.push_str(&regex::escape(c.encode_utf8(&mut [0; 4]))),
    }
}

fn whole_text(regex: &str) -> Computed<Matcher> {
    regexes::build(&format!("^(?s:{regex})$")).map(Matcher::Regex).map_err(invalid)
}

fn invalid(cause: String) -> String {
    format!("the pattern is not valid: {cause}")
}
