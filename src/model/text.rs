//! Helpers for the text in messages.

/// The longest stretch of a user's input that an error message repeats.
const QUOTE_LIMIT: usize = 80;

/// Cuts `text` to at most `limit` bytes on a character boundary, and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(limit)]) }
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(&shorten(text, QUOTE_LIMIT)))
}

/// Spells out control characters, so that text cannot steer a terminal or forge a line.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Makes text from a cluster fit for storage: PostgreSQL refuses NUL.
pub fn clean(text: &str) -> String {
    shorten(text.trim(), 4096).replace('\0', "\u{fffd}")
}

/// Says that `given` is not one of `known`, and suggests the closest or lists them all.
pub fn unknown(what: &str, given: &str, known: &[impl AsRef<str>]) -> String {
    let lower = shorten(given, QUOTE_LIMIT).to_lowercase();
    let closest = known
        .iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&lower, &name.as_ref().to_lowercase()), name.as_ref()))
        .filter(|(similarity, _)| *similarity >= 0.6)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = match closest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("choose from {}", list(known.iter().map(AsRef::as_ref))),
    };
    format!("unknown {what} {}; {hint}", quoted(given))
}

/// Joins names with commas, and stops before the list gets unreadable.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    shorten(&names.into_iter().collect::<Vec<_>>().join(", "), 600)
}

/// JSON is YAML too, and serves for a value that the writer refuses.
pub fn yaml(value: &serde_json::Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}

/// The page to go to after a login, unless it could be on another site.
pub fn local_path(next: Option<&String>) -> &str {
    let is_local = |path: &&str| {
        path.starts_with('/') && !path.starts_with("//") && path.chars().all(|c| c.is_ascii_graphic() && c != '\\')
    };
    next.map(String::as_str).filter(is_local).unwrap_or("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_gets_a_suggestion_and_anything_else_the_list() {
        assert_eq!(unknown("field", "imgae", &["image", "env"]), "unknown field `imgae`; did you mean `image`?");
        assert_eq!(unknown("field", "zzz", &["image", "env"]), "unknown field `zzz`; choose from image, env");
    }

    #[test]
    fn cleaning_removes_nul_and_cuts_between_characters() {
        assert_eq!(clean("a\0b\n"), "a\u{fffd}b");
        assert_eq!(shorten("日本語", 4), "日…");
    }
}
