//! Frames JSON that is not one record to a line: an array, indented objects, or concatenated objects.

use super::framer::{Detected, Extent, Frame, Framer, Value, strip_bom};

/// Tells an array or indented objects from JSON Lines. A leading `[` is not enough, since a line of JSON Lines may be
/// an array too.
pub fn detect(sample: &[u8], extent: Extent) -> Option<Detected> {
    let text = strip_bom(sample).trim_ascii_start();
    let (line, rest) = memchr::memchr(b'\n', text).map_or((text, None), |end| (&text[..end], Some(&text[end..])));
    let detected = |framer, bytes: usize| Some(Detected { framer, bytes, lines: count_lines(&sample[..bytes]) });
    let is_all = extent == Extent::Whole;
    let is_array = match (line.trim_ascii_end(), rest) {
        ([], _) | (b"{" | [0xef] | [0xef, 0xbb], None) if !is_all => return None,
        (b"{", Some(rest)) => match rest.trim_ascii_start().first() {
            None if !is_all => return None,
            Some(b'"') => return detected(Framer::JsonValues(Values::new(false)), sample.len() - text.len()),
            _ => false,
        },
        ([b'[', inner @ ..], _) if !matches!(inner.trim_ascii_start().first(), None | Some(b'{' | b']')) => false,
        ([b'[', inner @ ..], None) if extent == Extent::Present && !inner.trim_ascii().is_empty() => true,
        ([b'[', ..], None) if !is_all => return None,
        // The first line leaves its array open. A multiline array breaks lines after punctuation, while a truncated
        // line of JSON Lines can end anywhere.
        (line @ [b'[', ..], Some(_)) if value_end(line).is_none() => {
            line.last().is_some_and(|last| b"[{},".contains(last))
        }
        ([b'[', ..], Some(rest)) if !rest.trim_ascii().is_empty() => false,
        ([b'[', ..], _) if extent == Extent::Part => return None,
        ([b'[', ..], _) => true,
        _ => false,
    };
    match is_array {
        true => detected(Framer::JsonValues(Values::new(true)), sample.len() - text.len() + 1),
        false => detected(Framer::JsonLines { splits: true }, 0),
    }
}

pub struct Values {
    /// Whether the records are the elements of arrays.
    are_elements: bool,
    /// Whether the framer is inside such an array now.
    is_open: bool,
    /// The dotted path of the array within each top-level object.
    path: Option<String>,
}

impl Values {
    /// With `is_array`, the opening bracket has already been consumed.
    fn new(is_array: bool) -> Self {
        Self { are_elements: is_array, is_open: is_array, path: None }
    }

