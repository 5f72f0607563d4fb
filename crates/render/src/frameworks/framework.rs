//! The description of a framework: its roles, the settings it takes, and the ways to run it.

use super::peers::{Launcher, Plain};
use crate::kinds::Runtime;
use crate::leaders::RoleCount;

pub struct Framework {
    pub name: &'static str,
    /// The roles in rank order, with the leader first. If there are none, any names will do.
    pub roles: &'static [RoleRule],
    /// Shares the `replicas` of a job that lists no roles out among the framework's roles.
    pub spread: fn(u32) -> Vec<RoleCount>,
    /// The kinds that can run the framework, with the preferred one first.
    pub kinds: &'static [&'static dyn Runtime],
    /// How the framework runs without an operator, if it can.
    pub plain: Option<Plain>,
    pub features: &'static [Feature],
    /// The keys of `options` that the framework takes. A `*` at the end matches any rest.
    pub options: &'static [&'static str],
}

impl Framework {
    pub fn preferred_kind(&self) -> &'static dyn Runtime {
        self.kinds[0]
    }

    /// Finds one of the framework's kinds by its id, and falls back on the preferred one.
    pub fn kind_with_id(&self, id: &str) -> &'static dyn Runtime {
        let mut kinds = self.kinds.iter().copied();
        let found = kinds.find(|runtime| runtime.kind().id() == id);
        found.unwrap_or(self.preferred_kind())
    }

    pub fn launcher(&self) -> Option<&Launcher> {
        self.plain.as_ref()?.launcher.as_ref()
    }

    pub fn role(&self, name: &str) -> Option<&RoleRule> {
        self.roles.iter().find(|rule| rule.name == name)
    }

    pub fn takes_option(&self, key: &str) -> bool {
        self.options
            .iter()
            .any(|pattern| match pattern.strip_suffix('*') {
                Some(prefix) => key.starts_with(prefix),
                None => *pattern == key,
            })
    }
}

/// A field of a job that only some frameworks take.
#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    ProcessesPerPod,
    Elastic,
}

/// One role of a framework, with the fewest and the most replicas that it may have.
pub struct RoleRule {
    pub name: &'static str,
    pub least: u32,
    pub most: u32,
    /// The role only directs the others, and so does not inherit the job's devices.
    pub directs: bool,
}

impl RoleRule {
    /// Makes an optional role with any number of replicas.
    pub const fn any(name: &'static str) -> Self {
        Self {
            name,
            least: 0,
            most: u32::MAX,
            directs: false,
        }
    }

    /// Makes an optional role with one replica.
    pub const fn single(name: &'static str) -> Self {
        Self {
            most: 1,
            ..Self::any(name)
        }
    }

    pub const fn required(self) -> Self {
        Self { least: 1, ..self }
    }

    pub const fn directing(self) -> Self {
        Self {
            directs: true,
            ..self
        }
    }
}
