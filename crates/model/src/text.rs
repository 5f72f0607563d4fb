//! Functions that shorten, quote and clean the text in messages.

/// How many bytes of a user's input an error message repeats.
const QUOTE_LIMIT: usize = 80;
/// The longest list of names in a message.
const LIST_LIMIT: usize = 600;
/// Of more names than this, an error offers only the first few.
const MOST_CHOICES: usize = 16;
/// The search for a suggestion ends after this many pairs of letters, since a user's own document
/// can define any number of names. The limit is enough for a thousand names of usual length.
const MOST_COMPARISONS: usize = 200_000;
/// How alike a name must be to what was given, from 0 to 1, to be suggested.
const LEAST_SIMILARITY: f64 = 0.6;
/// How many bytes of a cluster's message are stored.
const STORED_LIMIT: usize = 4096;

/// Cuts `text` to at most `limit` bytes on a character boundary, and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit)])
    }
}

/// Makes a user's input safe to repeat in a message, and puts it in backticks.
pub fn quoted(text: &str) -> String {
    format!("`{}`", printable(&shorten(text, QUOTE_LIMIT)))
}

/// Spells out control characters, so that text cannot steer a terminal or forge a line.
pub fn printable(text: &str) -> String {
    let mut printed = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            printed.extend(c.escape_default());
        } else {
            printed.push(c);
        }
    }
    printed
}

/// Makes text from a cluster fit for storage: PostgreSQL refuses NUL.
pub fn clean(text: &str) -> String {
    shorten(text.trim(), STORED_LIMIT).replace('\0', "\u{fffd}")
}

/// Says that `given` is not one of `known`, and suggests the closest or lists them all.
pub fn unknown(what: &str, given: &str, known: &[impl AsRef<str>]) -> String {
    let hint = match closest_name(given, known) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none to choose from".to_owned(),
        None if known.len() > MOST_CHOICES => {
            let first = known[..MOST_CHOICES / 2].iter().map(AsRef::as_ref);
            format!(
                "choose from {} and {} more",
                list(first),
                known.len() - MOST_CHOICES / 2
            )
        }
        None => format!("choose from {}", list(known.iter().map(AsRef::as_ref))),
    };
    format!("unknown {what} {}; {hint}", quoted(given))
}

/// Finds the name that is most like `given`, if any is alike enough. Of equals, the last wins.
fn closest_name<'a>(given: &str, known: &'a [impl AsRef<str>]) -> Option<&'a str> {
    let lower = shorten(given, QUOTE_LIMIT).to_lowercase();
    let mut comparisons = 0;
    let mut closest = None;
    let mut best_similarity = LEAST_SIMILARITY;
    for name in known {
        let name: &str = name.as_ref();
        comparisons += 1 + lower.len() * name.len().min(2 * QUOTE_LIMIT);
        if comparisons > MOST_COMPARISONS {
            break;
        }
        let name_similarity = similarity(&lower, name);
        if name_similarity >= best_similarity {
            best_similarity = name_similarity;
            closest = Some(name);
        }
    }
    closest
}

/// Rates how alike two names are, from 0 to 1. Comparing costs the product of the two lengths, so a
/// name that its length alone rules out is not compared.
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

/// Writes a value as YAML. A value that the YAML writer refuses is written as JSON, which is valid
/// YAML too.
pub fn yaml(value: &serde_json::Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}

/// Returns the page to go to after a login: `next`, or the home page if `next` could lead to
/// another site.
pub fn local_path(next: Option<&str>) -> &str {
    match next {
        Some(path) if is_local(path) => path,
        _ => "/",
    }
}

/// Browsers read `//host` as another site, take `\` for `/`, and drop tabs and line breaks.
fn is_local(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.chars().all(|c| c.is_ascii_graphic() && c != '\\')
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
        assert!(
            unknown("field", "zzz", &["a"; 40])
                .ends_with("from a, a, a, a, a, a, a, a and 32 more")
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
