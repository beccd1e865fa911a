//! Classifies CSV cells, and rewrites numbers that have a decimal comma or thousands separators.

/// A rough type for a cell, which is enough to tell a row of data from a title or a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellType {
    Empty,
    Number,
    /// Starts with a digit but is not a plain number: a date, a time or a number with a comma, for example.
    Digits,
    Text,
}

impl CellType {
    pub fn of(cell: &str) -> Self {
        match cell.trim() {
            "" => Self::Empty,
            cell if cell.parse().is_ok_and(f64::is_finite) => Self::Number,
            cell if cell.starts_with(|c: char| c.is_ascii_digit())
                && cell.chars().all(|c| !c.is_alphabetic() || "TZ".contains(c)) =>
            {
                Self::Digits
            }
            _ => Self::Text,
        }
    }

    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Number | Self::Digits)
    }
}

/// Rewrites a number with this decimal mark, and any thousands separators, in JSON's notation. Returns `None` if the
/// cell is not such a number.
pub fn plain_number(cell: &str, decimal: char) -> Option<String> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (sign, digits) = cell.split_at(usize::from(cell.starts_with(['-', '+'])));
    let (whole, fraction) = digits.split_once(decimal).map_or((digits, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<_> = whole.split(['.', ',', '\'', ' ', '\u{a0}', '\u{202f}']).collect();
    let is_grouped =
        groups[0].len() <= 3 && !groups[0].starts_with('0') && groups[1..].iter().all(|group| group.len() == 3);
    let is_address = fraction.is_none() && whole.parse::<std::net::Ipv4Addr>().is_ok();
    let is_number = groups.iter().copied().chain(fraction).all(is_digits) && (groups.len() == 1 || is_grouped);
    (is_number && !is_address)
        .then(|| format!("{sign}{}{}", groups.concat(), fraction.map_or(String::new(), |rest| format!(".{rest}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_a_number_with_that_mark_is_rewritten() {
        for (cell, decimal, expected) in [
            ("12,50", ',', Some("12.50")),
            ("1.250", ',', Some("1250")),
            ("-1.250.000,5", ',', Some("-1250000.5")),
            ("1\u{a0}250,00", ',', Some("1250.00")),
            ("1,250.50", '.', Some("1250.50")),
            ("01234", ',', Some("01234")),
            ("1.5", ',', None),
            ("0.250", ',', None),
            ("01.03.2024", ',', None),
            ("192.168.100.200", ',', None),
            ("1,2,3", ',', None),
            ("", ',', None),
        ] {
            assert_eq!(plain_number(cell, decimal).as_deref(), expected, "{cell}");
        }
    }
}
