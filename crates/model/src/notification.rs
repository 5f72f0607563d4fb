//! Messages to a job's owner, by e-mail or Slack.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::auth::secret::SecretString;
use crate::job::JobState;
use crate::reason::ReasonCode;
use crate::{is_default, word_enum};

word_enum!(
    /// `start` is the first start, and `end` any end. `stall` and `hold` need the job's `stall` or `holdOnFailure`.
    /// `budget` means that a budget on which it draws is low or spent.
    Occasion { Start = "start", End = "end", Fail = "fail", Stall = "stall", Hold = "hold", Budget = "budget" }
);

impl Occasion {
    /// Returns what an event with this state and reason can be the occasion for, the most telling first.
    pub fn of_event(state: JobState, code: &ReasonCode) -> Vec<Self> {
        let mut occasions = Vec::new();
        match code {
            ReasonCode::BudgetLow | ReasonCode::BudgetSpent => return vec![Self::Budget],
            ReasonCode::HeldAfterFailure => occasions.push(Self::Hold),
            // A run that is being stopped for a stall is told of once it has ended.
            ReasonCode::Stalled if state != JobState::Stopping => occasions.push(Self::Stall),
            _ => {}
        }
        match state {
            JobState::Running => occasions.push(Self::Start),
            JobState::Failed => occasions.extend([Self::Fail, Self::End]),
            JobState::Succeeded | JobState::Cancelled => occasions.push(Self::End),
            _ => {}
        }
        occasions
    }
}

/// When and where a job's owner hears of it. Input may also be the list of occasions alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", default)]
pub struct Notify {
    /// The default is the owner's own choice, and an empty list sends nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<Vec<Occasion>>,
    /// In place of the owner's own address.
    #[serde(skip_serializing_if = "is_default")]
    pub email: Option<String>,
}

crate::input::with_short_form!(Notify, expand_notify);

fn expand_notify(short: serde_json::Value) -> serde_json::Value {
    serde_json::json!({"when": short})
}

/// Where a user's notifications go.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NotificationSettings {
    /// The occasions for jobs that name none.
    pub when: Vec<Occasion>,
    pub email: Option<String>,
    /// The URL itself is never shown.
    pub has_slack: bool,
    /// How many messages have not been delivered yet.
    pub pending: i64,
    /// Why the latest try has failed, if it has.
    pub last_error: Option<String>,
}

/// Fields left out stay as they are. An empty text removes an address.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({"when": ["fail", "hold"]}))]
pub struct NotificationPatch {
    pub when: Option<Vec<Occasion>>,
    pub email: Option<String>,
    /// The URL of an incoming webhook, which `webhooks.allow` has to cover.
    pub slack_url: Option<SecretString>,
}
