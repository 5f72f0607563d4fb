//! Downloads one stored file, so that it appears only when it is whole and matches its hashes.
//!
//! Until then it has a name of its own, and a later download goes on from its last good blob.

use std::fs::{self, File, OpenOptions};
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytes::BytesMut;
use indicatif::ProgressBar;
use regatta_client::Client;
use regatta_model::storage::{
    BLOB_BYTES, Digest, Placed, ResultFile, ResultKind, StoredFile, check_path,
};
use reqwest::Method;

use super::hashing::digests_of;
use super::output::note;

/// A download is given up when this many answers in a row have broken off without a new blob.
const MOST_BREAKS: u32 = 5;
const PAUSE_AFTER_BREAK: Duration = Duration::from_secs(1);

pub struct Fetcher<'a> {
    pub client: &'a Client,
    pub job: &'a str,
    pub kind: ResultKind,
    pub folder: &'a Path,
    pub bar: ProgressBar,
}

impl Fetcher<'_> {
    pub async fn fetch(&self, placed: &Placed) -> anyhow::Result<()> {
        check_path(&placed.path).map_err(|message| anyhow!(message))?;
        let file = &placed.result.file;
        let path = self.folder.join(&placed.path);
        if File::open(&path)
            .and_then(digests_of)
            .is_ok_and(|found| found.blobs == file.blobs)
        {
            self.bar.inc(file.size);
            return Ok(());
        }
        // The name does not grow with the file's own, which may be as long as a name can be.
        let name = Digest::of(placed.path.as_bytes());
        let partial_path = path.with_file_name(format!(".regatta-partial-{name}"));
        fs::create_dir_all(path.parent().unwrap_or(self.folder))?;
        let (mut partial, mut blobs_done) = open_partial(&partial_path, file)?;
        self.bar.inc(partial.stream_position()?);

        let mut breaks = 0;
        while blobs_done < file.blobs.len() {
            let received = self
                .receive(&placed.result, blobs_done, &mut partial)
                .await?;
            blobs_done += received;
            if received == 0 {
                breaks += 1;
                ensure!(
                    breaks < MOST_BREAKS,
                    "the answer keeps breaking off; the same command goes on from here"
                );
                tokio::time::sleep(PAUSE_AFTER_BREAK).await;
            } else {
                breaks = 0;
            }
        }
        if path.exists() {
            let notice = format!("replacing {}, which differs", path.display());
            self.bar.suspend(|| note(notice));
        }
        Ok(fs::rename(partial_path, path)?)
    }

    /// Writes the blobs of one answer, and returns how many have come before it ended or broke off.
    async fn receive(
        &self,
        result: &ResultFile,
        first: usize,
        partial: &mut File,
    ) -> anyhow::Result<usize> {
        let file = &result.file;
        let request = self
            .client
            .request(Method::GET, &["jobs", self.job, "outputs", "content"])
            .query(&[
                ("path", file.path.as_str()),
                ("task", &result.task),
                ("kind", self.kind.as_str()),
            ])
            .query(&[("offset", first * BLOB_BYTES)]);
        let mut response = self.client.send(request).await?;
        let mut pending = BytesMut::new();
        for (index, digest) in file.blobs.iter().enumerate().skip(first) {
            let size = file.blob_size(index) as usize;
            while pending.len() < size {
                match response.chunk().await {
                    Ok(Some(chunk)) => pending.extend_from_slice(&chunk),
                    Ok(None) => break,
                    Err(_) => return Ok(index - first),
                }
            }
            let blob = pending.split_to(size.min(pending.len()));
            ensure!(
                Digest::of(&blob) == *digest,
                "it does not match its hash; if the job has just replaced it, try again"
            );
            partial.write_all(&blob)?;
            self.bar.inc(size as u64);
        }
        Ok(file.blobs.len() - first)
    }
}

/// Opens a partial download after its last good blob, and returns how many good ones it has.
fn open_partial(path: &Path, file: &StoredFile) -> anyhow::Result<(File, usize)> {
    let mode = if file.executable { 0o777 } else { 0o666 };
    let mut partial = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(mode)
        .open(path)?;
    let found = digests_of(&partial)?.blobs;
    let good = found
        .iter()
        .zip(&file.blobs)
        .take_while(|(found, wanted)| found == wanted)
        .count();
    let length = file.size.min((good * BLOB_BYTES) as u64);
    partial.set_len(length)?;
    partial.seek(SeekFrom::Start(length))?;
    Ok((partial, good))
}
