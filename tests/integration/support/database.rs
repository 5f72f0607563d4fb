//! A database for each test.

use std::fs::Permissions;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use reqwest::Url;
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::{clean_up, setting, unique};

static MIGRATOR: Migrator = sqlx::migrate!();

pub struct Database {
    name: String,
    pub url: String,
    admin_url: String,
    own_server: Option<OwnServer>,
}

/// A PostgreSQL that no other test uses.
struct OwnServer(TempDir);

impl OwnServer {
    fn script(&self, action: &str) -> String {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/postgres"));
        command.arg(action).env("TMPDIR", self.0.path());
        let output = command.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{errors}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        clean_up(async || drop(self.script("down")));
    }
}

async fn connect(url: &str) -> PgConnection {
    // Only the first call in a process installs it.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    PgConnection::connect(url).await.unwrap()
}

async fn execute(connection: &mut PgConnection, statements: &str) {
    sqlx::raw_sql(AssertSqlSafe(statements))
        .execute(connection)
        .await
        .unwrap();
}

fn url_of(admin_url: &str, database: &str) -> String {
    let mut url: Url = admin_url.parse().unwrap();
    url.set_path(database);
    url.into()
}

/// Gives the name of a database that has today's migrations, and makes it if no earlier test has.
async fn migrated_template(admin_url: &str) -> String {
    let mut hasher = DefaultHasher::new();
    for migration in MIGRATOR.iter() {
        migration.checksum.hash(&mut hasher);
    }
    let name = format!("regatta_template_{:x}", hasher.finish());

    let mut admin = connect(admin_url).await;
    execute(
        &mut admin,
        "SELECT pg_advisory_lock(hashtext('regatta_template'))",
    )
    .await;
    let found = sqlx::query("SELECT FROM pg_database WHERE datname = $1").bind(&name);
    if found.fetch_optional(&mut admin).await.unwrap().is_some() {
        return name;
    }
    // It gets its name last, so that an interrupted run leaves no half-made template behind.
    let draft = unique("regatta_draft_");
    execute(&mut admin, &format!("CREATE DATABASE {draft}")).await;
    let mut connection = connect(&url_of(admin_url, &draft)).await;
    MIGRATOR.run(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    execute(
        &mut admin,
        &format!("ALTER DATABASE {draft} RENAME TO {name}"),
    )
    .await;
    name
}

impl Database {
    /// A copy of a database that has been migrated, which is quicker than migrating again.
    pub async fn create() -> Self {
        let admin_url = setting("REGATTA_TEST_DATABASE_URL");
        let template = migrated_template(&admin_url).await;
        let database = Self::create_in(admin_url, &template, None).await;
        // Tests share a cluster, where this id keeps their objects apart.
        database
            .execute("UPDATE installation SET id = DEFAULT")
            .await;
        database
    }

    /// A database with no tables.
    pub async fn empty() -> Self {
        Self::create_in(setting("REGATTA_TEST_DATABASE_URL"), "template1", None).await
    }

    /// An empty database on a server that the test may crash.
    pub async fn alone() -> Self {
        let server = OwnServer(TempDir::new().unwrap());
        std::fs::set_permissions(server.0.path(), Permissions::from_mode(0o755)).unwrap();
        let settings = server.script("up");
        let mut words = settings.split_whitespace();
        let url = words.find_map(|word| word.strip_prefix("REGATTA_TEST_DATABASE_URL="));
        Self::create_in(url.unwrap().to_owned(), "template1", Some(server)).await
    }

    async fn create_in(admin_url: String, template: &str, own_server: Option<OwnServer>) -> Self {
        let name = unique("regatta_test_");
        let statement = format!("CREATE DATABASE {name} TEMPLATE {template}");
        let database = Self {
            url: url_of(&admin_url, &name),
            name,
            admin_url,
            own_server,
        };
        database.administer(statement).await;
        database
    }

    async fn administer(&self, statement: String) {
        execute(&mut connect(&self.admin_url).await, &statement).await;
    }

    /// The URL by which servers reach it.
    pub fn pooled_url(&self) -> String {
        let mut url: Url = self.url.parse().unwrap();
        if let Ok(port) = std::env::var("REGATTA_TEST_POOLER_PORT")
            && self.own_server.is_none()
        {
            url.set_port(port.parse().ok()).unwrap();
        }
        url.into()
    }

    /// Crashes the database's own server, and returns once that has recovered.
    pub async fn crash(self: &Arc<Self>) {
        let database = self.clone();
        let crash = move || database.own_server.as_ref().unwrap().script("crash");
        tokio::task::spawn_blocking(crash).await.unwrap();
    }

    pub async fn connect(&self) -> PgConnection {
        connect(&self.url).await
    }

    pub async fn execute(&self, statements: &str) {
        execute(&mut self.connect().await, statements).await;
    }

    pub async fn number(&self, query: &str) -> i64 {
        let mut connection = self.connect().await;
        let query = sqlx::query_scalar(AssertSqlSafe(query));
        query.fetch_one(&mut connection).await.unwrap()
    }

    /// Every row of every table, as text.
    pub async fn dump(&self) -> String {
        let mut connection = self.connect().await;
        execute(&mut connection, "SET xmlbinary = hex").await;
        let query = sqlx::query_scalar("SELECT database_to_xml(true, false, '')::text");
        query.fetch_one(&mut connection).await.unwrap()
    }

    /// Turns everyone away, or lets them in again.
    pub async fn set_reachable(&self, reachable: bool) {
        let name = &self.name;
        let allow = format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {reachable}");
        self.administer(allow).await;
        if !reachable {
            let terminate = format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
            );
            self.administer(terminate).await;
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        clean_up(|| self.administer(format!("DROP DATABASE {} WITH (FORCE)", self.name)));
    }
}
