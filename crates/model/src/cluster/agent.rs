//! How a cluster's pods get the agent, and why they may not.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::ClusterInfo;

/// What an executor can do about the agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentInfo {
    /// An executor that was not built for Linux carries none.
    pub carried: Option<CarriedAgent>,
    /// Jobs that need the agent copy it from here, unless the cluster has an `agentImage`.
    pub image: Option<String>,
    /// Each sentence names a right that the executor lacks, and says how to grant it.
    pub missing_rights: Vec<String>,
}

/// The program that an executor puts in ConfigMaps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CarriedAgent {
    /// A hash of the program.
    pub version: String,
    /// How many ConfigMaps it takes.
    pub parts: usize,
    /// What the nodes that can run it have in their label `kubernetes.io/arch`.
    pub architecture: String,
    /// The cluster's nodes are known, and all can run it.
    pub fits_all_nodes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentSource<'a> {
    /// The local back end runs Regatta's own program.
    Local,
    Image(&'a str),
    ConfigMaps(&'a CarriedAgent),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum NoAgent {
    #[error("the cluster has `agent: false`")]
    TurnedOff,
    #[error("the cluster's executor is too old to have one; upgrade it")]
    OldExecutor,
    #[error("the cluster's executor was built without one; set the cluster's `agentImage`")]
    NotCarried,
}

/// Whether a cluster's jobs get Regatta's agent.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    /// Jobs that need the agent can run here.
    pub available: bool,
    /// What keeps some or all jobs from the agent, and how to mend it.
    pub troubles: Vec<String>,
}

impl ClusterInfo {
    pub fn agent_source(&self) -> Result<AgentSource<'_>, NoAgent> {
        if self.preferences.agent == Some(false) {
            return Err(NoAgent::TurnedOff);
        }
        let agent = self.agent.as_ref().ok_or(NoAgent::OldExecutor)?;
        if self.local {
            return Ok(AgentSource::Local);
        }
        if let Some(image) = self
            .preferences
            .agent_image
            .as_ref()
            .or(agent.image.as_ref())
        {
            return Ok(AgentSource::Image(image));
        }
        let carried = agent.carried.as_ref().ok_or(NoAgent::NotCarried)?;
        Ok(AgentSource::ConfigMaps(carried))
    }

    /// Returns where the agent comes from for jobs that can do without it. They must never fail for
    /// its sake, so they pull an image only if an administrator has named it for this cluster.
    pub fn optional_agent_source(&self) -> Option<AgentSource<'_>> {
        match self.agent_source().ok()? {
            // The local back end loses no output.
            AgentSource::Local => None,
            image @ AgentSource::Image(_) if self.preferences.agent_image.is_some() => Some(image),
            AgentSource::Image(_) | AgentSource::ConfigMaps(_) => {
                let carried = self.agent.as_ref()?.carried.as_ref()?;
                carried
                    .fits_all_nodes
                    .then_some(AgentSource::ConfigMaps(carried))
            }
        }
    }

    /// Pretends that the cluster can give pods the agent, for objects that are only checked or shown.
    pub fn assume_agent(&mut self) {
        self.preferences.agent = None;
        if self.agent_source().is_err() {
            self.agent.get_or_insert_default().image = Some("regatta".to_owned());
        }
    }

    pub fn agent_status(&self) -> AgentStatus {
        let source = match self.agent_source() {
            Ok(source) => source,
            Err(why) => {
                let troubles = vec![format!("No job gets the agent, since {why}.")];
                return AgentStatus {
                    available: false,
                    troubles,
                };
            }
        };
        let mut troubles: Vec<String> = self
            .agent
            .iter()
            .flat_map(|agent| agent.missing_rights.clone())
            .collect();
        if source != AgentSource::Local && self.optional_agent_source().is_none() {
            let sentence = "Only jobs that need the agent get it, since not all nodes are known to \
                            run Linux on the executor's architecture. Set the cluster's `agentImage`.";
            troubles.push(sentence.to_owned());
        }
        AgentStatus {
            available: true,
            troubles,
        }
    }
}
