//! The rules for names, and the ids that the server makes.
//!
//! Each rule is a function whose error is a message for the user, which says what to write instead.

use crate::text::quoted;

/// The prefix of the labels and annotations that Regatta owns.
pub const OWN_DOMAIN: &str = "regatta.dev/";
/// How the name of every object that Regatta creates begins.
pub const OBJECT_PREFIX: &str = "regatta-j";
/// The characters of a job's id. Letters that are easily misread are left out.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
/// Controllers find their pods by labels that begin with these, so a user's value could steal or
/// orphan pods.
const RESERVED_KEY_PREFIXES: [&str; 5] = [
    "batch.kubernetes.io/",
    "training.kubeflow.org/",
    "jobset.sigs.k8s.io/",
    "kueue.x-k8s.io/queue-name",
    OWN_DOMAIN,
];

/// Makes an id of twelve characters: a `j`, and eleven that hold five random bits each.
pub fn new_job_id() -> String {
    let uuid = u128::from_le_bytes(uuid::Uuid::new_v4().into_bytes());
    // A UUID's version and variant are fixed, but its last seven bytes are all random.
    let mut random = uuid >> 72;
    let mut id = String::from("j");
    for _ in 0..11 {
        id.push(char::from(ALPHABET[random as usize & 31]));
        random >>= 5;
    }
    id
}

pub fn is_job_id(text: &str) -> bool {
    text.len() == 12 && text.starts_with('j') && text.bytes().all(|byte| ALPHABET.contains(&byte))
}

/// Returns the name of an array, given that of one of its jobs.
pub fn without_number(name: &str) -> Option<&str> {
    name.rsplit_once('-').map(|(stem, _number)| stem)
}

/// Reads a job's id as a number, which is what Slurm's scripts expect.
pub fn job_number(id: &str) -> u64 {
    let digits = id
        .bytes()
        .skip(1)
        .filter_map(|byte| ALPHABET.iter().position(|known| *known == byte));
    digits.fold(0, |number, digit| number << 5 | digit as u64)
}

/// Undoes [`job_number`].
pub fn job_with_number(number: u64) -> Option<String> {
    let digits = (0..11)
        .rev()
        .map(|place| ALPHABET[(number >> (5 * place)) as usize & 31]);
    let id: String = std::iter::once(b'j')
        .chain(digits)
        .map(char::from)
        .collect();
    (job_number(&id) == number).then_some(id)
}

/// Words the error for a name that is not valid. `wanted` describes the names that are.
fn require(is_valid: bool, name: &str, wanted: &str) -> Result<(), String> {
    if is_valid {
        Ok(())
    } else {
        Err(format!("{} is not valid; use {wanted}", quoted(name)))
    }
}

/// Whether `name` has 1 to `longest` characters that `is_plain` accepts. Between the first and the
/// last, it may also have those of `inner`.
fn has_shape(name: &str, longest: usize, is_plain: fn(char) -> bool, inner: &str) -> bool {
    name.len() <= longest
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || inner.contains(c))
}

