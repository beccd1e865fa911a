//! Cuts JSON that is not one record to a line: a file that is one array, or indented objects.

use super::cutter::{Cut, Cutter, Extent, Learnt, Value, unmarked};

/// Tells these from JSON Lines, whose records may be arrays too.
pub fn learn(sample: &[u8], extent: Extent) -> Option<Learnt> {
    let text = unmarked(sample).trim_ascii_start();
    let (line, rest) = memchr::memchr(b'\n', text).map_or((text, None), |end| (&text[..end], Some(&text[end..])));
    let learnt = |cutter, bytes: usize| Some(Learnt { cutter, bytes, lines: count_lines(&sample[..bytes]) });
    let is_all = extent == Extent::Whole;
    let is_array = match (line.trim_ascii_end(), rest) {
        ([], _) | (b"{" | [0xef] | [0xef, 0xbb], None) if !is_all => return None,
        (b"{", Some(rest)) => match rest.trim_ascii_start().first() {
            None if !is_all => return None,
            Some(b'"') => return learnt(Cutter::JsonValues, sample.len() - text.len()),
            _ => false,
        },
        ([b'[', inner @ ..], _) if !matches!(inner.trim_ascii_start().first(), None | Some(b'{' | b']')) => false,
        (line @ [b'[', ..], None) if extent == Extent::Present && value_end(line).is_some() => true,
        ([b'[', ..], None) if !is_all => return None,
        // A line of JSON Lines that was cut short ends just anywhere.
        (line @ [b'[', ..], Some(_)) if value_end(line).is_none() => {
            line.last().is_some_and(|last| b"[{},".contains(last))
        }
        ([b'[', ..], Some(rest)) if !rest.trim_ascii().is_empty() => false,
        ([b'[', ..], _) if extent == Extent::Part => return None,
        ([b'[', ..], _) => true,
        _ => false,
    };
    if is_array { learnt(Cutter::JsonValues, sample.len() - text.len() + 1) } else { learnt(Cutter::JsonLines, 0) }
}

/// Whether a value is sound is left to whoever reads it, so that one bad element costs no other.
pub fn cut(text: &[u8], is_last: bool) -> Option<Cut> {
    let between = text.iter().take_while(|byte| byte.is_ascii_whitespace() || matches!(byte, b',' | b']')).count();
    let (bytes, value) = match between {
        0 => value_end(text).or(is_last.then_some(text.len())).map(|end| (end, Value::Verbatim(0..end)))?,
        _ => (between, Value::Nothing),
    };
    Some(Cut { bytes, lines: count_lines(&text[..bytes]), value })
}

fn value_end(text: &[u8]) -> Option<usize> {
    let (mut depth, mut in_string, mut bytes) = (0_usize, false, text.iter().enumerate());
    let follows_name = |at: usize| text[..at].trim_ascii_end().ends_with(b":");
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if in_string => drop(bytes.next()),
            b'"' => in_string = !in_string,
            // No string spans lines, so a lost quote ends here.
            b'\n' if in_string => in_string = false,
            _ if in_string => {}
            // The object has lost its closing brace, and this is the next.
            b'{' if depth == 1 && text[0] == b'{' && !follows_name(at) => return Some(at),
            b'{' | b'[' => depth += 1,
            b',' | b']' | b'\n' if depth == 0 => return Some(at),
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
