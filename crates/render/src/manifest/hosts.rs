//! Renames the host names that a manifest spells out for its own pods.
//!
//! A manifest named `train` may say `MASTER_ADDR=train-workers-0-0.train`. A run's object is named
//! after the job's id, so both uses of `train` must follow.

use std::collections::HashSet;

use serde_json::Value;

use crate::workload::PodSet;

pub struct Renamer<'a> {
    old_name: &'a str,
    new_name: &'a str,
    /// The roles of the manifest's pods, which are part of their host names.
    roles: HashSet<String>,
    /// Bounds the search for a role in a long word.
    longest_role: usize,
}

impl<'a> Renamer<'a> {
    pub fn new(old_name: &'a str, new_name: &'a str, sets: Vec<PodSet>) -> Self {
        let roles: HashSet<String> = sets.into_iter().map(|set| set.role).collect();
        let longest_role = roles.iter().map(String::len).max().unwrap_or(0);
        Self {
            old_name,
            new_name,
            roles,
            longest_role,
        }
    }

    /// Renames the hosts in all text inside a value, and tells whether anything changed.
    pub fn rename_all(&self, value: &mut Value) -> bool {
        let mut has_changed = false;
        match value {
            Value::Array(items) => {
                for item in items {
                    has_changed |= self.rename_all(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    has_changed |= self.rename_all(field);
                }
            }
            Value::String(text) => {
                let renamed = self.rename_in_text(text);
                has_changed = renamed != *text;
                *text = renamed;
            }
            _ => {}
        }
        has_changed
    }

    fn rename_in_text(&self, text: &str) -> String {
        let mut renamed = String::new();
        for word in text.split_inclusive(ends_word) {
            match self.rename_host(word) {
                Some(host) => renamed.push_str(&host),
                None => renamed.push_str(word),
            }
        }
        renamed
    }

    /// Renames a word of the form `NAME-ROLE-INDEX`, and its domain if that begins with `NAME` too.
    fn rename_host(&self, word: &str) -> Option<String> {
        let rest = word.strip_prefix(self.old_name)?.strip_prefix('-')?;
        if !self.begins_with_role_and_index(rest) {
            return None;
        }
        let new_name = self.new_name;
        if let Some((host, domain)) = rest.split_once('.')
            && let Some(rest_of_domain) = domain.strip_prefix(self.old_name)
        {
            return Some(format!("{new_name}-{host}.{new_name}{rest_of_domain}"));
        }
        Some(format!("{new_name}-{rest}"))
    }

    /// A role may hold dashes itself, so each dash is tried as the one before the index.
    fn begins_with_role_and_index(&self, text: &str) -> bool {
        for (dash, _) in text.match_indices('-') {
            if dash > self.longest_role {
                break;
            }
            if text[dash + 1..].starts_with(begins_index) && self.roles.contains(&text[..dash]) {
                return true;
            }
        }
        false
    }
}

fn ends_word(character: char) -> bool {
    character.is_whitespace() || "=,/\"'@".contains(character)
}

/// An index is a number, or a placeholder for one such as `$i`, `%d` or `{rank}`.
fn begins_index(character: char) -> bool {
    character.is_ascii_digit() || "$%{".contains(character)
}
