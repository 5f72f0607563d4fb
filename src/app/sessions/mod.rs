//! The server's part in users' sessions. [`regatta_session`] describes their whole way.
//!
//! [`target`] finds the container that a user may enter. This module offers the session to the
//! executor, and then passes its messages on for as long as the user's token stays good. If the
//! executor dials back to another replica, that one reaches this one through [`peers`].

mod peers;
mod target;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use peers::{PEER_PATH, Replica};
use regatta_model::auth::Caller;
use regatta_model::session::{SessionEvent, SessionRequest};
use regatta_model::text::shorten;
use regatta_session::{Link, Message};
use serde_json::json;
pub use target::Target;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::app::auth::Auth;
use crate::app::auth::authorize::{Action, authorize_job};
use crate::app::shared::crypto::random_secret;
use crate::app::shared::signals::Signals;
use crate::app::{Error, Result};
use crate::db::auth::audit;
use crate::db::sessions::{self, Holder, NewSession};
use crate::db::{Db, jobs};

const LONGEST_DIAL_BACK: Duration = Duration::from_secs(15);
const LONGEST_BEFORE_REQUEST: Duration = Duration::from_secs(10);
const CHECK_PERIOD: Duration = Duration::from_secs(3);
/// A session's row lapses, and the session ends, if it cannot be checked for this long.
const LONGEST_UNCHECKED: Duration = Duration::from_secs(60);
const LONGEST_AUDITED: usize = 2000;

#[derive(Clone)]
pub struct Sessions {
    pub(super) db: Db,
    pub(super) signals: Arc<Signals>,
    pub(super) replica: Arc<Replica>,
    pub(super) most_per_user: u16,
    /// The sessions that wait here for their executor, by their tickets.
    pub(super) waiting: Arc<Mutex<HashMap<String, oneshot::Sender<Link>>>>,
}

/// A session that has been offered. Dropping this gives its place back.
struct Registration {
    sessions: Sessions,
    id: Uuid,
    ticket: String,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.sessions.waiting.lock().remove(&self.ticket);
        let pool = self.sessions.db.main.clone();
        let id = self.id;
        // After an error the row lapses by itself.
        tokio::spawn(async move { sessions::delete(&mut *pool.acquire().await?, id).await });
    }
}

/// A session whose executor has dialled back.
pub struct Session {
    registration: Registration,
    caller: Caller,
    target: Target,
    executor: Option<Link>,
}

impl Sessions {
    /// Offers a session, and waits for the executor.
    pub async fn open(&self, caller: Caller, target: Target) -> Result<Session> {
        let holder = Holder {
            address: self.replica.address.clone(),
            certificate: self.replica.certificate.clone(),
            ticket: random_secret(),
        };
        let (sender, dialled) = oneshot::channel();
        self.waiting.lock().insert(holder.ticket.clone(), sender);
        let registration = Registration {
            sessions: self.clone(),
            id: target.offer.id,
            ticket: holder.ticket.clone(),
        };
        let new = NewSession {
            owner: &caller.name,
            cluster: &target.cluster,
            offer: &target.offer,
            holder: &holder,
            lasts: LONGEST_UNCHECKED,
        };
        let mut tx = self.db.main.begin().await?;
        if !sessions::insert_if_room(&mut tx, new, self.most_per_user.into()).await? {
            return Err(Error::Conflict {
                code: "too_many_sessions",
                detail: format!(
                    "You have {} sessions open, which is the limit. End a shell, a copy or a port-forward.",
                    self.most_per_user
                ),
            });
        }
        tx.commit().await?;
        self.signals.leases.send_replace(());

        let Ok(Ok(executor)) = timeout(LONGEST_DIAL_BACK, dialled).await else {
            return Err(self.explain_silence(&target).await?);
        };
        Ok(Session {
            registration,
            caller,
            target,
            executor: Some(executor),
        })
    }

    async fn explain_silence(&self, target: &Target) -> Result<Error> {
        let cause = if sessions::is_offered(&mut *self.db.main.acquire().await?, target.offer.id)
            .await?
        {
            "If it goes through a proxy, that has to let WebSockets pass.".to_owned()
        } else {
            format!(
                "It called another replica, which cannot reach this one at {}; see the setting `peerAddress`.",
                self.replica.address
            )
        };
        Ok(Error::Conflict {
            code: "cluster_unreachable",
            detail: format!(
                "The executor of cluster {} has not taken up the session. {cause}",
                target.cluster
            ),
        })
    }

