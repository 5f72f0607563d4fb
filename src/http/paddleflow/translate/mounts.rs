//! The file systems that members mount, which become the volumes of the whole job.

use std::collections::{HashMap, HashSet};

use regatta_model::job::spec::Mount;
use regatta_model::queue::volume::Volume;
use regatta_model::text::quoted;
use serde_json::{Value, json};

use super::{Context, NamedMember, refuse};
use crate::http::paddleflow::fields::Fields;
use crate::http::paddleflow::{Result, volumes};

/// A job mounts far fewer paths than this, but each member may list them all again.
const MAX_LISTED_MOUNTS: usize = 10_000;

/// A member's `fs` and `extraFS`.
pub struct FileSystems {
    pub main: Option<FileSystem>,
    pub extra: Vec<FileSystem>,
}

impl FileSystems {
    pub fn read(member: &Fields, context: &Context) -> Result<Self> {
        let main_fields = member.object("fs")?;
        let extra_fields = member.objects("extraFS")?;

        let is_set = |field: &str| matches!(main_fields.optional_text(field), Ok(Some(_)));
        let main = if is_set("name") || is_set("id") {
            Some(FileSystem::read(&main_fields, context)?)
        } else {
            None
        };
        let mut extra = Vec::new();
        for fields in &extra_fields {
            extra.push(FileSystem::read(fields, context)?);
        }
        Ok(Self { main, extra })
    }

    /// Goes through all of them, the main one first.
    pub fn iter(&self) -> impl Iterator<Item = &FileSystem> {
        self.main.iter().chain(&self.extra)
    }
}

/// One file system that a member mounts.
pub struct FileSystem {
    pub mount: Mount,
    /// The mount as PaddleFlow shows it.
    pub view: Value,
}

impl FileSystem {
    fn read(fields: &Fields, context: &Context) -> Result<Self> {
        let name = fields.text("name")?;
        let mut id = fields.text("id")?;
        let Some(volume) = find_volume(&context.volumes, &name, &id) else {
            let given = if name.is_empty() { &id } else { &name };
            return refuse(format!(
                "{}: there is no file system {} that you can use.",
                fields.path("name"),
                quoted(given)
            ));
        };
        // Scripts spell the default path out, with the id that PaddleFlow would have made.
        if id.is_empty() {
            id = format!("fs-{}-{name}", context.user);
        }
        let path = fields
            .optional_text("mountPath")?
            .unwrap_or_else(|| format!("/home/paddleflow/storage/mnt/{id}"));
        let mount = Mount {
            name: volume.name.clone(),
            path: path.trim_end_matches('/').to_owned(),
            sub_path: fields.optional_text("subPath")?,
            read_only: fields.flag("readOnly")?,
        };

        let mut view = json!({
            "id": id,
            "name": volume.name,
            "type": volumes::type_of(volume),
            "mountPath": path,
            "readOnly": mount.read_only,
        });
        if let Some(host_path) = &volume.host_path {
            view["hostPath"] = json!(host_path);
        }
        if let Some(sub_path) = &mount.sub_path {
            view["subPath"] = json!(sub_path);
        }
        Ok(Self { mount, view })
    }
}

/// Finds a volume by its name, or by its id if no name is given.
fn find_volume<'a>(usable: &'a [Volume], name: &str, id: &str) -> Option<&'a Volume> {
    usable.iter().find(|volume| {
        if name.is_empty() {
            volumes::id_of(&volume.name) == id
        } else {
            volume.name == name
        }
    })
}

/// Refuses a request that lists too many file systems, before any of them is read.
pub fn check_count(members: &[Fields]) -> Result<()> {
    let count: usize = members
        .iter()
        .map(|member| member.list_length("extraFS"))
        .sum();
    if count > MAX_LISTED_MOUNTS {
        return refuse(format!(
            "`extraFS` has {count} entries in all, and the most is {MAX_LISTED_MOUNTS}."
        ));
    }
    Ok(())
}

/// Merges the members' mounts into one list, because all pods of a Regatta job mount the same.
pub fn merge(members: &[NamedMember]) -> Result<Vec<Mount>> {
    let mut merged = Vec::new();
    let mut by_path: HashMap<&str, &Mount> = HashMap::new();
    for named in members {
        let mut own_paths = HashSet::new();
        for file_system in named.member.file_systems.iter() {
            let mount = &file_system.mount;
            let path = mount.path.as_str();
            // If one member lists a path twice, its first entry counts.
            if !own_paths.insert(path) {
                continue;
            }
            match by_path.get(path).copied() {
                None => {
                    by_path.insert(path, mount);
                    merged.push(mount.clone());
                }
                Some(earlier) if earlier == mount => {}
                Some(_) => {
                    return refuse(format!(
                        "Two members mount different things at {}; all members share their mounts.",
                        quoted(path)
                    ));
                }
            }
        }
    }
    Ok(merged)
}
