//! The paths of stored files.

use crate::text::quoted;

const LONGEST_PATH: usize = 1024;
const LONGEST_STEP: usize = 255;

/// Checks that a path is relative, and has nothing in it that leads elsewhere.
pub fn check_path(path: &str) -> Result<(), String> {
    let is_plain = |step: &str| !matches!(step, "" | "." | "..") && step.len() <= LONGEST_STEP;
    if path.len() > LONGEST_PATH || path.contains('\0') || !path.split('/').all(is_plain) {
        return Err(format!(
            "{} must be a relative path of at most {LONGEST_PATH} bytes, without `.` or `..`",
            quoted(path)
        ));
    }
    Ok(())
}

pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

/// Tells whether a link's target is inside the link's own tree. A `..` counts only at the target's
/// beginning, since after a name it could lead up from wherever another link points.
pub fn stays_inside(path: &str, target: &str) -> bool {
    if target.is_empty()
        || target.starts_with('/')
        || target.len() > LONGEST_PATH
        || target.contains('\0')
    {
        return false;
    }
    let steps = target.split('/').filter(|step| !matches!(*step, "" | "."));
    let ups = steps.clone().take_while(|step| *step == "..").count();
    ups <= folders_above(path).count() && steps.skip(ups).all(|step| step != "..")
}
