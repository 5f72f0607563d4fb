//! Outputs and checkpoints: storing them, listing them, and giving them to later runs.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures::stream::BoxStream;
use regatta_model::auth::Caller;
use regatta_model::job::spec::Input;
use regatta_model::page::{Page, Paging};
use regatta_model::protocol::files::{BLOBS_GONE, Commit, Provisions, TaskRef, Wishes};
use regatta_model::storage::{ResultFile, ResultKind, StoredFile, without_clashes};
use regatta_model::text::{list, quoted};

use super::Blobs;
use super::content::{claim, digests_of};
use crate::app::jobs::access::check_may_read;
use crate::app::{Error, Result};
use crate::db::blobs::results::{self, Filter, FolderEntry};
use crate::db::{Transaction, blobs};

/// The bytes of a file, from some offset on.
pub struct Content {
    pub file: StoredFile,
    pub bytes: BoxStream<'static, Result<Bytes>>,
}

impl Blobs {
    pub async fn results(
        &self,
        caller: &Caller,
        job: &str,
        kind: ResultKind,
        paging: &Paging,
    ) -> Result<Page<ResultFile>> {
        let window = paging.window::<String>()?;
        let mut connection = self.db.main.acquire().await?;
        check_may_read(&mut connection, caller, job).await?;
        // A task's name has no slash, and a cursor can hold what the database would refuse.
        let after = window.after.as_deref().filter(|key| !key.contains('\0'));
        let filter = Filter {
            after: after.and_then(|key| key.rsplit_once('/')).map(Into::into),
            most: Some(window.fetch_limit()),
            ..Filter::default()
        };
        let rows = results::list(&mut connection, job, kind, &filter).await?;
        let files = rows.into_iter().map(|row| row.result).collect();
        Ok(window.page(files, |result: &ResultFile| {
            format!("{}/{}", result.file.path, result.task)
        }))
    }

    /// Lists some of the entries of one folder of results. `folder` is empty, or ends in a slash.
    pub async fn results_in_folder(
        &self,
        caller: &Caller,
        job: &str,
        kind: ResultKind,
        folder: &str,
        entries: Range<i64>,
    ) -> Result<Vec<FolderEntry>> {
        let mut connection = self.db.main.acquire().await?;
        check_may_read(&mut connection, caller, job).await?;
        Ok(results::folder(&mut connection, job, kind, folder, entries).await?)
    }

    /// Streams one result. `task` is needed only where several tasks have written different files.
    pub async fn result_content(
        &self,
        caller: &Caller,
        job: &str,
        kind: ResultKind,
        wanted: Wanted<'_>,
    ) -> Result<Content> {
        let mut connection = self.db.main.acquire().await?;
        check_may_read(&mut connection, caller, job).await?;
        let filter = Filter {
            task: wanted.task,
            path: Some(wanted.path),
            ..Filter::default()
        };
        let rows = results::list(&mut connection, job, kind, &filter).await?;
        let first = rows
            .first()
            .ok_or_else(|| Error::not_found(kind.as_str(), wanted.path))?;
        let file = first.result.file.clone();
        if rows.iter().any(|row| row.result.file != file) {
            let tasks = list(rows.iter().map(|row| row.result.task.as_str()));
            let message = format!(
                "is needed, since {} differs between {tasks}",
                quoted(wanted.path)
            );
            return Err(Error::invalid("task", message));
        }
        Ok(Content {
            bytes: self.stream_file(file.clone(), wanted.offset),
            file,
        })
    }

    /// Returns what a task's pod gets before its program starts.
    pub async fn provisions(&self, task: &TaskRef, owner: &str) -> Result<Provisions> {
        let job = &task.run.job;
        let mut work = self.tree_of(job).await?.unwrap_or_default();
        let spec = results::moved_files(&mut *self.db.logs.acquire().await?, job)
            .await?
            .unwrap_or_default();
        if !spec.inputs.is_empty() {
            let mut by_path: BTreeMap<String, StoredFile> = BTreeMap::new();
            let mut files = std::mem::take(&mut work.files);
            for input in &spec.inputs {
                files.extend(self.files_of_input(input).await?);
            }
            by_path.extend(files.into_iter().map(|file| (file.path.clone(), file)));
            work.files = by_path.into_values().collect();
        }
        // The job's `files` are mounted over these paths already.
        work.files
            .retain(|file| !spec.files.contains_key(&file.path));
        work.links
            .retain(|link| !spec.files.contains_key(&link.path));
        work.validate()?;
        let mut checkpoints = self.checkpoints_for(task).await?;
        if let Some(earlier) = &spec.resume_from
            && checkpoints.is_empty()
            && spec.checkpoint_volume.is_none()
        {
            let mut tx = self.db.logs.begin().await?;
            blobs::keep_from_collector(&mut tx, owner).await?;
            results::copy_checkpoints(&mut tx, earlier, job, owner).await?;
            tx.commit().await?;
            checkpoints = self.checkpoints_for(task).await?;
            if checkpoints.is_empty() {
                return Err(Error::NotFound(format!(
                    "you have no job {earlier} with checkpoints to resume from"
                )));
            }
        }
        Ok(Provisions { work, checkpoints })
    }

