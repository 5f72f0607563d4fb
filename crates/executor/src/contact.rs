//! What an executor's claims tell about the server, and what they tell the server about the executor.
//!
//! A claim is small and the same every time. While claims fail, the server is away and everything waits for it. While
//! they succeed, a call that keeps failing has a fault of its own. So patience is measured in *answered time*, which
//! stands still during an outage.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// Longer than the pause between two tries, so that a failure that goes on is shown without a break.
const COMPLAINT_LASTS: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Clock {
    answered_time: Duration,
    /// When the latest claim was answered, unless it failed.
    last_answer: Option<Instant>,
}

struct Complaint {
    sentence: String,
    until: Instant,
}

#[derive(Default)]
pub struct Contact {
    clock: watch::Sender<Clock>,
    complaint: watch::Sender<Option<Complaint>>,
}

impl Contact {
    pub fn note_answer(&self, now: Instant) {
        self.clock.send_modify(|clock| {
            if let Some(last) = clock.last_answer.replace(now) {
                clock.answered_time += now - last;
            }
        });
    }

    pub fn note_silence(&self) {
        self.clock.send_modify(|clock| clock.last_answer = None);
    }

    pub fn answered_time(&self) -> Duration {
        self.clock.borrow().answered_time
    }

    /// Waits until more than this much answered time has passed. With zero, it waits for proof that the server is there.
    pub async fn wait(&self, time: Duration) {
        let end = self.answered_time().saturating_add(time);
        let mut clock = self.clock.subscribe();
        let _ = clock.wait_for(|clock| clock.answered_time > end).await;
    }

    /// Has the next claims report a failure. `try_took` is how long it may take to see the failure again.
    pub fn complain(&self, sentence: String, try_took: Duration) {
        self.complaint.send_replace(Some(Complaint {
            sentence,
            until: Instant::now() + try_took + COMPLAINT_LASTS,
        }));
    }

    pub fn complaint(&self) -> Option<String> {
        let latest = self.complaint.borrow();
        latest
            .as_ref()
            .filter(|latest| latest.until > Instant::now())
            .map(|latest| latest.sentence.clone())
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
