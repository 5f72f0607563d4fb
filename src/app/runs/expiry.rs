//! Giving up on the runs of a silent cluster, where its setting `leaseExpiry` asks for that.

use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_model::units::duration::Period;

use super::Runs;
use super::ending::RunEnd;
use crate::app::{ClusterControl, Result};
use crate::db::runs::{self, leases, tasks};
use crate::db::{self, clusters, jobs};

/// A cluster that has been out of reach for longer than its `expiry`, with its live runs.
struct ExpiredCluster {
    name: String,
    expiry: Period,
    runs: Vec<RunId>,
}

impl Runs {
    pub async fn expire_leases_once(&self) -> Result<()> {
        for cluster in self.expired_clusters().await? {
            let control = self.control_of(&cluster.name);
            for run in &cluster.runs {
                match control.give_up_on(run, cluster.expiry).await {
                    Ok(()) => {}
                    Err(error) if error.is_lasting() => {
                        tracing::error!(%error, %run, "could not give up on a run");
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn expired_clusters(&self) -> Result<Vec<ExpiredCluster>> {
        let mut connection = self.db.main.acquire().await?;
        let now = db::now(&mut connection).await?;
        let mut expired = Vec::new();
        for cluster in clusters::named(&mut connection, None).await? {
            let Some(expiry) = cluster.settings.lease_expiry else {
                continue;
            };
            if cluster.trouble().is_some() && now - cluster.healthy_at > expiry.as_delta() {
                let name = cluster.settings.name;
                let live = leases::revisions(&mut connection, &name).await?;
                let runs = live.into_iter().map(|row| row.run).collect();
                expired.push(ExpiredCluster { name, expiry, runs });
            }
        }
        Ok(expired)
    }
}

impl ClusterControl {
    async fn give_up_on(&self, id: &RunId, expiry: Period) -> Result<()> {
        let mut tx = self.runs.db.main.begin().await?;
        // The cluster may have come back while its other runs were being given up on.
        let cluster = clusters::named(&mut tx, Some(&self.cluster)).await?.pop();
        if cluster.is_none_or(|row| row.trouble().is_none()) {
            return Ok(());
        }
        let Some(job) = jobs::lock(&mut tx, &id.job).await? else {
            return Ok(());
        };
        let Some(run) = runs::live(&mut tx, id, &self.cluster).await? else {
            return Ok(());
        };

        tasks::abandon(&mut tx, id, "its cluster was given up on").await?;
        // A run with no objects on record has not been released, and now never will be.
        let verdict = if run.objects.is_empty() {
            Verdict::Returned
        } else {
            let gap = "the rest of this output is missing, because its cluster was given up on";
            self.close_logs(&mut tx, id, gap).await?;
            Verdict::Interrupted
        };
        // A run that was already stopping or held keeps the outcome that it has.
        let outcome = run
            .outcome
            .or(run.hold.map(|hold| hold.outcome))
            .unwrap_or_else(|| {
                let message = format!(
                    "Cluster {} was out of reach for more than {expiry}, \
                 and the run may still be going there.",
                    self.cluster
                );
                Outcome::new(verdict, ReasonCode::LeaseExpired, message)
            });
        let end = RunEnd {
            outcome,
            logs_complete: false,
        };
        self.end_run(&mut tx, id, job, end).await?;
        tx.commit().await?;
        self.runs.signals.jobs_changed();
        self.runs.signals.log_changed(&id.job);
        Ok(())
    }
}