fn is_lower_or_digit(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn is_letter_or_digit(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

/// Checks the name of a queue, a namespace or a container.
pub fn dns_label(name: &str) -> Result<(), String> {
    let is_valid = has_shape(name, 63, is_lower_or_digit, "-");
    let wanted = "up to 63 lower-case letters, digits and inner `-`";
    require(is_valid, name, wanted)
}

/// Parses a URL that the server is to call.
pub fn url(text: &str) -> Result<url::Url, String> {
    let url = match url::Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && text.len() <= 2048 => url,
        _ => return Err("must be a URL that begins with http:// or https://".to_owned()),
    };
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    // With these, a receiver that decodes its path before it routes could be led out of the allowed
    // part.
    let path = url.path().to_lowercase();
    let hides_steps = ["%2f", "%5c", "%25", "..;"]
        .iter()
        .any(|part| path.contains(part));
    if has_credentials || hides_steps {
        return Err("must hold no user, password or escaped slash".to_owned());
    }
    Ok(url)
}

pub fn port_name(name: &str) -> Result<(), String> {
    let is_valid = has_shape(name, 15, is_lower_or_digit, "-")
        && name.contains(char::is_alphabetic)
        && !name.contains("--");
    let wanted = "up to 15 lower-case letters, digits and inner `-`";
    require(is_valid, name, wanted)
}

/// Checks the name of an object in a cluster, such as a Secret.
pub fn dns_subdomain(name: &str) -> Result<(), String> {
    let is_valid = name.len() <= 253
        && name
            .split('.')
            .all(|part| has_shape(part, 253, is_lower_or_digit, "-"));
    let wanted = "up to 253 lower-case letters, digits and inner `-` or `.`";
    require(is_valid, name, wanted)
}

/// Checks a label's value, or the name of a flavour or a stored secret.
pub fn word(name: &str) -> Result<(), String> {
    let is_valid = has_shape(name, 63, is_letter_or_digit, "-_.");
    let wanted = "up to 63 letters, digits and inner `-`, `_` or `.`";
    require(is_valid, name, wanted)
}

/// Checks the name of a user or a group, which may be an e-mail address.
pub fn account(name: &str) -> Result<(), String> {
    let is_valid = has_shape(name, 254, is_letter_or_digit, "-_.@+:");
    let wanted = "up to 254 letters, digits and inner `-_.@+:`";
    require(is_valid, name, wanted)
}

/// Checks a label's key or the name of an extended resource: `name` or `example.com/name`.
pub fn qualified(key: &str) -> Result<(), String> {
    let is_valid = match key.split_once('/') {
        Some((domain, name)) => dns_subdomain(domain).is_ok() && word(name).is_ok(),
        None => word(key).is_ok(),
    };
    let wanted =
        "up to 63 letters, digits and inner `-`, `_` or `.`, optionally after a domain and `/`";
    require(is_valid, key, wanted)
}

/// Checks the key of a label or an annotation that a user sets.
pub fn user_key(key: &str) -> Result<(), String> {
    qualified(key)?;
    let has_reserved_prefix = RESERVED_KEY_PREFIXES
        .iter()
        .any(|prefix| key.starts_with(prefix));
    if has_reserved_prefix || matches!(key, "job-name" | "controller-uid") {
        return Err(format!(
            "{} is set by Regatta or Kubernetes; choose another key",
            quoted(key)
        ));
    }
    Ok(())
}

/// Checks a label that is only matched against, and so may have any key.
pub(crate) fn label(key: &str, value: &str) -> Result<(), String> {
    qualified(key)?;
    label_value(value)
}

/// Checks a label that a user sets.
pub(crate) fn user_label(key: &str, value: &str) -> Result<(), String> {
    user_key(key)?;
    label_value(value)
}

pub fn label_value(value: &str) -> Result<(), String> {
    if value.is_empty() {
        Ok(())
    } else {
        word(value).map_err(|rule| format!("{rule}, or an annotation for free text"))
    }
}

pub fn env_name(name: &str) -> Result<(), String> {
    let is_valid = name.len() <= 253
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && name
            .chars()
            .all(|c| is_letter_or_digit(c) || "-_.".contains(c));
    let wanted = "letters, digits, `_`, `-` and `.`, with no digit first";
    require(is_valid, name, wanted)
}

pub fn image(image: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@+[]".contains(c);
    if (1..=512).contains(&image.len()) && image.chars().all(is_allowed) {
        return Ok(());
    }
    Err("is not an image reference; write it like `python:3.12`".to_owned())
}

/// Checks a name that is only for people to read, such as a job's.
pub fn free_text(text: &str, longest: usize) -> Result<(), String> {
    if text.trim().is_empty() {
        Err("must not be empty".to_owned())
    } else if text.chars().count() > longest {
        Err(format!("is longer than {longest} characters; shorten it"))
    } else if text.contains(char::is_control) {
        Err("holds a line break or another control character; remove it".to_owned())
    } else {
        Ok(())
    }
}

/// Checks a path in a container, which must have nothing in it that leads elsewhere.
pub fn path(path: &str) -> Result<(), String> {
    let relative = path.strip_prefix('/').unwrap_or(path);
    let is_plain_step = |step: &str| !matches!(step, "" | "." | "..") && step.len() <= 255;
    let is_valid = path.len() <= 1024
        && !path.contains(|c: char| c.is_control() || c == ':')
        && relative.split('/').all(is_plain_step);
    let wanted = "a path such as `train.py` or `/etc/app/config.yaml`, \
                  without `.`, `..`, `:` or empty steps";
    require(is_valid, path, wanted)
}

/// Checks an absolute path. Unlike [`path`], it allows the root and a slash at the end.
pub fn absolute_path(given: &str) -> Result<(), String> {
    require(given.starts_with('/'), given, "an absolute path")?;
    if given == "/" {
        Ok(())
    } else {
        path(given.strip_suffix('/').unwrap_or(given))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_ids_name_objects_and_use_every_character_in_every_place() {
        let ids: Vec<_> = (0..2000).map(|_| new_job_id()).collect();
        for id in &ids {
            assert_eq!(id.len(), 12, "{id}");
            assert!(id.starts_with('j'), "{id}");
            assert_eq!(dns_label(id), Ok(()));
        }
        for place in 1..12 {
            let seen: std::collections::HashSet<_> =
                ids.iter().map(|id| id.as_bytes()[place]).collect();
            assert_eq!(seen.len(), 32, "place {place}");
        }
    }

    #[test]
    fn paths_cannot_lead_elsewhere() {
        for given in ["a.py", "src/a.py", "/etc/a", ".env", "a b"] {
            assert_eq!(path(given), Ok(()));
        }
        for given in ["", "/", "../a", "a/../b", "./a", "a//b", "a/", "a\n"] {
            assert!(path(given).is_err(), "{given:?}");
        }
    }
}
