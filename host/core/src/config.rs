//! Converts an operator's config to its stored form in a checkpoint, which never holds the value of a variable.
//!
//! A config with no `${VAR}` is stored as its JSON object. Any other config is *sealed*: it is stored as a JSON array
//! of the config as written and a digest of the expanded config. The digest reveals when a variable's value changes.

use std::num::NonZeroU32;

use ring::pbkdf2;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

/// PBKDF2 rounds, which make it slow to guess a weak secret from its digest. Part of the stored format.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");

/// Returns the stored form of a config. `written` and `expanded` are JSON objects, before and after variable expansion.
pub fn stored(written: &str, expanded: &str) -> String {
    if written == expanded {
        return expanded.into();
    }
    let mut digest = [0; 16];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, written.as_bytes(), expanded.as_bytes(), &mut digest);
    format!("[{written},\"{}\"]", hex::encode(digest))
}

/// Returns the config as written, or `None` if `stored` is not sealed.
pub fn written(stored: &str) -> Option<&str> {
    serde_json::from_str::<(&RawValue, &str)>(stored).ok().map(|(written, _)| written.get())
}

/// Whether two stored configs expand to the same config. `old` may be from format 1, which stored every config
/// expanded.
pub fn is_same(old: &str, new: &str) -> bool {
    old == new || (written(old).is_none() && written(new).is_some_and(|written| stored(written, old) == new))
}

/// The digest that identifies an operator's code in checkpoints.
pub fn digest(code: &[u8]) -> String {
    format!("{:x}", Sha256::digest(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_config_hides_its_values_but_shows_when_they_change() {
        let template = r#"{"a":"${A}"}"#;
        let first = r#"{"a":"hunter2"}"#;
        let second = r#"{"a":"hunter3"}"#;
        let sealed = stored(template, first);
        assert!(!sealed.contains("hunter2"));
        assert_eq!(written(&sealed), Some(template));
        assert!(is_same(first, &sealed));
        assert!(!is_same(second, &sealed));
        assert!(!is_same(&stored(template, second), &sealed));
        assert_eq!(stored(first, first), first);
    }
}
