//! Helpers for the text in messages.

/// The longest stretch of a user's input that an error message repeats.
const QUOTE_LIMIT: usize = 80;
/// The longest list of names in a message.
const LIST_LIMIT: usize = 600;
/// The search for a suggestion ends after this many pairs of letters, since a user's own document can define any
/// number of names. It is enough for a thousand names of usual length.
const MOST_COMPARISONS: usize = 200_000;
/// How alike a name must be to what was given, from 0 to 1, to be suggested.
const LEAST_SIMILARITY: f64 = 0.6;

/// Cuts `text` to at most `limit` bytes on a character boundary, and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)])
    }
}

pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(&shorten(text, QUOTE_LIMIT)))
}

/// Spells out control characters, so that text cannot steer a terminal or forge a line.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Makes text from a cluster fit for storage: PostgreSQL refuses NUL.
pub fn clean(text: &str) -> String {
    shorten(text.trim(), 4096).replace('\0', "\u{fffd}")
}

/// Says that `given` is not one of `known`, and suggests the closest or lists them all.
pub fn unknown(what: &str, given: &str, known: &[impl AsRef<str>]) -> String {
    let lower = shorten(given, QUOTE_LIMIT).to_lowercase();
    let mut comparisons = 0;
    let closest = known
        .iter()
        .take_while(|name| {
            comparisons += 1 + lower.len() * name.as_ref().len().min(2 * QUOTE_LIMIT);
            comparisons <= MOST_COMPARISONS
        })
        .map(|name| (similarity(&lower, name.as_ref()), name.as_ref()))
        .filter(|(similarity, _)| *similarity >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = match closest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None => format!("choose from {}", list(known.iter().map(AsRef::as_ref))),
    };
    format!("unknown {what} {}; {hint}", quoted(given))
}

/// Comparing costs the product of the two lengths, so a name that its length alone rules out is not compared.
fn similarity(lower: &str, name: &str) -> f64 {
    let given_length = lower.chars().count();
    let name_length = name.chars().take(2 * given_length + 1).count();
    if name_length > 2 * given_length || given_length > 2 * name_length {
        return 0.0;
    }
    strsim::normalized_damerau_levenshtein(lower, &name.to_lowercase())
}

/// Joins names with commas, and stops before the list gets unreadable.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut joined = String::new();
    for (index, name) in names.into_iter().enumerate() {
        if joined.len() > LIST_LIMIT {
            break;
        }
        if index > 0 {
            joined.push_str(", ");
        }
        joined.push_str(&name[..name.floor_char_boundary(2 * LIST_LIMIT)]);
    }
    shorten(&joined, LIST_LIMIT)
}

/// JSON is YAML too, and serves for a value that the writer refuses.
pub fn yaml(value: &serde_json::Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}

/// The page to go to after a login, unless it could be on another site.
pub fn local_path(next: Option<&String>) -> &str {
    let is_local = |path: &&str| {
        path.starts_with('/')
            && !path.starts_with("//")
            && path.chars().all(|c| c.is_ascii_graphic() && c != '\\')
    };
    next.map(String::as_str).filter(is_local).unwrap_or("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_gets_a_suggestion_and_anything_else_the_list() {
        assert_eq!(
            unknown("field", "imgae", &["image", "env"]),
            "unknown field `imgae`; did you mean `image`?"
        );
        assert_eq!(
            unknown("field", "zzz", &["image", "env"]),
            "unknown field `zzz`; choose from image, env"
        );
    }

    #[test]
    fn a_suggestion_is_sought_among_a_thousand_names_but_not_a_hundred_thousand() {
        for (others, hint) in [
            (1000, "did you mean `training`?"),
            (100_000, "choose from other, "),
        ] {
            let mut known = vec!["other"; others];
            known.push("training");
            assert!(
                unknown("queue", "trianing", &known).contains(hint),
                "among {others}"
            );
        }
    }

    #[test]
    fn a_list_of_any_length_is_cut_at_the_same_place() {
        let names = vec!["name"; 10_000];
        assert_eq!(
            list(names.iter().copied()),
            shorten(&names.join(", "), LIST_LIMIT)
        );
        let long = "é".repeat(10_000);
        assert_eq!(list([long.as_str()]), shorten(&long, LIST_LIMIT));
    }

    #[test]
    fn cleaning_removes_nul_and_cuts_between_characters() {
        assert_eq!(clean("a\0b\n"), "a\u{fffd}b");
        assert_eq!(shorten("日本語", 4), "日…");
    }
}
