//! The two promises to the users of every release: their programs keep working, and their data
//! opens.
//!
//! Each folder of `tests/fixtures/releases/` holds what `scripts/record-release` recorded from one
//! released binary. Every test here goes through all folders, so a release adds a folder and no
//! code.

mod commands;
mod comparison;
mod data;
mod exchange;
mod executor;
mod openapi;
mod routes;
mod schema;
mod settings;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::database::Database;
use crate::support::server::Server;
use crate::support::with;

/// The longest time that the settings take.
const CENTURY: &str = "36500d";

struct Release {
    version: String,
    folder: PathBuf,
    keys: Keys,
}

/// What it takes to use a release's database.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    secret_key: String,
    /// The password of `ada`. That of `root` is the one that all test servers have.
    password: String,
    /// The tokens are listed by the name that the recorded exchanges give as their caller.
    tokens: BTreeMap<String, String>,
    /// The ids of the jobs are listed by the part that each plays in the tests.
    jobs: BTreeMap<String, String>,
}

impl Release {
    fn all() -> Vec<Self> {
        let entries = std::fs::read_dir(checkout().join("tests/fixtures/releases")).unwrap();
        let folders = entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_dir());
        let releases: Vec<_> = folders.map(Self::in_folder).collect();
        assert!(!releases.is_empty(), "no release has been recorded");
        releases
    }

    fn in_folder(folder: PathBuf) -> Self {
        let version = folder.file_name().unwrap().to_string_lossy().into_owned();
        let keys = serde_json::from_str(&read(&folder.join("keys.json"))).unwrap();
        Self {
            version,
            folder,
            keys,
        }
    }

    fn text(&self, file: &str) -> String {
        read(&self.folder.join(file))
    }

    fn json<T: DeserializeOwned>(&self, file: &str) -> T {
        serde_json::from_str(&self.text(file)).unwrap()
    }

    /// Reads a file that has a JSON value on each line.
    fn lines<T: DeserializeOwned>(&self, file: &str) -> Vec<T> {
        let values: Vec<T> = self
            .text(file)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert!(!values.is_empty(), "{file} of {} is empty", self.version);
        values
    }

    /// A database as the release left it.
    async fn database(&self) -> Database {
        let database = Database::empty().await;
        database.execute(&self.text("database.sql")).await;
        database
    }

    /// Today's server on the release's data.
    async fn upgraded(&self, settings: Value) -> Server {
        self.upgrade(self.database().await, settings).await
    }

    async fn upgrade(&self, database: Database, settings: Value) -> Server {
        // The data keeps its dates, so the usual retention would delete it some weeks after the
        // release.
        let limits = json!({
            "logRetention": CENTURY,
            "eventFeedRetention": CENTURY,
            "jobRetention": CENTURY,
            "auditRetention": CENTURY,
        });
        Server::on(
            database,
            with(
                json!({"secretKey": self.keys.secret_key, "limits": limits}),
                settings,
            ),
        )
        .await
    }

    /// The API, with a token that the release gave out.
    fn api_of(&self, caller: &str, server: &Server) -> Api {
        Api::new(&server.url, &self.keys.tokens[caller])
    }

    fn job(&self, name: &str) -> &str {
        &self.keys.jobs[name]
    }

    #[track_caller]
    fn assert_unbroken(&self, breaks: &[String]) {
        assert!(
            breaks.is_empty(),
            "this breaks the users of {}:\n{}",
            self.version,
            breaks.join("\n")
        );
    }
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(file: &Path) -> String {
    std::fs::read_to_string(file)
        .unwrap_or_else(|error| panic!("cannot read {}: {error}", file.display()))
}