    /// Returns a link to the session with this ticket, if that waits in this replica.
    pub fn redeem(&self, ticket: &str) -> Option<Link> {
        let waiter = self.waiting.lock().remove(ticket)?;
        let [ours, theirs] = Link::pair();
        waiter.send(theirs).ok().map(|()| ours)
    }

    /// Returns a link to a session, whichever replica holds it.
    pub(super) async fn reach(&self, holder: &Holder) -> Result<Link> {
        match self.redeem(&holder.ticket) {
            Some(link) => Ok(link),
            None => peers::call(holder).await.map_err(|error| {
                Error::unavailable(format!(
                    "cannot reach the replica at {}: {error:#}",
                    holder.address
                ))
            }),
        }
    }
}

impl Session {
    /// Serves the user until either side has gone, or until the user may no longer be here.
    pub async fn serve(mut self, mut user: Link, auth: &Auth, shutdown: &CancellationToken) {
        let Some(executor) = self.executor.take() else {
            return;
        };
        let relaying = async {
            let request = self.take_request(&mut user).await?;
            let _ = executor.sender.send(Message::json(&request)).await;
            user.relay(executor).await;
            Ok(())
        };
        let ending = tokio::select! {
            ending = relaying => ending,
            why = self.keep_checking(auth) => Err(why),
            () = shutdown.cancelled() => Err("The server is shutting down.".to_owned()),
        };
        if let Err(message) = ending {
            // A client that does not read is not waited for.
            let _ = timeout(
                CHECK_PERIOD,
                user.sender
                    .send(Message::json(&SessionEvent::Error { message })),
            )
            .await;
        }
    }

    /// Reads the user's first message, and puts it on record.
    async fn take_request(&self, user: &mut Link) -> std::result::Result<SessionRequest, String> {
        let Ok(Some(Message::Text(text))) =
            timeout(LONGEST_BEFORE_REQUEST, user.receiver.recv()).await
        else {
            return Err(
                "A session begins with a text message that says what it is for.".to_owned(),
            );
        };
        let request = serde_json::from_str::<SessionRequest>(&text)
            .map_err(|error| shorten(&error.to_string(), LONGEST_AUDITED))
            .and_then(|request| request.validate().map(|()| request))
            .map_err(|why| format!("The session's request is not valid: {why}."))?;
        self.audit(&request).await.map_err(|error| {
            tracing::warn!(%error, "could not put a session on record");
            "The server cannot reach its database. Try again shortly."
        })?;
        Ok(request)
    }

    async fn audit(&self, request: &SessionRequest) -> Result<()> {
        let run = &self.target.offer.run;
        let (action, what) = match request {
            SessionRequest::Exec { command, .. } => ("job.exec", command.join(" ")),
            SessionRequest::Attach { .. } => ("job.attach", String::new()),
            SessionRequest::Forward { ports } => ("job.forward", format!("{ports:?}")),
            SessionRequest::CopyOut { path } => ("job.copyOut", path.clone()),
            SessionRequest::CopyIn { path, .. } => ("job.copyIn", path.clone()),
        };
        let detail = json!({"run": run.attempt, "task": self.target.task, "what": shorten(&what, LONGEST_AUDITED)});
        let mut connection = self.registration.sessions.db.main.acquire().await?;
        Ok(audit::record(&mut connection, &self.caller.name, action, &run.job, detail).await?)
    }

    /// Returns the sentence for the user once the session has to end.
    async fn keep_checking(&self, auth: &Auth) -> String {
        let mut checked_at = Instant::now();
        loop {
            sleep(CHECK_PERIOD).await;
            match timeout(LONGEST_UNCHECKED / 2, self.check(auth)).await {
                Ok(Ok(())) => checked_at = Instant::now(),
                Ok(Err(
                    error @ (Error::Unauthenticated(_) | Error::Forbidden(_) | Error::NotFound(_)),
                )) => {
                    return error.to_string();
                }
                _ if checked_at.elapsed() < LONGEST_UNCHECKED => {}
                _ => {
                    return "The server has not been able to check your token for a minute."
                        .to_owned();
                }
            }
        }
    }

    async fn check(&self, auth: &Auth) -> Result<()> {
        let caller = auth.as_of_now(&self.caller).await?;
        let job = &self.target.offer.run.job;
        let mut connection = self.registration.sessions.db.main.acquire().await?;
        authorize_job(
            &caller,
            Action::Enter,
            job,
            jobs::status(&mut connection, job).await?,
        )?;
        Ok(sessions::renew(&mut connection, self.registration.id, LONGEST_UNCHECKED).await?)
    }
}
