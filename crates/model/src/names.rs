//! Rules for names, and the ids that the server makes.

use crate::text::quoted;

/// The prefix of the labels and annotations that Regatta owns.
pub const OWN_DOMAIN: &str = "regatta.dev/";
/// How the name of every object that Regatta creates begins.
pub const OBJECT_PREFIX: &str = "regatta-j";
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// Twelve characters, a letter first, none that is easily misread: 55 random bits.
pub fn new_job_id() -> String {
    let random = u128::from_le_bytes(uuid::Uuid::new_v4().into_bytes());
    // The UUID's upper half is random but for its two variant bits.
    let digits =
        (0..11).map(|place| char::from(ALPHABET[(random >> (72 + 5 * place)) as usize & 31]));
    std::iter::once('j').chain(digits).collect()
}

pub fn is_job_id(text: &str) -> bool {
    text.len() == 12 && text.starts_with('j') && text.bytes().all(|byte| ALPHABET.contains(&byte))
}

fn rule(holds: bool, name: &str, wanted: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(format!("{} is not valid; use {wanted}", quoted(name)))
    }
}

/// Whether `name` has 1 to `longest` characters, each a letter or digit that `edge` accepts or, inside, one of `inner`.
fn shaped(name: &str, longest: usize, edge: fn(char) -> bool, inner: &str) -> bool {
    name.len() <= longest
        && name.starts_with(edge)
        && name.ends_with(edge)
        && name.chars().all(|c| edge(c) || inner.contains(c))
}

fn lower(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn any_case(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

/// Queues, namespaces and containers.
pub fn dns_label(name: &str) -> Result<(), String> {
    rule(
        shaped(name, 63, lower, "-"),
        name,
        "up to 63 lower-case letters, digits and inner `-`",
    )
}

/// Where the server makes calls.
pub fn url(text: &str) -> Result<url::Url, String> {
    let url = url::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && text.len() <= 2048);
    let url = url.ok_or("must be a URL that begins with http:// or https://")?;
    // A receiver that decodes its path before it routes would step out of the allowed part.
    let hides_steps = ["%2f", "%5c", "%25", "..;"]
        .iter()
        .any(|part| url.path().to_lowercase().contains(part));
    if !url.username().is_empty() || url.password().is_some() || hides_steps {
        return Err("must hold no user, password or escaped slash".to_owned());
    }
    Ok(url)
}

pub fn port_name(name: &str) -> Result<(), String> {
    let holds =
        shaped(name, 15, lower, "-") && name.contains(char::is_alphabetic) && !name.contains("--");
    rule(
        holds,
        name,
        "up to 15 lower-case letters, digits and inner `-`",
    )
}

/// Objects in a cluster, such as Secrets.
pub fn dns_subdomain(name: &str) -> Result<(), String> {
    let holds = name.len() <= 253 && name.split('.').all(|part| shaped(part, 253, lower, "-"));
    rule(
        holds,
        name,
        "up to 253 lower-case letters, digits and inner `-` or `.`",
    )
}

/// Label values, flavours and stored secrets.
pub fn word(name: &str) -> Result<(), String> {
    rule(
        shaped(name, 63, any_case, "-_."),
        name,
        "up to 63 letters, digits and inner `-`, `_` or `.`",
    )
}

/// Users and groups, which may be e-mail addresses.
pub fn account(name: &str) -> Result<(), String> {
    rule(
        shaped(name, 254, any_case, "-_.@+:"),
        name,
        "up to 254 letters, digits and inner `-_.@+:`",
    )
}

/// Label keys and extended resources: `name` or `example.com/name`.
pub fn qualified(key: &str) -> Result<(), String> {
    let holds = match key.split_once('/') {
        Some((domain, name)) => dns_subdomain(domain).is_ok() && word(name).is_ok(),
        None => word(key).is_ok(),
    };
    rule(
        holds,
        key,
        "up to 63 letters, digits and inner `-`, `_` or `.`, optionally after a domain and `/`",
    )
}

/// A label or annotation key that a user may set.
pub fn user_key(key: &str) -> Result<(), String> {
    qualified(key)?;
    // Controllers find their pods by these, so a user's value could steal or orphan pods.
    const CONTROLLERS: [&str; 4] = [
        "batch.kubernetes.io/",
        "training.kubeflow.org/",
        "jobset.sigs.k8s.io/",
        "kueue.x-k8s.io/queue-name",
    ];
    let reserved = matches!(key, "job-name" | "controller-uid")
        || CONTROLLERS
            .iter()
            .chain([&OWN_DOMAIN])
            .any(|prefix| key.starts_with(prefix));
    if reserved {
        Err(format!(
            "{} is set by Regatta or Kubernetes; choose another key",
            quoted(key)
        ))
    } else {
        Ok(())
    }
}

pub fn label_value(value: &str) -> Result<(), String> {
    if value.is_empty() {
        Ok(())
    } else {
        word(value).map_err(|rule| format!("{rule}, or an annotation for free text"))
    }
}

pub fn env_name(name: &str) -> Result<(), String> {
    let holds = name.len() <= 253
        && name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| any_case(c) || "-_.".contains(c));
    rule(
        holds,
        name,
        "letters, digits, `_`, `-` and `.`, with no digit first",
    )
}

/// Names for people to read, such as a job's.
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

/// A path in a container, with nothing in it that leads elsewhere.
pub fn path(path: &str) -> Result<(), String> {
    let steps = path.strip_prefix('/').unwrap_or(path).split('/');
    let holds = path.len() <= 1024
        && !path.contains(|c: char| c.is_control() || c == ':')
        && steps
            .into_iter()
            .all(|step| !matches!(step, "" | "." | "..") && step.len() <= 255);
    rule(
        holds,
        path,
        "a path such as `train.py` or `/etc/app/config.yaml`, without `.`, `..`, `:` or empty steps",
    )
}

pub fn absolute_path(given: &str) -> Result<(), String> {
    rule(given.starts_with('/'), given, "an absolute path")?;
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
        assert!(
            ids.iter()
                .all(|id| id.len() == 12 && id.starts_with('j') && dns_label(id).is_ok())
        );
        for place in 1..12 {
            let seen: std::collections::HashSet<_> =
                ids.iter().map(|id| id.as_bytes()[place]).collect();
            assert_eq!(seen.len(), 32, "place {place}");
        }
    }

    #[test]
    fn paths_cannot_lead_elsewhere() {
        assert!(
            ["a.py", "src/a.py", "/etc/a", ".env", "a b"]
                .iter()
                .all(|given| path(given).is_ok())
        );
        assert!(
            ["", "/", "../a", "a/../b", "./a", "a//b", "a/", "a\n"]
                .iter()
                .all(|given| path(given).is_err())
        );
    }
}
