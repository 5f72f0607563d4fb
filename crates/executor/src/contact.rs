//! What an executor's claims tell about the server, and tell the server about the executor.
//!
//! A claim is small and the same every time. While claims fail, the server is away and everything
//! waits for it. While they succeed, another call that keeps failing has a fault of its own. So
//! patience is measured in *answered time*, which stands still during an outage.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// A complaint outlasts the pause between two tries, so that a lasting failure shows with no break.
const COMPLAINT_LASTS: Duration = Duration::from_secs(10);

#[derive(Default)]
struct AnsweredTime {
    total: Duration,
    /// When the latest claim was answered, unless it failed.
    last_answer: Option<Instant>,
}

struct Complaint {
    sentence: String,
    until: Instant,
}

/// The state of an executor's connection to the server.
#[derive(Default)]
pub struct Contact {
    answered: watch::Sender<AnsweredTime>,
    complaint: Mutex<Option<Complaint>>,
}

impl Contact {
    /// Notes that a claim was answered. The time since the last claim counts if that one was too.
    pub fn note_answer(&self, now: Instant) {
        self.answered.send_modify(|answered| {
            if let Some(last_answer) = answered.last_answer {
                answered.total += now - last_answer;
            }
            answered.last_answer = Some(now);
        });
    }

    /// Notes that a claim has failed.
    pub fn note_silence(&self) {
        self.answered
            .send_modify(|answered| answered.last_answer = None);
    }

    pub fn answered_time(&self) -> Duration {
        self.answered.borrow().total
    }

    /// Waits until more than this much answered time has passed. With zero, it waits for proof that
    /// the server is there.
    pub async fn wait(&self, time: Duration) {
        let end = self.answered_time().saturating_add(time);
        let mut updates = self.answered.subscribe();
        let _ = updates.wait_for(|answered| answered.total > end).await;
    }

    /// Has the next claims report a failure. `try_took` is how long it may take to see the failure
    /// again.
    pub fn complain(&self, sentence: String, try_took: Duration) {
        let until = Instant::now() + try_took + COMPLAINT_LASTS;
        *self.complaint.lock() = Some(Complaint { sentence, until });
    }

    /// Returns the latest complaint, unless it has expired.
    pub fn complaint(&self) -> Option<String> {
        match self.complaint.lock().as_ref() {
            Some(latest) if latest.until > Instant::now() => Some(latest.sentence.clone()),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_of_the_server_costs_no_patience() {
        let contact = Contact::default();
        let began = Instant::now();
        let after = |seconds| began + Duration::from_secs(seconds);
        contact.note_answer(after(0));
        contact.note_answer(after(2));
        contact.note_silence();
        contact.note_answer(after(3600));
        contact.note_answer(after(3603));
        assert_eq!(contact.answered_time(), Duration::from_secs(5));
    }
}
