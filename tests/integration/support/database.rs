//! A database for each test.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::{clean_up, setting, unique};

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
        let output = command
            .arg(action)
            .env("TMPDIR", self.0.path())
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        clean_up(async || drop(self.script("down")));
    }
}

impl Database {
    pub async fn create() -> Self {
        Self::create_in(setting("REGATTA_TEST_DATABASE_URL"), None).await
    }

    /// On a server that the test may crash.
    pub async fn alone() -> Self {
        let server = OwnServer(TempDir::new().unwrap());
        std::fs::set_permissions(server.0.path(), Permissions::from_mode(0o755)).unwrap();
        let settings = server.script("up");
        let url = settings
            .split_whitespace()
            .find_map(|word| word.strip_prefix("REGATTA_TEST_DATABASE_URL="));
        Self::create_in(url.unwrap().to_owned(), Some(server)).await
    }

    async fn create_in(admin_url: String, own_server: Option<OwnServer>) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (name, mut url) = (
            unique("regatta_test_"),
            admin_url.parse::<reqwest::Url>().unwrap(),
        );
        url.set_path(&name);
        let database = Self {
            name,
            url: url.into(),
            admin_url,
            own_server,
        };
        database
            .administer(format!("CREATE DATABASE {}", database.name))
            .await;
        database
    }

    async fn administer(&self, statement: String) {
        let mut connection = PgConnection::connect(&self.admin_url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statement))
            .execute(&mut connection)
            .await
            .unwrap();
    }

    /// As servers reach it.
    pub fn pooled_url(&self) -> String {
        let mut url: reqwest::Url = self.url.parse().unwrap();
        if let Some(port) = std::env::var("REGATTA_TEST_POOLER_PORT")
            .ok()
            .filter(|_| self.own_server.is_none())
        {
            url.set_port(port.parse().ok()).unwrap();
        }
        url.into()
    }

    /// Returns once it has recovered.
    pub async fn crash(self: &Arc<Self>) {
        let database = self.clone();
        tokio::task::spawn_blocking(move || database.own_server.as_ref().unwrap().script("crash"))
            .await
            .unwrap();
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements))
            .execute(&mut self.connect().await)
            .await
            .unwrap();
    }

    pub async fn number(&self, query: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(query))
            .fetch_one(&mut self.connect().await)
            .await
            .unwrap()
    }

    /// Every row of every table, as text.
    pub async fn dump(&self) -> String {
        let query = "SELECT database_to_xml(true, false, '')::text";
        let mut connection = self.connect().await;
        sqlx::raw_sql("SET xmlbinary = hex")
            .execute(&mut connection)
            .await
            .unwrap();
        sqlx::query_scalar(query)
            .fetch_one(&mut connection)
            .await
            .unwrap()
    }

    /// Turns everyone away, or lets them in again.
    pub async fn set_reachable(&self, reachable: bool) {
        self.administer(format!(
            "ALTER DATABASE {} ALLOW_CONNECTIONS {reachable}",
            self.name
        ))
        .await;
        if !reachable {
            self.administer(format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{}'",
                self.name
            ))
            .await;
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        clean_up(|| self.administer(format!("DROP DATABASE {} WITH (FORCE)", self.name)));
    }
}
