//! Every short text of the characters that variables are written with.

use super::expand_variables;

#[test]
fn any_text_can_be_escaped_and_a_variable_that_is_not_set_is_an_error() {
    const PARTS: [&str; 5] = ["", "$", "{", "}", "é"];
    for number in 0..PARTS.len().pow(6) {
        let text: String = (0..6).map(|place| PARTS[number / PARTS.len().pow(place) % PARTS.len()]).collect();
        assert_eq!(expand_variables(&text.replace("${", "$${")).as_ref(), Ok(&text));
        let is_escaped = text.match_indices("${").all(|(at, _)| text[..at].ends_with('$'));
        assert_eq!(expand_variables(&text).is_ok(), is_escaped, "{text}");
    }
}
