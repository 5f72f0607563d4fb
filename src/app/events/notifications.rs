//! Turns events into messages for their jobs' owners. Those then wait in the webhooks' queue of calls.

use std::collections::HashSet;

use regatta_model::job::spec::ArrayPlace;
use regatta_model::names;
use regatta_model::notification::Occasion;
use regatta_model::text::printable;
use serde_json::json;

use super::Events;
use super::mail::Mail;
use crate::app::Result;
use crate::db::Transaction;
use crate::db::events::notifications::{self, Candidate, Channel};

const EVENTS_PER_PASS: i64 = 5000;
/// Thousands of jobs that fail together are not to fill a mailbox.
const MOST_IN_AN_HOUR: i64 = 200;

struct Notice {
    /// A user is told of each subject once.
    subject: String,
    headline: String,
    detail: String,
    /// The page that shows more, as a path.
    page: String,
}

impl Events {
    pub(super) async fn queue_notifications(&self) -> Result<()> {
        while notifications::is_behind(&mut *self.db.main.acquire().await?).await? {
            // The cursor moves in the transaction that queues the messages, so none is lost or queued twice.
            let mut tx = self.db.main.begin_keyed().await?;
            let mut arrays_looked_at = HashSet::new();
            for event in
                notifications::take_candidates(&mut tx, EVENTS_PER_PASS, self.mailer.is_some())
                    .await?
            {
                self.notify_of(&mut tx, &event, &mut arrays_looked_at)
                    .await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }

    async fn notify_of(
        &self,
        tx: &mut Transaction,
        event: &Candidate,
        looked_at: &mut HashSet<String>,
    ) -> Result<()> {
        let of_job = event
            .notify
            .as_ref()
            .and_then(|notify| notify.when.as_ref());
        let wanted = of_job.or(event.default_occasions.as_deref());
        let mut occasions = Occasion::of_event(event.state, &event.reason.code);
        occasions.retain(|occasion| wanted.is_some_and(|wanted| wanted.contains(occasion)));

        let Some(array) = &event.array else {
            return match occasions.first() {
                Some(occasion) => {
                    self.queue_notice(tx, event, of_job_event(event, *occasion))
                        .await
                }
                None => Ok(()),
            };
        };
        for occasion in occasions {
            // An array of thousands of jobs would otherwise cost a query for each.
            if !looked_at.insert(format!("{}/{occasion}", array.id)) {
                continue;
            }
            let notice = match occasion {
                Occasion::End => end_of_array(tx, event, array).await?,
                Occasion::Budget => Some(of_job_event(event, occasion)),
                _ => Some(first_of_array(event, array, occasion)),
            };
            if let Some(notice) = notice {
                self.queue_notice(tx, event, notice).await?;
            }
        }
        Ok(())
    }

    async fn queue_notice(
        &self,
        tx: &mut Transaction,
        event: &Candidate,
        notice: Notice,
    ) -> Result<()> {
        let Some(earlier) =
            notifications::note(tx, &event.owner, &notice.subject, MOST_IN_AN_HOUR).await?
        else {
            return Ok(());
        };
        let headline = printable(&notice.headline);
        let mut text = format!(
            "{}\n{}{}\n",
            printable(&notice.detail),
            self.public_url,
            notice.page
        );
        if earlier + 1 == MOST_IN_AN_HOUR {
            text += &format!(
                "This is message {MOST_IN_AN_HOUR} within an hour. Further ones are left out for now.\n"
            );
        }
        if let Some(channel) = event.slack_channel {
            let body =
                json!({"text": inert_in_slack(&format!("{headline}\n{text}")), "mrkdwn": false});
            notifications::queue_message(tx, channel, event.position, &body).await?;
        }
        let of_job = event
            .notify
            .as_ref()
            .and_then(|notify| notify.email.as_ref());
        if let Some(to) = of_job.or(event.default_email.as_ref())
            && self.admit_address(to).is_ok()
        {
            let channel = notifications::open_channel(tx, &event.owner, Channel::Email).await?;
            let mail = Mail {
                to: to.clone(),
                subject: headline,
                text,
            };
            notifications::queue_message(tx, channel, event.position, &json!(mail)).await?;
        }
        Ok(())
    }
}

fn of_job_event(event: &Candidate, occasion: Occasion) -> Notice {
    let Candidate { job, name, .. } = event;
    let what = match occasion {
        Occasion::Start => "has started".to_owned(),
        Occasion::Stall => "has stalled".to_owned(),
        Occasion::Hold => "has failed, and is held".to_owned(),
        Occasion::Budget => "draws on a budget that is running out".to_owned(),
        Occasion::End | Occasion::Fail => format!("has ended as {}", event.state),
    };
    let subject = match occasion {
        Occasion::Start | Occasion::End | Occasion::Fail => format!("{job}/{occasion}"),
        Occasion::Stall | Occasion::Hold => format!("{job}/{occasion}/{}", event.attempt),
        Occasion::Budget => format!("{job}/{occasion}/{}", event.position),
    };
    Notice {
        subject,
        headline: format!("Job {name} {what}"),
        detail: event.reason.message.clone(),
        page: format!("/jobs/{job}"),
    }
}

fn first_of_array(event: &Candidate, array: &ArrayPlace, occasion: Occasion) -> Notice {
    let of_job = of_job_event(event, occasion);
    Notice {
        subject: format!("array/{}/{occasion}", array.id),
        headline: format!(
            "{}, as the first of {} in its array",
            of_job.headline, array.size
        ),
        ..of_job
    }
}

async fn end_of_array(
    tx: &mut Transaction,
    event: &Candidate,
    array: &ArrayPlace,
) -> Result<Option<Notice>> {
    let Some(counts) = notifications::counts_if_ended(tx, &event.owner, array).await? else {
        return Ok(None);
    };
    let counts: Vec<String> = counts
        .iter()
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    let name = names::without_number(&event.name).unwrap_or(&array.id);
    let job_set: String = form_urlencoded::byte_serialize(array.job_set.as_bytes()).collect();
    Ok(Some(Notice {
        subject: format!("array/{}/end", array.id),
        headline: format!("Array {name} has ended"),
        detail: format!("Its jobs have ended as follows: {}.", counts.join(", ")),
        page: format!("/?jobSet={job_set}"),
    }))
}

/// Slack makes mentions and links of `<…>`, and chats that imitate it make mentions of `@name`.
fn inert_in_slack(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('@', "@\u{200b}")
}
