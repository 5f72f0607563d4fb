//! Lets sqlx read and write the model's types as PostgreSQL columns. An enum of words is stored as
//! text, and a struct as JSON.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef};
use sqlx::types::Json;
use sqlx::{Decode, Encode, Postgres, Type};

use crate::auth::{Role, TokenKind, UserKind};
use crate::cluster::node::{Capacity, Node};
use crate::cluster::window::MaintenanceWindow;
use crate::cluster::{self, ClusterInfo, ClusterSettings};
use crate::job::JobState;
use crate::job::demand::Demand;
use crate::job::log::Stream;
use crate::job::progress::JobProgress;
use crate::job::run::Hold;
use crate::job::run::{Outcome, RunState, Task};
use crate::job::spec::{ArrayPlace, Condition, JobSpec};
use crate::queue::cohort::Cohort;
use crate::queue::volume::Volume;
use crate::queue::{Pool, Queue};
use crate::reason::Reason;
use crate::units::resources::Resources;

/// Gives a type the column type and the array type of `$stored`.
macro_rules! column_type {
    ($name:ty, $stored:ty) => {
        impl Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                <$stored as Type<Postgres>>::type_info()
            }
        }

        impl PgHasArrayType for $name {
            fn array_type_info() -> PgTypeInfo {
                <$stored as PgHasArrayType>::array_type_info()
            }
        }
    };
}

/// Stores each of these enums as its word.
macro_rules! text_columns {
    ($($name:ty),+ $(,)?) => {$(
        column_type!($name, String);

        impl Encode<'_, Postgres> for $name {
            fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                Encode::<Postgres>::encode(self.as_str(), buffer)
            }
        }

        impl Decode<'_, Postgres> for $name {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                let word = <String as Decode<Postgres>>::decode(value)?;
                Ok(word.parse()?)
            }
        }
    )+};
}

/// Stores each of these types as JSON.
macro_rules! json_columns {
    ($($name:ty),+ $(,)?) => {$(
        column_type!($name, Json<Self>);

        impl Encode<'_, Postgres> for $name {
            fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                Encode::<Postgres>::encode(Json(self), buffer)
            }
        }

        impl Decode<'_, Postgres> for $name {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                let json = <Json<Self> as Decode<Postgres>>::decode(value)?;
                Ok(json.0)
            }
        }
    )+};
}

text_columns!(
    cluster::Connection,
    Condition,
    JobState,
    Role,
    RunState,
    TokenKind,
    UserKind
);
json_columns!(
    ArrayPlace,
    Pool,
    Capacity,
    ClusterInfo,
    ClusterSettings,
    Cohort,
    Demand,
    Hold,
    JobProgress,
    JobSpec,
    MaintenanceWindow,
    Node,
    Outcome,
    Queue,
    Reason,
    Resources,
    Stream,
    Task,
    Volume
);
