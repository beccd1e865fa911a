//! Redacts the values of config variables from an operator's messages, which end up in logs and dead letters.

/// Shorter values are not redacted, since they would match unrelated text.
const VALUE_BYTES_MIN: usize = 4;

/// Each secret value, with the `${NAME}` that replaces it.
#[derive(Clone, Default)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    /// Takes each variable's name and value.
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut replacements = Vec::new();
        for (name, value) in variables.into_iter().filter(|(_, value)| value.len() >= VALUE_BYTES_MIN) {
            // An error message may quote the value with escapes, so redact that form too.
            let quoted = format!("{value:?}");
            replacements.push((quoted[1..quoted.len() - 1].to_string(), format!("${{{name}}}")));
            replacements.push((value, format!("${{{name}}}")));
        }
        // Replace longer values first, since one value may contain another.
        replacements.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        replacements.dedup();
        Self(replacements)
    }

    pub fn hide(&self, text: String) -> String {
        self.0.iter().fold(text, |text, (value, name)| text.replace(value, name))
    }
}
