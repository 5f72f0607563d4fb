//! Asks a run's agents about their programs, for the rules on holds, stalls and warnings.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryFutureExt};
use regatta_agent::wire::{Folder, Reply, Request, Stage};
use regatta_model::DateTime;
use regatta_model::job::spec::WarningSignal;
use regatta_model::storage::ResultKind;
use regatta_model::units::duration::Period;
use tokio::time::Instant;

use super::attendant::Attendant;
use super::selection::Listing;
use super::{Attendants, Trouble, ask_server};

const LOOK_DEADLINE: Duration = Duration::from_secs(30);

/// The failure of a program whose agent keeps its container.
#[derive(Clone, Copy, Debug)]
pub struct HeldFailure {
    pub exit_code: i32,
    pub is_out_of_memory: bool,
    /// The node's time orders the failure among those in pods' statuses.
    pub node_time: DateTime,
    pub since: Instant,
}

impl Attendants {
    /// Lists the failures whose containers are held, each with its pod's UID.
    pub fn held(&self) -> impl Iterator<Item = (&String, HeldFailure)> {
        let attending = self.running.iter();
        attending.filter_map(|(start, one)| Some((&start.pod_uid, *one.attendant.held.get()?)))
    }

    /// Asks the agents now, since an attendant without a standing connection learns of a hold late.
    pub async fn look_for_holds(&self) {
        let unknown = self
            .attendants()
            .filter(|attendant| attendant.held.get().is_none());
        let looks = unknown.map(|attendant| async {
            let _turn = attendant.context.transfers.acquire().await;
            attendant.look_for_hold().await
        });
        let _ = tokio::time::timeout(LOOK_DEADLINE, join_all(looks)).await;
    }

    /// Returns how long ago any program last printed or changed a result, if every agent answers.
    pub async fn shortest_silence(&self, has_checkpoints: bool) -> Option<Duration> {
        let probes = self
            .attendants()
            .map(|attendant| attendant.silence(has_checkpoints));
        let mut probes: FuturesUnordered<_> = probes.collect();
        let mut shortest = None;
        while let Some(answer) = probes.next().await {
            let silence = answer
                .inspect_err(|trouble| tracing::debug!(%trouble, "an agent did not answer"))
                .ok()?;
            shortest = Some(silence.min(shortest.unwrap_or(silence)));
        }
        shortest
    }

    /// Has Python programs print their stacks and end. All are stopped first, since one rank's end
    /// would wake the others from the very call that they hang in.
    pub async fn dump_stacks(&self) {
        for request in [Request::Freeze, Request::DumpStacks] {
            self.tell_all(request).await;
        }
    }

    /// Warns the programs of a timeout, and tells whether every agent has been reached.
    pub async fn warn(&self, signal: WarningSignal, timeout: Period) -> bool {
        let request = Request::Warn {
            signal: signal.number_on_linux().into(),
            timeout: timeout.0.as_secs(),
        };
        self.tell_all(request).await
    }

    async fn tell_all(&self, request: Request) -> bool {
        let calls = self.attendants().map(|attendant| async {
            let _turn = attendant.context.transfers.acquire().await;
            let order = request.clone();
            attendant
                .connect()
                .and_then(|mut agent| async move { agent.call(order).await })
                .await
                .inspect_err(|trouble| tracing::warn!(%trouble, ?request, "an agent has not taken a request"))
        });
        let answers = join_all(calls).await;
        !answers.is_empty() && answers.iter().all(Result::is_ok)
    }

    fn attendants(&self) -> impl Iterator<Item = &Arc<Attendant>> {
        self.running.values().map(|attending| &attending.attendant)
    }
}

impl Attendant {
    /// Notes it if the agent holds the container of a program that has ended.
    pub(super) async fn look_for_hold(&self) -> Result<(), Trouble> {
        let status = self.connect().await?.status().await?.0;
        if let Some(held) = status.held {
            let age = Duration::from_nanos(status.now.saturating_sub(held.since));
            self.held.get_or_init(|| HeldFailure {
                exit_code: held.exit_code.into(),
                is_out_of_memory: held.is_out_of_memory,
                node_time: DateTime::from_timestamp_nanos(held.since as i64),
                since: Instant::now().checked_sub(age).unwrap_or_else(Instant::now),
            });
            self.news.send_modify(|_| {});
        }
        Ok(())
    }

    async fn silence(&self, has_checkpoints: bool) -> Result<Duration, Trouble> {
        let _turn = self.context.transfers.acquire().await;
        let mut agent = self.connect().await?;
        let mut changed_at = 0;
        if has_checkpoints {
            let note = |entry| {
                if let Reply::File(file) = entry {
                    changed_at = file.changed_at.max(changed_at);
                }
            };
            agent.list(Folder::Checkpoints, "", u64::MAX, note).await?;
        }
        if self.work.outputs {
            let wishes =
                ask_server(|| self.context.store.wishes(&self.task, ResultKind::Output)).await?;
            let listing = Listing::of(&mut agent, ResultKind::Output, &wishes).await?;
            let times = listing.files.values().map(|found| found.file.changed_at);
            changed_at = times.fold(changed_at, u64::max);
        }
        let (status, stage) = agent.status().await?;
        // Files are on their way in or out, which is not the program's silence.
        if stage != Stage::Running {
            return Ok(Duration::ZERO);
        }
        Ok(Duration::from_nanos(
            status.now.saturating_sub(status.printed_at.max(changed_at)),
        ))
    }
}
