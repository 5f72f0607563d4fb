//! Lets the requests that arrive while one statement runs share the next.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};

use crate::app::{Error, Result};

const LARGEST: usize = 256;
/// A connection that has gone dead gives no error, and would hold up everyone.
const PATIENCE: Duration = Duration::from_secs(15);

type Waiting<I, O> = Vec<(I, oneshot::Sender<Result<O>>)>;

pub struct Batcher<I, O, const AT_ONCE: usize = 1> {
    waiting: Arc<Mutex<Waiting<I, O>>>,
    turns: Arc<Semaphore>,
}

impl<I, O, const AT_ONCE: usize> Default for Batcher<I, O, AT_ONCE> {
    fn default() -> Self {
        Self {
            waiting: Arc::default(),
            turns: Arc::new(Semaphore::new(AT_ONCE)),
        }
    }
}

impl<I: Send + 'static, O: Send + 'static, const AT_ONCE: usize> Batcher<I, O, AT_ONCE> {
    /// Some caller's `work`, begun after this call, gets the inputs of several and gives an output for each.
    pub async fn join<F>(
        &self,
        input: I,
        work: impl FnOnce(Vec<I>) -> F + Send + 'static,
    ) -> Result<O>
    where
        F: Future<Output = Result<Vec<O>>> + Send,
    {
        let (reply, answer) = oneshot::channel();
        let leads = {
            let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            waiting.push((input, reply));
            (waiting.len() - 1).is_multiple_of(LARGEST)
        };
        if leads {
            let (waiting, turns) = (self.waiting.clone(), self.turns.clone());
            // A task of its own, so that a caller who hangs up takes no other's work along.
            tokio::spawn(async move {
                let _turn = turns.acquire().await;
                let (inputs, replies): (Vec<_>, Vec<_>) = {
                    let mut waiting = waiting.lock().unwrap_or_else(PoisonError::into_inner);
                    let count = waiting.len().min(LARGEST);
                    waiting.drain(..count).unzip()
                };
                match tokio::time::timeout(PATIENCE, work(inputs)).await {
                    Ok(Ok(outputs)) => replies
                        .into_iter()
                        .zip(outputs)
                        .for_each(|(reply, own)| drop(reply.send(Ok(own)))),
                    Ok(Err(error)) => replies
                        .into_iter()
                        .for_each(|reply| drop(reply.send(Err(error.clone())))),
                    Err(_) => {}
                }
            });
        }
        answer
            .await
            .map_err(|_| Error::unavailable("the database did not answer"))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_caller_gets_its_own_answer_from_few_batches() {
        let batcher = Batcher::<_, _>::default();
        let work = async |inputs: Vec<usize>| {
            Ok(inputs.iter().map(|input| (*input, inputs.len())).collect())
        };
        let answers =
            futures::future::try_join_all((0..600).map(|input| batcher.join(input, work)))
                .await
                .unwrap();
        assert!(answers.iter().map(|(input, _)| *input).eq(0..600));
        assert_eq!((answers[0].1, answers[599].1), (LARGEST, 600 % LARGEST));
    }
}
