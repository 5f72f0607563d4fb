//! The inputs of rendering other than the job itself.

use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::RunId;
use regatta_model::protocol::RunSettings;

/// The run that a job is rendered for, and the place where it will run.
pub struct Context<'a> {
    pub run: &'a RunId,
    pub owner: &'a str,
    pub installation: &'a str,
    pub cluster: &'a str,
    pub info: &'a ClusterInfo,
    pub namespace: &'a str,
    pub run_settings: &'a RunSettings,
    /// The values of the job's `secrets`, in the same order. With `None`, the run's Secret is
    /// rendered without values.
    pub secret_values: Option<&'a [Option<SecretString>]>,
    /// By these 32 random hex digits, the run's pods know one another. They are left out with `None`.
    pub peer_key: Option<&'a SecretString>,
}

/// What a job is rendered for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The objects are created, or shown as they would be.
    Running,
    /// The objects are only checked and charged for, so one Job may stand for many that are alike.
    Planning,
}
