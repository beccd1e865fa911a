//! An operator's config as checkpoints keep it, which never holds the value of a variable.
//!
//! A config with no `${VAR}` is kept as its JSON object. Any other is *sealed*: it is kept as a JSON
//! array of the config as written and a digest of what that expanded to, so that a change still shows.

use std::num::NonZeroU32;

use ring::pbkdf2;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

/// Makes guessing a weak secret from its digest slow. It is part of the stored format.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("it is not zero");

/// Both are JSON objects.
pub fn stored(written: &str, expanded: &str) -> String {
    if written == expanded {
        return expanded.into();
    }
    let mut digest = [0; 16];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, written.as_bytes(), expanded.as_bytes(), &mut digest);
    format!("[{written},\"{}\"]", hex::encode(digest))
}

/// The config as it was written, if it is sealed.
pub fn written(stored: &str) -> Option<&str> {
    serde_json::from_str::<(&RawValue, &str)>(stored).ok().map(|(written, _)| written.get())
}

/// Whether a module gets the same from both. Format 1 kept every config expanded.
pub fn is_same(old: &str, new: &str) -> bool {
    old == new || (written(old).is_none() && written(new).is_some_and(|written| stored(written, old) == new))
}

/// What checkpoints know an operator's code by.
pub fn digest(code: &[u8]) -> String {
    format!("{:x}", Sha256::digest(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_config_hides_its_values_but_shows_when_they_change() {
        let (template, first, second) = (r#"{"a":"${A}"}"#, r#"{"a":"hunter2"}"#, r#"{"a":"hunter3"}"#);
        let sealed = stored(template, first);
        assert!(!sealed.contains("hunter2"));
        assert_eq!(written(&sealed), Some(template));
        assert!(is_same(first, &sealed));
        assert!(!is_same(second, &sealed));
        assert!(!is_same(&stored(template, second), &sealed));
        assert_eq!(stored(first, first), first);
    }
}
