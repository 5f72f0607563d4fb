//! Every question of rights is answered here.
//!
//! [`authorize`] answers for one resource. Lists cannot ask about each row, so they take their
//! filter from the functions below it, which are derived from the same rules.

use regatta_model::auth::{Caller, Role};
use regatta_model::queue::volume::Volume;
use regatta_model::text::quoted;

use crate::app::Error;
use crate::db::jobs::JobStatus;
use crate::db::jobs::search::Visible;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Read,
    /// Putting jobs into a queue. On any other resource, this needs the same rights as a change.
    Submit,
    Change,
    /// Opening a session in a job, which shows its owner's secrets.
    Enter,
}

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    /// What only administrators see and set: all accounts, the audit trail, and the definitions of
    /// queues, pools, flavours, volumes and clusters.
    Installation,
    /// Clusters, their nodes, pools and the server's health.
    Infrastructure,
    /// What belongs to the account with this name: its details, tokens, webhooks and job sets.
    Account(&'a str),
    /// Reading a queue shows its definition and who holds its quota. Changing it means its grants
    /// and secrets, and going above its limit on priority.
    Queue(&'a str),
    /// Everyone's jobs in a queue.
    JobsIn(&'a str),
    Job(JobRef<'a>),
    Volume(&'a Volume),
    /// The caller's own uploads of code.
    Storage,
}

/// What decides the rights to one job.
#[derive(Clone, Copy, Debug)]
pub struct JobRef<'a> {
    pub id: &'a str,
    pub owner: &'a str,
    pub queue: &'a str,
    /// A role on a queue gives no right to the jobs of an earlier queue that had its name.
    pub is_of_present_queue: bool,
}

/// Why an action is not allowed. Making one costs nothing, so `authorize(..).is_ok()` can filter
/// long lists.
#[derive(Debug, PartialEq)]
pub enum Denial<'a> {
    NeedsAdministrator,
    NeedsOwner,
    NeedsSomeRole,
    NeedsRole {
        role: Role,
        queue: &'a str,
    },
    /// What the caller may not see looks the same as what does not exist.
    Hidden {
        kind: &'static str,
        name: &'a str,
    },
}

/// Decides whether the caller may do `action` to `resource`. An administrator may do anything.
pub fn authorize<'a>(
    caller: &Caller,
    action: Action,
    resource: Resource<'a>,
) -> Result<(), Denial<'a>> {
    if caller.admin {
        return Ok(());
    }
    match (resource, action) {
        (Resource::Account(name), _) if name == caller.name => Ok(()),
        (Resource::Infrastructure, Action::Read) => {
            allow_if(!caller.roles.is_empty(), Denial::NeedsSomeRole)
        }
        (Resource::Storage, _) => {
            let mut queues = caller.roles.keys();
            let may_submit = queues.any(|queue| require_role(caller, Role::Submit, queue).is_ok());
            allow_if(may_submit, Denial::NeedsSomeRole)
        }
        (Resource::Queue(name), Action::Read) => {
            hide_unless(caller.roles.contains_key(name), "queue", name)
        }
        (Resource::Queue(name), Action::Submit) => require_role(caller, Role::Submit, name),
        (Resource::Queue(name), Action::Change | Action::Enter) => {
            require_role(caller, Role::Manage, name)
        }
        (Resource::JobsIn(queue), Action::Read) => require_role(caller, Role::View, queue),
        (Resource::JobsIn(queue), _) => require_role(caller, Role::Manage, queue),
        (Resource::Job(job), _) if job.owner == caller.name => Ok(()),
        (Resource::Job(job), _) => {
            let is_visible =
                job.is_of_present_queue && require_role(caller, Role::View, job.queue).is_ok();
            hide_unless(is_visible, "job", job.id)?;
            allow_if(action != Action::Enter, Denial::NeedsOwner)?;
            authorize(caller, action, Resource::JobsIn(job.queue))
        }
        (Resource::Volume(volume), Action::Read) => {
            let is_usable = caller.roles.keys().any(|queue| volume.is_open_to(queue));
            hide_unless(is_usable, "volume", &volume.name)
        }
        (
            Resource::Installation
            | Resource::Infrastructure
            | Resource::Account(_)
            | Resource::Volume(_),
            _,
        ) => Err(Denial::NeedsAdministrator),
    }
}

fn allow_if(is_allowed: bool, otherwise: Denial<'_>) -> Result<(), Denial<'_>> {
    if is_allowed { Ok(()) } else { Err(otherwise) }
}

fn hide_unless<'a>(is_visible: bool, kind: &'static str, name: &'a str) -> Result<(), Denial<'a>> {
    allow_if(is_visible, Denial::Hidden { kind, name })
}

/// The role `manage` includes the other two.
fn require_role<'a>(caller: &Caller, role: Role, queue: &'a str) -> Result<(), Denial<'a>> {
    let has_role = caller
        .roles
        .get(queue)
        .is_some_and(|held| held.contains(&role) || held.contains(&Role::Manage));
    allow_if(has_role, Denial::NeedsRole { role, queue })
}

/// Authorizes an action on a job that has just been looked up, and may not exist.
pub fn authorize_job(
    caller: &Caller,
    action: Action,
    id: &str,
    found: Option<JobStatus>,
) -> Result<JobStatus, Error> {
    let job = found.ok_or_else(|| Error::not_found("job", id))?;
    let reference = JobRef {
        id,
        owner: &job.owner,
        queue: &job.queue,
        is_of_present_queue: job.is_of_present_queue,
    };
    authorize(caller, action, Resource::Job(reference))?;
    Ok(job)
}

