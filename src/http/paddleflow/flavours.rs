//! The routes for flavours.
//!
//! PaddleFlow comes with three *stock* flavours. They are not stored, but this API acts as if they
//! were, until a flavour of the same name is registered.

use axum::Json;
use regatta_model::queue::Flavour;
use regatta_model::text::quoted;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};
use serde_json::{Value, json};

use super::entity::{Entity, Timestamps};
use super::failure::Recode;
use super::fields::Fields;
use super::paging::{self, ListItem, all_pages};
use super::request::{Call, Posted};
use super::{Code, Failure, Reply, Result, amounts};
use crate::app::Error;

pub struct StockFlavour {
    name: &'static str,
    cpus: u64,
    memory_gib: u64,
    gpus: u64,
}

pub const SMALLEST: StockFlavour = StockFlavour {
    name: "flavour1",
    cpus: 1,
    memory_gib: 1,
    gpus: 0,
};

const STOCK_FLAVOURS: [StockFlavour; 3] = [
    SMALLEST,
    StockFlavour {
        name: "flavour2",
        cpus: 4,
        memory_gib: 8,
        gpus: 1,
    },
    StockFlavour {
        name: "flavour3",
        cpus: 4,
        memory_gib: 8,
        gpus: 2,
    },
];

impl StockFlavour {
    pub fn resources(&self) -> Resources {
        let mut amounts = vec![
            (CPU, Quantity::from_units(self.cpus)),
            (MEMORY, Quantity::from_units(self.memory_gib << 30)),
        ];
        if self.gpus > 0 {
            amounts.push((GPU, Quantity::from_units(self.gpus)));
        }
        amounts.into_iter().collect()
    }
}

fn with_flavour_codes<T>(result: Result<T, impl Into<Failure>>) -> Result<T> {
    result
        .recode(Code::InvalidArguments, Code::FlavourInvalidField)
        .recode(Code::AccessDenied, Code::ActionNotAllowed)
        .recode(Code::RecordNotFound, Code::FlavourNotFound)
}

/// Lists the registered flavours, and the stock ones that they do not replace.
pub async fn all(call: &Call) -> Result<Vec<Flavour>> {
    let catalogue = &call.app.catalogue;
    let mut flavours = all_pages(async |page| catalogue.list_flavours(&page).await).await?;
    for stock in STOCK_FLAVOURS {
        if flavours.iter().all(|flavour| flavour.name != stock.name) {
            flavours.push(Flavour {
                name: stock.name.to_owned(),
                resources: stock.resources(),
            });
        }
    }
    Ok(flavours)
}

pub fn find<'a>(flavours: &'a [Flavour], name: &str) -> Result<&'a Flavour> {
    let found = flavours.iter().find(|flavour| flavour.name == name);
    found.ok_or_else(|| {
        let message = format!("There is no flavour {}.", quoted(name));
        Failure::new(Code::FlavourNotFound, message)
    })
}

/// Finds the flavour that the path names.
async fn find_named(call: &Call) -> Result<Flavour> {
    let flavours = all(call).await?;
    find(&flavours, &call.name).cloned()
}

fn list_item(flavour: &Flavour, timestamps: &Timestamps) -> ListItem {
    let mut view = amounts::flavour_view(&flavour.resources);
    view["name"] = flavour.name.as_str().into();
    // These routes give the field even if the flavour has no scalar resources.
    if view.get("scalarResources").is_none() {
        view["scalarResources"] = Value::Null;
    }
    timestamps.stamp(&flavour.name, view)
}

/// Every flavour is good in every cluster, so a cluster that a request names only has to exist.
async fn check_cluster(call: &Call, name: Option<&str>) -> Result<()> {
    if let Some(name) = name {
        let name = Entity::Cluster.regatta_name(name);
        let found = call.app.clusters.cluster(&call.caller, &name).await;
        found.recode(Code::RecordNotFound, Code::ClusterNameNotFound)?;
    }
    Ok(())
}

fn read_resources(fields: &Fields, base: &Resources) -> Result<Resources> {
    let resources = with_flavour_codes(amounts::read_over(fields, base))?;
    if !amounts::has_cpu_and_memory(&resources) {
        let message = "A flavour needs both `cpu` and `mem`.";
        return Err(Failure::new(Code::FlavourInvalidField, message));
    }
    Ok(resources)
}

pub async fn create(Posted { call, fields }: Posted) -> Reply {
    let Some(name) = fields.optional_text("name")? else {
        let message = "A flavour needs a `name`.";
        return Err(Failure::new(Code::FlavourNameEmpty, message));
    };
    check_cluster(&call, fields.optional_text("clusterName")?.as_deref()).await?;
    let resources = read_resources(&fields, &Resources::default())?;
    let flavour = Flavour { name, resources };
    let catalogue = &call.app.catalogue;
    let created = with_flavour_codes(catalogue.create_flavour(&call.caller, flavour).await)?;
    Ok(Json(json!({"name": created.name})))
}

pub async fn list(call: Call) -> Reply {
    check_cluster(&call, call.query("clusterName")).await?;
    let mut flavours = all(&call).await?;
    if let Some(part) = call.query("name") {
        flavours.retain(|flavour| flavour.name.contains(part));
    }
    let timestamps = Timestamps::load(&call, Entity::Flavour).await?;
    let items = flavours
        .iter()
        .map(|flavour| list_item(flavour, &timestamps))
        .collect();
    paging::reply_from_list(&call, "flavourList", items)
}

pub async fn get(call: Call) -> Reply {
    let flavour = find_named(&call).await?;
    let timestamps = Timestamps::load(&call, Entity::Flavour).await?;
    Ok(Json(list_item(&flavour, &timestamps).view))
}

pub async fn update(Posted { call, fields }: Posted) -> Reply {
    check_cluster(&call, fields.optional_text("clusterName")?.as_deref()).await?;
    let Flavour {
        name,
        resources: old,
    } = find_named(&call).await?;
    let resources = read_resources(&fields, &old)?;

    let catalogue = &call.app.catalogue;
    let is_registered = catalogue.flavour(&name).await.is_ok();
    let stored = if is_registered {
        let patch = json!({"resources": amounts::merge_patch(&old, &resources)});
        catalogue
            .update_flavour(&call.caller, &name, (&patch).into())
            .await
    } else {
        // A stock flavour is changed by registering one in its place.
        let flavour = Flavour { name, resources };
        catalogue.create_flavour(&call.caller, flavour).await
    };
    with_flavour_codes(stored)?;
    get(call).await
}

pub async fn delete(call: Call) -> Result<()> {
    let flavour = find_named(&call).await?;
    let catalogue = &call.app.catalogue;
    match catalogue.delete_flavour(&call.caller, &flavour.name).await {
        // The flavour was found above, so one that is not stored is a stock flavour.
        Err(Error::NotFound(_)) => {
            let message = "A stock flavour can be changed, but not deleted.";
            Err(Failure::new(Code::ActionNotAllowed, message))
        }
        outcome => with_flavour_codes(outcome),
    }
}
