//! Giving up on the runs of a silent cluster, where its settings ask for that.

use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::reason::ReasonCode;
use regatta_model::units::duration::Period;

use super::Runs;
use crate::app::{ClusterControl, Result};
use crate::db::runs::{self, tasks};
use crate::db::{self, clusters, jobs};

impl Runs {
    pub async fn expire_leases_once(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        let (now, mut expired) = (db::now(&mut connection).await?, Vec::new());
        for cluster in clusters::named(&mut connection, None)
            .await?
            .into_iter()
            .filter(|cluster| cluster.trouble().is_some())
        {
            if let Some(expiry) = cluster
                .settings
                .lease_expiry
                .filter(|expiry| now - cluster.healthy_at > expiry.as_delta())
            {
                expired.push((
                    self.control_of(&cluster.settings.name),
                    expiry,
                    crate::db::runs::leases::revisions(&mut connection, &cluster.settings.name)
                        .await?,
                ));
            }
        }
        drop(connection);
        for (control, expiry, runs) in expired {
            for (run, ..) in runs {
                match control.give_up_on(&run, expiry).await {
                    Err(error) if error.is_lasting() => {
                        tracing::error!(%error, %run, "could not give up on a run")
                    }
                    outcome => outcome?,
                }
            }
        }
        Ok(())
    }
}

impl ClusterControl {
    async fn give_up_on(&self, id: &RunId, expiry: Period) -> Result<()> {
        let mut tx = self.runs.db.main.begin().await?;
        // It may have come back while its other runs were being given up on.
        if clusters::named(&mut tx, Some(&self.cluster))
            .await?
            .iter()
            .all(|cluster| cluster.trouble().is_none())
        {
            return Ok(());
        }
        let Some(job) = jobs::lock(&mut tx, &id.job).await? else {
            return Ok(());
        };
        let Some(run) = runs::live(&mut tx, id, &self.cluster).await? else {
            return Ok(());
        };
        let message = format!(
            "Cluster {} was out of reach for more than {expiry}, and the run may still be going there.",
            self.cluster
        );
        // A run with no objects on record has not been released, and now never will be.
        let verdict = if run.objects.is_empty() {
            Verdict::Returned
        } else {
            Verdict::Interrupted
        };
        tasks::abandon(&mut tx, id, "its cluster was given up on").await?;
        if !run.objects.is_empty() {
            let what = "the rest of this output is missing, because its cluster was given up on";
            self.close_logs(&mut tx, id, what).await?;
        }
        self.end(
            &mut tx,
            id,
            job,
            run.outcome
                .unwrap_or_else(|| Outcome::new(verdict, ReasonCode::LeaseExpired, message)),
            false,
        )
        .await?;
        tx.commit().await?;
        self.runs.signals.jobs_changed();
        self.runs.signals.log_changed(&id.job);
        Ok(())
    }
}