    async fn files_of_input(&self, input: &Input) -> Result<Vec<StoredFile>> {
        let mut connection = self.db.logs.acquire().await?;
        let rows = results::list(
            &mut connection,
            &input.job,
            ResultKind::Output,
            &Filter::default(),
        )
        .await?;
        if rows.is_empty() {
            return Err(Error::NotFound(format!(
                "job {} has no outputs, or has been deleted",
                input.job
            )));
        }
        let outputs = rows.into_iter().map(|row| row.result).collect();
        let mut files = Vec::new();
        for placed in without_clashes(outputs) {
            let path = match &input.path {
                Some(folder) => format!("{folder}/{}", placed.path),
                None => placed.path,
            };
            files.push(StoredFile {
                path,
                ..placed.result.file
            });
        }
        Ok(files)
    }

    /// Each task gets the checkpoints of all. Of several with one path it gets its own, or else the
    /// newest.
    async fn checkpoints_for(&self, task: &TaskRef) -> Result<Vec<StoredFile>> {
        let mut connection = self.db.logs.acquire().await?;
        let rows = results::list(
            &mut connection,
            &task.run.job,
            ResultKind::Checkpoint,
            &Filter::default(),
        )
        .await?;
        let mut files = Vec::new();
        for namesakes in rows.chunk_by(|one, next| one.result.file.path == next.result.file.path) {
            let candidates = namesakes.iter().map(|row| &row.result);
            let best = candidates.max_by_key(|result| (result.task == task.task, result.stored_at));
            files.extend(best.map(|result| result.file.clone()));
        }
        Ok(files)
    }

    pub async fn wishes(&self, task: &TaskRef, kind: ResultKind) -> Result<Wishes> {
        let job = &task.run.job;
        let mut connection = self.db.logs.acquire().await?;
        let own = Filter {
            task: Some(&task.task),
            ..Filter::default()
        };
        let rows = results::list(&mut connection, job, kind, &own).await?;
        let mut wishes = Wishes {
            patterns: Vec::new(),
            stored: rows.into_iter().map(Into::into).collect(),
            most_bytes: self.limits.result_bytes_per_job.units(),
            most_files: self.limits.result_files_per_job.into(),
        };
        if kind == ResultKind::Output {
            let spec = results::moved_files(&mut connection, job)
                .await?
                .unwrap_or_default();
            wishes.patterns = spec.outputs.patterns().to_vec();
        }
        Ok(wishes)
    }

    /// Applies a commit in a transaction that keeps its run live.
    pub async fn commit(
        &self,
        mut tx: Transaction,
        task: &TaskRef,
        owner: &str,
        commit: &Commit,
    ) -> Result<()> {
        let files = || commit.files.iter().map(|taken| &taken.file);
        for file in files() {
            file.check()
                .map_err(|message| Error::invalid("", message))?;
        }
        if !claim(&mut tx, owner, files(), &digests_of(files()))
            .await?
            .is_empty()
        {
            return Err(Error::NotFound(BLOBS_GONE.to_owned()));
        }
        let totals = results::apply(&mut tx, &task.run, &task.task, owner, commit).await?;
        let most_bytes = self.limits.result_bytes_per_job;
        let most_files = self.limits.result_files_per_job;
        if totals.bytes as u64 > most_bytes.units() || totals.files > most_files.into() {
            let message = format!(
                "the job's tasks together pass its limit of {most_bytes} or {most_files} files"
            );
            return Err(Error::invalid("", message));
        }
        Ok(tx.commit().await?)
    }
}

/// Names a part of one result.
pub struct Wanted<'a> {
    pub path: &'a str,
    pub task: Option<&'a str>,
    pub offset: u64,
}