    pub fn within(path: &str) -> Self {
        Self { are_elements: true, is_open: false, path: Some(path.into()) }
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn resume(&mut self) {
        self.is_open = self.are_elements;
    }

    /// Finds the end of the next value without validating it, so that a bad element becomes one dead letter and does
    /// not affect the others.
    pub fn frame(&mut self, text: &[u8], is_last: bool) -> Option<Frame> {
        let frame = |bytes, value| Some(Frame { bytes, lines: count_lines(&text[..bytes]), value });
        let between = text.len() - strip_bom(text).len();
        let between =
            between + text[between..].iter().take_while(|byte| byte.is_ascii_whitespace() || **byte == b',').count();
        let bytes = match (text[0], &self.path) {
            _ if between > 0 => between,
            (b']', _) => {
                self.is_open = false;
                1
            }
            (b'[', None) if self.are_elements && !self.is_open => {
                self.is_open = true;
                1
            }
            // Skip the rest of the object that held the last array.
            (b'}', Some(_)) if !self.is_open => 1,
            (b'"', Some(_)) if !self.is_open => member(text)?.and_then(|(_, at)| Some(at + value_end(&text[at..])?))?,
            (_, Some(path)) if !self.is_open => match array_start(text, path) {
                Some(Some(start)) => {
                    self.is_open = true;
                    start
                }
                None if !is_last => return None,
                _ => {
                    let why = format!(
                        "the value here is cut short, or has no array at `{path}`; fix it, or correct the source's `records`"
                    );
                    return frame(0, Value::Stop(why));
                }
            },
            _ => {
                // An unfinished array element is not a record. It means that the file is cut short.
                let end = value_end(text).or((is_last && !self.is_open).then_some(text.len()))?;
                self.resume();
                return frame(end, Value::Verbatim(0..end));
            }
        };
        frame(bytes, Value::Nothing)
    }
}

/// Parses the member name at the start of `text`, and finds where its value begins. Returns `None` if more text is
/// needed, and `Some(None)` if this is not a member.
fn member(text: &[u8]) -> Option<Option<(String, usize)>> {
    let mut names = serde_json::Deserializer::from_slice(text).into_iter::<String>();
    let name = match names.next()? {
        Err(error) => return (!error.is_eof()).then_some(None),
        Ok(name) => name,
    };
    let [b':', rest @ ..] = text[names.byte_offset()..].trim_ascii_start() else {
        return (!text[names.byte_offset()..].trim_ascii().is_empty()).then_some(None);
    };
    let value = Some(rest.trim_ascii_start()).filter(|value| !value.is_empty())?;
    Some(Some((name, text.len() - value.len())))
}

/// The offset just past the `[` of the array at `path`, in the object at the start of `text`. Returns `None` if more
/// text is needed, and `Some(None)` if there is no such array.
fn array_start(text: &[u8], path: &str) -> Option<Option<usize>> {
    if text[0] != b'{' {
        return Some(None);
    }
    let mut at = 1;
    loop {
        at += text[at..].iter().take_while(|byte| byte.is_ascii_whitespace() || **byte == b',').count();
        let Some((name, value_at)) = member(&text[at..])? else { return Some(None) };
        at += value_at;
        if name == path && text[at] == b'[' {
            return Some(Some(at + 1));
        }
        if let Some(rest) = path.strip_prefix(&name).and_then(|rest| rest.strip_prefix('.'))
            && let Some(start) = array_start(&text[at..], rest)?
        {
            return Some(Some(at + start));
        }
        at += value_end(&text[at..])?.max(1);
    }
}

/// Frames the object at the start of a line, if another object follows it directly, as in `{…}{…}`.
pub fn frame_joined(text: &[u8]) -> Option<Frame> {
    let mut braces = memchr::memchr2_iter(b'\n', b'{', text).take_while(|&at| text[at] == b'{');
    let joint = braces.find(|&at| text[..at].ends_with(b"}"))?;
    let start = text.len() - strip_bom(text).trim_ascii_start().len();
    // The `}{` that was found may be inside a string, so find the object's real end.
    let end = start + value_end(&text[start..])?;

    let is_sound = || serde_json::from_slice::<serde::de::IgnoredAny>(&text[start..end]).is_ok();
    (start < joint
        && text[..end].ends_with(b"}")
        && text.get(end) == Some(&b'{')
        && !text[..end].contains(&b'\n')
        && is_sound())
    .then_some(Frame { bytes: end, lines: 0, value: Value::Verbatim(start..end) })
}

fn value_end(text: &[u8]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = text.iter().enumerate();
    let follows_name = |at: usize| text[..at].trim_ascii_end().ends_with(b":");
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if in_string => drop(bytes.next()),
            b'"' => in_string = !in_string,
            // A JSON string cannot span lines, so a string that lacks its closing quote ends here.
            b'\n' if in_string => in_string = false,
            _ if in_string => {}
            // The object lacks its closing brace, and this brace starts the next object.
            b'{' if depth == 1 && text[0] == b'{' && !follows_name(at) => return Some(at),
            b'{' | b'[' => depth += 1,
            b',' | b']' | b'\n' if depth == 0 => return Some(at),
            b'}' if depth == 0 && at > 0 => return Some(at),
            b'}' | b']' if depth <= 1 => return Some(at + 1),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}
