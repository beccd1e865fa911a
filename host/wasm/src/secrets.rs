//! Keeps the values of a config's variables out of what an operator says, which ends up in logs and dead letters.

/// A shorter value would be found in words that have nothing to do with it.
const VALUE_BYTES_MIN: usize = 4;

/// Each value, with what stands for it.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Takes each variable's name and value.
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut spellings = Vec::new();
        for (name, value) in variables.into_iter().filter(|(_, value)| value.len() >= VALUE_BYTES_MIN) {
            // An error may well quote it, with escapes.
            let quoted = format!("{value:?}");
            spellings.push((quoted[1..quoted.len() - 1].to_string(), format!("${{{name}}}")));
            spellings.push((value, format!("${{{name}}}")));
        }
        // One value may be a part of another.
        spellings.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        spellings.dedup();
        Self(spellings)
    }

    pub fn hide(&self, text: String) -> String {
        self.0.iter().fold(text, |text, (value, name)| text.replace(value, name))
    }
}
