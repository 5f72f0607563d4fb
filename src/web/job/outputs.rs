//! The tab for browsing and downloading a job's outputs and checkpoints, a folder at a time.

use maud::{Markup, html};
use regatta_model::job::Job;
use regatta_model::storage::{ResultKind, check_path};

use super::{Tab, frame};
use crate::app::{Error, FolderEntry};
use crate::web::error::PageResult;
use crate::web::parts::format::{ago, count_of, file_size};
use crate::web::parts::{aria_current, empty_state, link, page_links, prose, table};
use crate::web::request::PageRequest;

const ENTRIES_PER_PAGE: usize = 200;
/// These formats hold only pixels. An `img` element shows them, and runs nothing.
const PICTURES: [&str; 5] = [".png", ".jpg", ".jpeg", ".gif", ".webp"];
const LARGEST_PICTURE: i64 = 4 << 20;

struct Folder<'a> {
    job: &'a Job,
    kind: ResultKind,
    /// It is empty, or ends in a slash.
    path: String,
}

impl Folder<'_> {
    fn url_of(&self, path: &str) -> String {
        link(
            &Tab::Outputs.path(self.job),
            [("kind", self.kind.as_str()), ("folder", path)],
        )
    }

    fn download_url(&self, file: &FolderEntry) -> String {
        let path = format!("{}{}", self.path, file.name);
        let query = [
            ("kind", self.kind.as_str()),
            ("task", &file.task),
            ("path", &path),
        ];
        link(
            &format!("/api/v1/jobs/{}/outputs/content", self.job.id),
            query,
        )
    }
}

pub async fn page(request: PageRequest) -> PageResult {
    let caller = &request.caller;
    let job = request.app.jobs.job(caller, &request.id).await?;
    let path = request.parameter("folder").unwrap_or_default();
    let path = path.trim_matches('/');
    if !path.is_empty() {
        check_path(path).map_err(|message| Error::invalid("folder", message))?;
    }
    let folder = Folder {
        job: &job,
        kind: request.parsed("kind")?.unwrap_or(ResultKind::Output),
        path: if path.is_empty() {
            String::new()
        } else {
            format!("{path}/")
        },
    };
    let first = i64::from(request.parsed::<u32>("cursor")?.unwrap_or(0));
    let next = first + ENTRIES_PER_PAGE as i64;
    let blobs = &request.app.blobs;
    let mut entries = blobs
        .results_in_folder(caller, &job.id, folder.kind, &folder.path, first..next + 1)
        .await?;
    let next_cursor = (entries.len() > ENTRIES_PER_PAGE).then(|| next.to_string());
    entries.truncate(ENTRIES_PER_PAGE);
    let content = html! {
        (way_to(&folder))
        #outputs data-live {
            @if entries.is_empty() {
                (nothing_stored(&folder))
            } @else {
                (entry_table(&folder, &entries))
                (page_links(&request, next_cursor.as_deref()))
                p.hint {
                    code {
                        "regatta download " (job.id)
                        @if folder.kind == ResultKind::Checkpoint { " --checkpoints" }
                    }
                    " gets all files at once."
                }
            }
        }
    };
    Ok(frame(caller, &job, Tab::Outputs, content))
}

fn way_to(folder: &Folder<'_>) -> Markup {
    html! {
        .heading {
            h2 {
                a href=(folder.url_of("")) { (folder.kind) "s" }
                @for (end, _) in folder.path.match_indices('/') {
                    @let path = &folder.path[..end];
                    " / "
                    a href=(folder.url_of(path)) { (path.rsplit('/').next().unwrap_or_default()) }
                }
            }
            @if folder.job.spec.checkpoints {
                nav.choices aria-label="Kinds of file" {
                    @for kind in ResultKind::ALL {
                        a href=(link(&Tab::Outputs.path(folder.job), [("kind", kind.as_str())]))
                            aria-current=[aria_current(*kind == folder.kind)] { (kind) "s" }
                    }
                }
            }
        }
    }
}

fn nothing_stored(folder: &Folder<'_>) -> Markup {
    let spec = &folder.job.spec;
    let advice = match folder.kind {
        _ if !folder.path.is_empty() => "There is no such folder.",
        ResultKind::Checkpoint if spec.checkpoint_volume.is_some() => {
            "Its checkpoints stay on their volume."
        }
        ResultKind::Output if regatta_model::is_default(&spec.outputs) => {
            "With `outputs: true`, a job keeps what it writes to `$REGATTA_OUTPUT_DIR`."
        }
        _ if folder.job.state.is_final() => "The job has ended without storing any.",
        _ => "They will show here once the job has stored them.",
    };
    empty_state("No files", prose(advice))
}

fn entry_table(folder: &Folder<'_>, entries: &[FolderEntry]) -> Markup {
    let has_several_tasks = entries.iter().any(|entry| entry.task != entries[0].task);
    let rows = html! {
        @for entry in entries {
            tr id={ "entry-" (entry.task) "/" (entry.name) } {
                td.name {
                    @if entry.is_folder {
                        a href=(folder.url_of(&format!("{}{}", folder.path, entry.name))) { (entry.name) "/" }
                        small { (count_of(entry.files, "file")) }
                    } @else {
                        a href=(folder.download_url(entry)) download=(entry.name) { (entry.name) }
                        @if has_several_tasks { small { "from " (entry.task) } }
                        @if is_picture(entry) {
                            img.preview src=(folder.download_url(entry)) alt="" loading="lazy";
                        }
                    }
                }
                td.figure { (file_size(entry.bytes as f64)) }
                td.figure { (ago(entry.stored_at)) }
            }
        }
    };
    table(&["Name", "Size", "Stored"], rows)
}

fn is_picture(file: &FolderEntry) -> bool {
    let name = file.name.to_lowercase();
    file.bytes <= LARGEST_PICTURE && PICTURES.iter().any(|ending| name.ends_with(ending))
}
