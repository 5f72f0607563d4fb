//! How the model's types are held in columns.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef};
use sqlx::types::Json;
use sqlx::{Decode, Encode, Postgres, Type};

use crate::auth::{Role, TokenKind, UserKind};
use crate::cluster::node::Capacity;
use crate::cluster::{self, ClusterInfo, ClusterSettings};
use crate::job::JobState;
use crate::job::demand::Demand;
use crate::job::log::Stream;
use crate::job::run::{Outcome, RunState, Task};
use crate::job::spec::{ArrayPlace, Condition, JobSpec};
use crate::queue::volume::Volume;
use crate::queue::{Pool, Queue};
use crate::reason::Reason;
use crate::units::resources::Resources;

macro_rules! columns {
    ($($name:ty),+ as $carrier:ty, |$own:ident| $encode:expr, |$carried:ident| $decode:expr) => {$(
        impl Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                <$carrier as Type<Postgres>>::type_info()
            }
        }

        impl PgHasArrayType for $name {
            fn array_type_info() -> PgTypeInfo {
                <$carrier as PgHasArrayType>::array_type_info()
            }
        }

        impl Encode<'_, Postgres> for $name {
            fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                let $own = self;
                Encode::<Postgres>::encode($encode, buffer)
            }
        }

        impl Decode<'_, Postgres> for $name {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                let $carried = <$carrier as Decode<Postgres>>::decode(value)?;
                Ok($decode)
            }
        }
    )+};
}

columns!(
    cluster::Connection,
    Condition,
    JobState,
    Role,
    RunState,
    TokenKind,
    UserKind as String,
    |word| word.as_str(),
    |text| text.parse()?
);
columns!(
    ArrayPlace,
    Pool,
    Capacity,
    ClusterInfo,
    ClusterSettings,
    Demand,
    JobSpec,
    Outcome,
    Queue,
    Reason,
    Resources,
    Stream,
    Task,
    Volume as Json<Self>,
    |value| Json(value),
    |json| json.0
);
