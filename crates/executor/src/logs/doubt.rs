//! Says why the end of a stream may be missing.

use super::parser::ROTATED;

pub enum Doubt {
    Rotated,
    Removed { was_read_in_part: bool },
    Unreadable { trouble: String },
    Killed,
}

impl Doubt {
    /// Makes the sentence of a gap, for when nobody knows whether anything is missing.
    pub fn describe(&self) -> String {
        let part = match self {
            Self::Rotated => return ROTATED.to_owned(),
            Self::Removed {
                was_read_in_part: false,
            } => "this container's output",
            _ => "the end of this container's output",
        };
        format!("{part} may be missing, because {}", self.cause())
    }

    /// Makes the sentence of a gap whose size the agent's count has shown.
    pub fn describe_loss(&self, bytes: u64) -> String {
        let cause = self.cause();
        format!("the last {bytes} bytes of output are missing, because {cause}")
    }

    fn cause(&self) -> String {
        match self {
            Self::Rotated => "the node rotated the log before they were read".to_owned(),
            Self::Removed { .. } => "the container was removed before it was read".to_owned(),
            Self::Unreadable { trouble } => format!("it could not be read: {trouble}"),
            Self::Killed => "it was killed while it printed".to_owned(),
        }
    }
}
