//! Recognises rotated files by their names, and orders them by age.

use super::stamp::Stamp;
use crate::format::{is_compressed, uncompressed_name};

/// The names that `other` could be a rotation of. `a.log.1`, `a.log-2024`, `a.1.log`, `a-1.log` and
/// `a-2024-03-01.log` all give `a.log`, and so do the same when compressed.
pub fn live_names(other: &str) -> Vec<String> {
    let plain = uncompressed_name(other);
    let name_at = plain.rfind('/').map_or(0, |slash| slash + 1);
    let numbers = plain[name_at..].match_indices(['.', '-', '_']).map(|(at, _)| name_at + at);
    let numbers = numbers.filter(|&at| at > name_at && plain[at + 1..].starts_with(|c: char| c.is_ascii_digit()));
    let mut names = Vec::new();
    for at in numbers {
        names.push(plain[..at].to_string());
        let extension = plain.rfind('.').filter(|&dot| dot > at).map(|dot| &plain[dot..]);
        let extension = extension.filter(|extension| is_count_or_date(&plain[at + 1..plain.len() - extension.len()]));
        names.extend(extension.map(|extension| format!("{}{extension}", &plain[..at])));
    }
    names
}

/// Whether `text` looks like a rotation's count or date, and not like a port or a process id.
fn is_count_or_date(text: &str) -> bool {
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    let is_date = digits >= 10 || (digits >= 6 && text.starts_with("20"));
    (digits <= 3 || is_date) && text.bytes().all(|byte| byte.is_ascii_digit() || b".-_:TZ".contains(&byte))
}

/// Whether a file that is named like a rotation of `name` may be another program's log. `worker-2.log` beside
/// `worker.log` may be, unless it shows signs of having been renamed.
pub fn may_be_sibling((other, file): (&str, Stamp), name: &str) -> bool {
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let mark = other.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extension)).unwrap_or_default();
    let was_renamed = file.changed > file.modified;
    mark.starts_with(['-', '_']) && mark.len() <= "-999.".len() && !was_renamed
}

/// The names that `other` could be a rotation or a backup of.
pub fn original_names(other: &str) -> Vec<String> {
    let backed_up = [".bak", ".orig", ".old", "~"].iter().filter_map(|ending| other.strip_suffix(ending));
    live_names(other).into_iter().chain(backed_up.map(String::from)).collect()
}

pub fn is_rotation_of(other: &str, name: &str) -> bool {
    live_names(other).iter().any(|live| live == name)
}

/// A rotation's count: the 2 of `a.log.2.gz` or `a.2.log`. A higher count is older.
fn generation(other: &str) -> Option<u8> {
    other.rsplit(['.', '-', '_']).take(3).find_map(|part| part.parse().ok())
}

/// Whether the first rotated file is newer than the second. Each is given as its present name and its stamp.
pub fn is_later((name, file): (&str, Stamp), (earlier_name, earlier): (&str, Stamp)) -> bool {
    // Compressing creates a new file, so its creation time means nothing. It usually keeps the modification time, but
    // not always, so the name is checked too.
    let is_older_by_name = generation(earlier_name).is_some() && generation(name) > generation(earlier_name);
    match is_compressed(name) || is_compressed(earlier_name) || earlier.created == 0 {
        true => file.modified > earlier.modified && !(is_compressed(name) && is_older_by_name),
        false => file.modified >= earlier.modified && file.created > earlier.created,
    }
}

/// Whether a rotated file was started after `time`.
pub fn is_since((name, file): (&str, Stamp), time: i64) -> bool {
    time < if is_compressed(name) || file.created == 0 { file.modified } else { file.created }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_are_known_by_a_number_before_or_after_the_extension() {
        for other in
            ["app.log.1", "app.log-20240301", "app.log.2.gz", "app.1.log", "app-1.log.zst", "app-2024-03-01.3.log"]
        {
            assert!(is_rotation_of(&format!("logs-1/{other}"), "logs-1/app.log"), "{other}");
        }
        for other in ["app.log", "app.log.bak", "app2.log", "app-web.1.log", "app.1.txt", "app-8080.log", "app_2fa.log"]
        {
            assert!(!is_rotation_of(other, "app.log"), "{other}");
        }
    }
}
