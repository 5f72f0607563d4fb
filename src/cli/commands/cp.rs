//! `regatta cp`, which copies files out of a running job and into it.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use regatta_agent::copy;
use regatta_client::Client;
use regatta_model::names::is_job_id;
use regatta_model::session::SessionRequest;
use regatta_model::text::printable;
use regatta_session::Link;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use crate::cli::job_names;
use crate::cli::output::note;
use crate::cli::session::{LinkReader, LinkWriter};

#[derive(clap::Args)]
pub struct Cp {
    /// Which task, where the job has several
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Folders are always copied whole, so this is only taken out of habit
    #[arg(short = 'r', short_alias = 'R', hide = true)]
    _recursive: bool,
    /// A file or folder here, or ID:PATH in a job. A relative PATH is in the job's working directory
    source: String,
    /// Where the copy goes. If that is a folder, it goes inside
    destination: String,
}

struct InJob<'a> {
    id: &'a str,
    path: &'a str,
}

/// A file here may have a colon in its name, so only a job's id counts.
fn in_job(argument: &str) -> Option<InJob<'_>> {
    let (id, path) = argument.split_once(':')?;
    let path = if path.is_empty() { "." } else { path };
    is_job_id(id).then_some(InJob { id, path })
}

/// Returns the last part of a path. With `FOLDER/.`, which stands for its content, that is empty.
fn name_of(path: &str) -> &str {
    let name = path
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    if matches!(name, "." | "..") { "" } else { name }
}

/// Puts a job's id in place of any other reference to it, unless the argument is a path on this machine.
async fn with_job_id(client: &Client, argument: &str) -> anyhow::Result<String> {
    match argument.split_once(':') {
        Some((reference, path)) if !reference.contains('/') && !Path::new(argument).exists() => {
            let mut id = reference.to_owned();
            job_names::resolve(client, &mut id).await?;
            Ok(format!("{id}:{path}"))
        }
        _ => Ok(argument.to_owned()),
    }
}

impl Cp {
    pub async fn run(mut self, client: &Client) -> anyhow::Result<ExitCode> {
        if in_job(&self.destination).is_none() {
            self.source = with_job_id(client, &self.source).await?;
        }
        if in_job(&self.source).is_none() {
            self.destination = with_job_id(client, &self.destination).await?;
        }
        for argument in [&self.source, &self.destination] {
            ensure!(
                argument != "-",
                "`cp` takes no `-`; for a pipe, use `regatta exec ID -- cat FILE`"
            );
            let needs_shell =
                |place: InJob<'_>| place.path.starts_with('~') || place.path.contains('*');
            ensure!(
                !in_job(argument).is_some_and(needs_shell),
                "no shell expands `~` or `*` in a job's path; write the path out, or copy its folder"
            );
        }
        let code = match (in_job(&self.source), in_job(&self.destination)) {
            (Some(from), None) => {
                let request = SessionRequest::CopyOut {
                    path: from.path.to_owned(),
                };
                let link = client.open_session(from.id, self.task, &request).await?;
                let target =
                    copy::target(Path::new(&self.destination), name_of(from.path).as_ref());
                copy_out(link, target).await?
            }
            (None, Some(to)) => {
                let source = PathBuf::from(&self.source);
                source
                    .metadata()
                    .with_context(|| format!("cannot read {}", source.display()))?;
                let name = name_of(&self.source).to_owned();
                let request = SessionRequest::CopyIn {
                    path: to.path.to_owned(),
                    name,
                };
                copy_in(
                    client.open_session(to.id, self.task, &request).await?,
                    source,
                )
                .await?
            }
            _ => bail!(
                "just one of the two has to begin with a job's id, as in `regatta cp ID:out/model.pt .`"
            ),
        };
        Ok(ExitCode::from(u8::from(code != 0)))
    }
}

/// Ctrl-C ends the stream and not this process, so that a half-written file is removed.
async fn copy_out(mut link: Link, target: PathBuf) -> anyhow::Result<u8> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let (sender, receiver) = mpsc::channel(1);
    let receiving = spawn_blocking(move || receive(LinkReader::new(receiver), &target));
    let passing = async move {
        while let Some(message) = link.receiver.recv().await
            && sender.send(message).await.is_ok()
        {}
    };
    let is_interrupted = tokio::select! {
        () = passing => false,
        _ = interrupts.recv() => true,
        _ = terminations.recv() => true,
    };
    let result = receiving.await?;
    ensure!(!is_interrupted, "the copy was interrupted");
    result
}

fn receive(mut reader: LinkReader, target: &Path) -> anyhow::Result<u8> {
    match copy::receive(target, &mut reader) {
        Ok(()) => reader.finish(),
        // The other end knows why the stream has ended.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(reader.finish()?.max(1)),
        Err(error) => bail!(printable(&error.to_string())),
    }
}

async fn copy_in(link: Link, source: PathBuf) -> anyhow::Result<u8> {
    let writer = LinkWriter(link.sender.clone());
    let sending = spawn_blocking(move || copy::send(&source, &mut BufWriter::new(writer)));
    let receiving = spawn_blocking(move || LinkReader::new(link.receiver).finish());
    let left_out = match sending.await? {
        Ok(left_out) => left_out,
        Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {
            return Ok(receiving.await??.max(1));
        }
        Err(error) => return Err(error.into()),
    };
    for sentence in &left_out {
        note(format!("left out {sentence}"));
    }
    Ok(receiving.await??.max(u8::from(!left_out.is_empty())))
}