/// The filter for lists of jobs and of their usage.
pub fn visible_jobs(caller: &Caller) -> Visible {
    Visible {
        owner: caller.name.clone(),
        queues: queues_where(caller, |queue| {
            authorize(caller, Action::Read, Resource::JobsIn(queue)).is_ok()
        }),
    }
}

/// The queues whose grants the caller may change. `None` stands for all queues.
pub fn managed_queues(caller: &Caller) -> Option<Vec<String>> {
    queues_where(caller, |queue| {
        authorize(caller, Action::Change, Resource::Queue(queue)).is_ok()
    })
}

/// The account whose tokens and webhooks the caller may reach. `None` stands for all accounts.
pub fn reachable_account(caller: &Caller) -> Option<&str> {
    if caller.admin {
        None
    } else {
        Some(&caller.name)
    }
}

fn queues_where(caller: &Caller, is_allowed: impl Fn(&str) -> bool) -> Option<Vec<String>> {
    if caller.admin {
        return None;
    }
    let allowed = caller.roles.keys().filter(|queue| is_allowed(queue));
    Some(allowed.cloned().collect())
}

impl From<Denial<'_>> for Error {
    fn from(denial: Denial<'_>) -> Self {
        match denial {
            Denial::NeedsAdministrator => {
                Self::Forbidden("Only an administrator may do this.".to_owned())
            }
            Denial::NeedsOwner => {
                let detail = "Only the job's owner and administrators may enter it, \
                              since that shows its secrets.";
                Self::Forbidden(detail.to_owned())
            }
            Denial::NeedsSomeRole => Self::Forbidden("This needs a role on some queue.".to_owned()),
            Denial::NeedsRole { role, queue } => {
                let queue = quoted(queue);
                Self::Forbidden(format!(
                    "This needs the role `{role}` on queue {queue}; ask one of its managers."
                ))
            }
            Denial::Hidden { kind, name } => Self::not_found(kind, name),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::*;

    fn caller(role: Option<Role>) -> Caller {
        let mut roles = BTreeMap::new();
        if let Some(role) = role {
            roles.insert("ours".to_owned(), vec![role]);
        }
        Caller {
            name: "me".to_owned(),
            admin: false,
            token: uuid::Uuid::nil(),
            digest: Vec::new(),
            vouched_until: None,
            roles: Arc::new(roles),
            revision: None,
        }
    }

    #[test]
    fn each_role_allows_what_it_says_and_no_more() {
        let theirs = JobRef {
            id: "j",
            owner: "them",
            queue: "ours",
            is_of_present_queue: true,
        };
        let own = JobRef {
            owner: "me",
            queue: "other",
            ..theirs
        };
        let of_earlier_queue = JobRef {
            is_of_present_queue: false,
            ..theirs
        };
        // Each row lists who is allowed, of a user with no role and of users with each of the three
        // roles.
        let table = [
            (Action::Read, Resource::Installation, ""),
            (Action::Read, Resource::Infrastructure, "submit view manage"),
            (Action::Change, Resource::Infrastructure, ""),
            (
                Action::Change,
                Resource::Account("me"),
                "none submit view manage",
            ),
            (Action::Read, Resource::Account("them"), ""),
            (Action::Read, Resource::Queue("ours"), "submit view manage"),
            (Action::Read, Resource::Queue("other"), ""),
            (Action::Submit, Resource::Queue("ours"), "submit manage"),
            (Action::Change, Resource::Queue("ours"), "manage"),
            (Action::Read, Resource::Job(theirs), "view manage"),
            (Action::Change, Resource::Job(theirs), "manage"),
            (
                Action::Change,
                Resource::Job(own),
                "none submit view manage",
            ),
            (Action::Read, Resource::Job(of_earlier_queue), ""),
        ];
        let roles = [
            None,
            Some(Role::Submit),
            Some(Role::View),
            Some(Role::Manage),
        ];
        let administrator = Caller {
            admin: true,
            ..caller(None)
        };
        for (action, resource, expected) in table {
            let allowed = roles
                .into_iter()
                .filter(|role| authorize(&caller(*role), action, resource).is_ok());
            let names: Vec<_> = allowed
                .map(|role| role.map_or("none", Role::as_str))
                .collect();
            assert_eq!(names.join(" "), expected, "{action:?} {resource:?}");
            assert_eq!(authorize(&administrator, action, resource), Ok(()));
        }
    }

    #[test]
    fn a_job_that_may_not_be_seen_is_hidden_even_from_one_who_tries_to_change_it() {
        let job = Resource::Job(JobRef {
            id: "j",
            owner: "them",
            queue: "ours",
            is_of_present_queue: true,
        });
        let as_submitter = authorize(&caller(Some(Role::Submit)), Action::Change, job);
        assert_eq!(
            as_submitter,
            Err(Denial::Hidden {
                kind: "job",
                name: "j"
            })
        );
        let as_viewer = authorize(&caller(Some(Role::View)), Action::Change, job);
        assert_eq!(
            as_viewer,
            Err(Denial::NeedsRole {
                role: Role::Manage,
                queue: "ours"
            })
        );
    }
}
