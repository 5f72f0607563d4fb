//! Flavours. PaddleFlow's three stock ones exist here until they are registered with other sizes.

use regatta_model::queue::Flavour;
use regatta_model::text::quoted;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, GPU, MEMORY, Resources};
use serde_json::{Value, json};

use super::failure::Recode;
use super::fields::Fields;
use super::request::{Call, Posted, all};
use super::words::{amounts, is_sized, our_name, replacing, spell, stamped};
use super::{Answer, Failure, Reply};

const CODES: &[(&str, &str)] = &[
    ("InvalidArguments", "FlavourInvalidField"),
    ("AccessDenied", "ActionNotAllowed"),
    ("RecordNotFound", "FlavourNotFound"),
];

pub fn sized(cpus: u64, gib: u64, gpus: u64) -> Resources {
    let amounts = [(CPU, cpus), (MEMORY, gib << 30), (GPU, gpus)]
        .into_iter()
        .filter(|(_, amount)| *amount > 0);
    amounts
        .map(|(name, amount)| (name, Quantity::from_units(amount)))
        .collect()
}

pub async fn known(call: &Call) -> Answer<Vec<Flavour>> {
    let mut flavours = all(async |paging| call.app.catalogue.list_flavours(&paging).await).await?;
    for (name, resources) in [
        ("flavour1", sized(1, 1, 0)),
        ("flavour2", sized(4, 8, 1)),
        ("flavour3", sized(4, 8, 2)),
    ] {
        if flavours.iter().all(|flavour| flavour.name != name) {
            flavours.push(Flavour {
                name: name.to_owned(),
                resources,
            });
        }
    }
    Ok(flavours)
}

pub fn find<'a>(known: &'a [Flavour], name: &str) -> Answer<&'a Flavour> {
    known
        .iter()
        .find(|flavour| flavour.name == name)
        .ok_or_else(|| {
            Failure::of(
                "FlavourNotFound",
                format!("There is no flavour {}.", quoted(name)),
            )
        })
}

async fn views(call: &Call, flavours: &[Flavour]) -> Answer<Vec<(String, Value)>> {
    let timestamps = call.app.catalogue.timestamps("flavour").await?;
    let view = |flavour: &Flavour| {
        let mut item = spell(&flavour.resources, "");
        (item["name"], item["scalarResources"]) =
            (flavour.name.as_str().into(), item["scalarResources"].take());
        stamped(
            "flavour",
            &flavour.name,
            timestamps.get(&flavour.name),
            item,
        )
    };
    Ok(flavours.iter().map(view).collect())
}

/// Every flavour is good in every cluster.
async fn check_cluster(call: &Call, name: Option<&str>) -> Answer<()> {
    match name {
        Some(name) => call
            .app
            .clusters
            .cluster(&call.caller, &our_name("cluster", name))
            .await
            .recode(&[("RecordNotFound", "ClusterNameNotFound")])
            .map(drop),
        None => Ok(()),
    }
}

fn read(fields: &Fields, base: &Resources) -> Answer<Resources> {
    let resources = amounts(fields, base).recode(CODES)?;
    if is_sized(&resources) {
        Ok(resources)
    } else {
        Err(Failure::of(
            "FlavourInvalidField",
            "A flavour needs both `cpu` and `mem`.",
        ))
    }
}

pub async fn create(Posted(call, fields): Posted) -> Reply {
    let name = fields
        .given("name")?
        .ok_or_else(|| Failure::of("FlavourNameEmpty", "A flavour needs a `name`."))?;
    check_cluster(&call, fields.given("clusterName")?.as_deref()).await?;
    let flavour = Flavour {
        name,
        resources: read(&fields, &Resources::default())?,
    };
    Ok(json!({"name": call.app.catalogue.create_flavour(&call.caller, flavour).await.recode(CODES)?.name}).into())
}

pub async fn list(call: Call) -> Reply {
    check_cluster(&call, call.query("clusterName")).await?;
    let mut flavours = known(&call).await?;
    flavours.retain(|flavour| {
        flavour
            .name
            .contains(call.query("name").unwrap_or_default())
    });
    call.page_of("flavourList", views(&call, &flavours).await?)
}

pub async fn get(call: Call) -> Reply {
    let flavour = find(&known(&call).await?, &call.name)?.clone();
    Ok(views(&call, &[flavour]).await?.remove(0).1.into())
}

pub async fn update(Posted(call, fields): Posted) -> Reply {
    check_cluster(&call, fields.given("clusterName")?.as_deref()).await?;
    let old = find(&known(&call).await?, &call.name)?.resources.clone();
    let resources = read(&fields, &old)?;
    match call.app.catalogue.flavour(&call.name).await {
        Ok(_) => {
            call.app
                .catalogue
                .update_flavour(
                    &call.caller,
                    &call.name,
                    (&json!({"resources": replacing(&old, &resources)})).into(),
                )
                .await
        }
        Err(_) => {
            call.app
                .catalogue
                .create_flavour(
                    &call.caller,
                    Flavour {
                        name: call.name.clone(),
                        resources,
                    },
                )
                .await
        }
    }
    .recode(CODES)?;
    get(call).await
}

pub async fn delete(call: Call) -> Answer<()> {
    find(&known(&call).await?, &call.name)?;
    call.app
        .catalogue
        .delete_flavour(&call.caller, &call.name)
        .await
        .map_err(|error| match error {
            crate::app::Error::NotFound(_) => Failure::of(
                "ActionNotAllowed",
                "A stock flavour can be changed, but not deleted.",
            ),
            other => other.into(),
        })
        .recode(CODES)
}
