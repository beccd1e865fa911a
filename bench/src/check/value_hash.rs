//! Hashes a JSON value, so that the engines' different spellings of one number or timestamp get the same hash.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// `0` stands for any digit. The space may also be a `T`.
const SECONDS_PATTERN: &[u8] = b"0000-00-00 00:00:00";

/// `json` is valid JSON. Numbers must be written without an exponent to be recognised as equal.
pub fn hash(json: &str, seed: u64) -> serde_json::Result<u64> {
    let Some(text) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return Ok(xxh3_64_with_seed(trim_fraction(json).as_bytes(), seed));
    };
    // Text differs from the number or the null that it spells.
    let seed = !seed;
    if let Some((date, time)) = split_timestamp(text) {
        let date = xxh3_64_with_seed(date.as_bytes(), seed);
        return Ok(xxh3_64_with_seed(trim_fraction(time).as_bytes(), date));
    }
    if text.contains('\\') {
        return Ok(xxh3_64_with_seed(serde_json::from_str::<String>(json)?.as_bytes(), seed));
    }
    Ok(xxh3_64_with_seed(text.as_bytes(), seed))
}

/// Removes the zeros that end a fraction, and the point if nothing is left after it.
fn trim_fraction(number: &str) -> &str {
    match number.split_once('.') {
        Some((_, fraction)) if fraction.bytes().all(|byte| byte.is_ascii_digit()) => {
            number.trim_end_matches('0').trim_end_matches('.')
        }
        _ => number,
    }
}

fn split_timestamp(text: &str) -> Option<(&str, &str)> {
    let start = text.as_bytes().get(..SECONDS_PATTERN.len())?;
    let fits = start.iter().zip(SECONDS_PATTERN).all(|(byte, pattern)| match pattern {
        b'0' => byte.is_ascii_digit(),
        b' ' => matches!(byte, b' ' | b'T'),
        _ => byte == pattern,
    });
    if !fits {
        return None;
    }
    text.strip_suffix('Z').unwrap_or(text).split_once([' ', 'T'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same(left: &str, right: &str) -> bool {
        hash(left, 7).unwrap() == hash(right, 7).unwrap()
    }

    #[test]
    fn spellings_of_one_value_are_equal() {
        assert!(same("90.800", "90.8"));
        assert!(same("100.000", "100"));
        assert!(same(r#""2025-01-01T00:00:10.000Z""#, r#""2025-01-01 00:00:10""#));
        assert!(same(r#""2025-01-01T00:00:10.120Z""#, r#""2025-01-01 00:00:10.12""#));
        assert!(same(r#""a\/b""#, r#""a/b""#));
    }

    #[test]
    fn other_values_are_not() {
        assert!(!same("100", "10"));
        assert!(!same("1.5e10", "1.5e1"));
        assert!(!same("1", r#""1""#));
        assert!(!same("null", r#""null""#));
        assert!(!same(r#""1.0""#, r#""1""#));
        assert!(!same(r#""2025-01-01T00:00:10.001Z""#, r#""2025-01-01 00:00:10""#));
        assert!(!same(r#""2025-01-02 00:00:10""#, r#""2025-01-01 00:00:10""#));
    }
}
