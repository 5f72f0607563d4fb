//! Says where in a document a value is, such as `roles.worker.command[2]`.
//!
//! The decoder needs a path for every value, but shows few of them. So a [`Path`] only borrows its
//! parent and allocates nothing. It is copied into [`Step`]s when an error has to outlive it.

use crate::problem::{LONGEST_FIELD, join_path};
use crate::text::shorten;

pub enum Path<'a> {
    Root,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

/// One step of a path that outlives the pass in which it was found.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl Path<'_> {
    pub fn render(&self) -> String {
        match self {
            Path::Root => String::new(),
            Path::Key(parent, key) => append_key(&parent.render(), key),
            Path::Index(parent, index) => format!("{}[{index}]", parent.render()),
        }
    }

    pub fn steps(&self) -> Vec<Step> {
        match self {
            Path::Root => Vec::new(),
            Path::Key(parent, key) => parent.steps_followed_by(Step::Key((*key).to_owned())),
            Path::Index(parent, index) => parent.steps_followed_by(Step::Index(*index)),
        }
    }

    fn steps_followed_by(&self, last: Step) -> Vec<Step> {
        let mut steps = self.steps();
        steps.push(last);
        steps
    }

    /// Whether the path consists of exactly these steps. This is asked of every value, so it
    /// compares from the end, where neighbours differ.
    pub fn consists_of(&self, steps: &[Step]) -> bool {
        match (self, steps) {
            (Path::Root, []) => true,
            (Path::Key(parent, key), [rest @ .., Step::Key(last)]) => {
                *key == last.as_str() && parent.consists_of(rest)
            }
            (Path::Index(parent, index), [rest @ .., Step::Index(last)]) => {
                index == last && parent.consists_of(rest)
            }
            _ => false,
        }
    }
}

pub fn render_steps(steps: &[Step]) -> String {
    let mut path = String::new();
    for step in steps {
        path = match step {
            Step::Key(key) => append_key(&path, key),
            Step::Index(index) => format!("{path}[{index}]"),
        };
    }
    path
}

/// The key is shortened because it can be as long as the body, and would otherwise be copied whole
/// for every error below it.
fn append_key(parent: &str, key: &str) -> String {
    join_path(parent, &shorten(key, LONGEST_FIELD))
}
