//! PaddleFlow's five named priorities, and the numbers that stand for them in Regatta.

use regatta_model::job::spec::Priority;
use regatta_model::text::quoted;

use super::fields::Fields;
use super::{Code, Failure, Result};

const PRIORITIES: [(&str, i32); 5] = [
    ("VERY_LOW", -200),
    ("LOW", -100),
    ("NORMAL", 0),
    ("HIGH", 100),
    ("VERY_HIGH", 200),
];

/// Reads the field `priority`, if it is set.
pub fn read(fields: &Fields) -> Result<Option<Priority>> {
    let Some(given) = fields.optional_text("priority")? else {
        return Ok(None);
    };
    for (name, number) in PRIORITIES {
        if name.eq_ignore_ascii_case(&given) {
            return Ok(Some(Priority(number)));
        }
    }
    let message = format!(
        "{} is not a priority; use VERY_LOW, LOW, NORMAL, HIGH or VERY_HIGH.",
        quoted(&given)
    );
    Err(Failure::new(Code::InvalidArguments, message))
}

/// A job from Regatta's own API can have any number, so it is shown with the nearest name.
pub fn nearest_name(priority: Priority) -> &'static str {
    PRIORITIES
        .iter()
        .min_by_key(|(_, number)| number.abs_diff(priority.0))
        .map_or("NORMAL", |(name, _)| name)
}
