//! The names, ids and timestamps that PaddleFlow shows for queues, clusters and flavours.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

use super::paging::ListItem;
use super::{Call, Result, times};
use crate::app::catalogue::{EntryKind, EntryTimes};

/// Regatta's name for what PaddleFlow calls `default-queue` and `default-cluster`.
pub const DEFAULT_NAME: &str = "default";

#[derive(Clone, Copy)]
pub enum Entity {
    Cluster,
    Flavour,
    Queue,
}

impl Entity {
    fn as_str(self) -> &'static str {
        match self {
            Self::Cluster => "cluster",
            Self::Flavour => "flavour",
            Self::Queue => "queue",
        }
    }

    fn paddleflow_default(self) -> String {
        format!("default-{}", self.as_str())
    }

    /// Translates a name from Regatta to PaddleFlow.
    pub fn paddleflow_name(self, name: &str) -> String {
        if name == DEFAULT_NAME {
            self.paddleflow_default()
        } else {
            name.to_owned()
        }
    }

    /// Translates a name from PaddleFlow to Regatta. An empty name means the default.
    pub fn regatta_name(self, name: &str) -> String {
        if name.is_empty() || name == self.paddleflow_default() {
            DEFAULT_NAME.to_owned()
        } else {
            name.to_owned()
        }
    }

    /// Regatta knows these things only by name, so the id is a hash of the name.
    pub fn id(self, name: &str) -> String {
        let hash = digest(&SHA256, name.as_bytes());
        format!("{}-{}", self.as_str(), hex::encode(&hash.as_ref()[..4]))
    }
}

/// When each entity of one kind was created and last updated.
pub struct Timestamps {
    entity: Entity,
    by_name: HashMap<String, EntryTimes>,
}

impl Timestamps {
    pub async fn load(call: &Call, entity: Entity) -> Result<Self> {
        let kind = match entity {
            Entity::Cluster => EntryKind::Cluster,
            Entity::Flavour => EntryKind::Flavour,
            Entity::Queue => EntryKind::Queue,
        };
        let by_name = call.app.catalogue.timestamps(kind).await?;
        Ok(Self { entity, by_name })
    }

    /// Completes an entity's view with its id and its times.
    pub fn stamp(&self, name: &str, mut view: Value) -> ListItem {
        let entry = self.by_name.get(name).copied().unwrap_or_default();
        view["id"] = self.entity.id(name).into();
        view["createTime"] = times::format(entry.created_at).into();
        view["updateTime"] = times::format(entry.updated_at).into();
        ListItem::by_age(entry.created_at, name, view)
    }
}
