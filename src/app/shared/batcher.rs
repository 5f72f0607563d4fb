//! Lets the requests that arrive while one statement runs share the next.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use crate::app::{Error, Result};

const LARGEST_BATCH: usize = 256;
/// A connection that has gone dead gives no error, and would hold up everyone.
const LONGEST_WORK: Duration = Duration::from_secs(15);

/// Gathers inputs of type `I` into batches, and works on one at a time. With more at once, batches
/// would be smaller, and starting a statement costs the database as much as many rows do.
pub struct Batcher<I, O> {
    waiting: Arc<Mutex<Vec<Request<I, O>>>>,
    turns: Arc<Semaphore>,
}

struct Request<I, O> {
    input: I,
    reply: oneshot::Sender<Result<O>>,
}

impl<I, O> Default for Batcher<I, O> {
    fn default() -> Self {
        Self {
            waiting: Arc::default(),
            turns: Arc::new(Semaphore::new(1)),
        }
    }
}

impl<I: Send + 'static, O: Send + 'static> Batcher<I, O> {
    /// Adds `input` to a batch whose work begins after this call, and waits for its output.
    ///
    /// Only one caller's `work` runs for a batch, so all must pass the same. It gets the inputs
    /// of the whole batch, and gives one output for each, in the same order.
    pub async fn join<F>(
        &self,
        input: I,
        work: impl FnOnce(Vec<I>) -> F + Send + 'static,
    ) -> Result<O>
    where
        F: Future<Output = Result<Vec<O>>> + Send,
    {
        let (reply, answer) = oneshot::channel();
        let starts_batch = {
            let mut waiting = self.waiting.lock();
            let ahead = waiting.len();
            waiting.push(Request { input, reply });
            ahead.is_multiple_of(LARGEST_BATCH)
        };
        if starts_batch {
            let waiting = self.waiting.clone();
            let turns = self.turns.clone();
            // The batch has its own task, so that it goes on even if this caller hangs up.
            tokio::spawn(async move {
                let _turn = turns.acquire().await;
                let (inputs, replies): (Vec<_>, Vec<_>) = take_batch(&waiting)
                    .into_iter()
                    .map(|request| (request.input, request.reply))
                    .unzip();
                // After a timeout the replies are dropped, which each caller sees as an error.
                if let Ok(outcome) = tokio::time::timeout(LONGEST_WORK, work(inputs)).await {
                    send_replies(replies, outcome);
                }
            });
        }
        match answer.await {
            Ok(outcome) => outcome,
            Err(_) => Err(Error::unavailable("the database did not answer")),
        }
    }
}

fn take_batch<I, O>(waiting: &Mutex<Vec<Request<I, O>>>) -> Vec<Request<I, O>> {
    let mut waiting = waiting.lock();
    let count = waiting.len().min(LARGEST_BATCH);
    waiting.drain(..count).collect()
}

/// Gives each caller its output, or all of them the error. Those who have hung up are passed over.
fn send_replies<O>(replies: Vec<oneshot::Sender<Result<O>>>, outcome: Result<Vec<O>>) {
    match outcome {
        Ok(outputs) => {
            for (reply, output) in replies.into_iter().zip(outputs) {
                let _ = reply.send(Ok(output));
            }
        }
        Err(error) => {
            for reply in replies {
                let _ = reply.send(Err(error.clone()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::try_join_all;

    use super::*;

    struct Answer {
        input: usize,
        batch_size: usize,
    }

    #[tokio::test]
    async fn each_caller_gets_its_own_answer_from_few_batches() {
        let batcher = Batcher::<usize, Answer>::default();
        let work = async |inputs: Vec<usize>| {
            let batch_size = inputs.len();
            let answers = inputs.into_iter().map(|input| Answer { input, batch_size });
            Ok(answers.collect())
        };
        let calls = (0..600).map(|input| batcher.join(input, work));
        let answers = try_join_all(calls).await.unwrap();

        assert!(answers.iter().map(|answer| answer.input).eq(0..600));
        assert_eq!(answers[0].batch_size, LARGEST_BATCH);
        assert_eq!(answers[599].batch_size, 600 % LARGEST_BATCH);
    }
}
