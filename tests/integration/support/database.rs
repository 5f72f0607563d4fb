//! A database for each test.

use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::{clean_up, setting, unique};

pub struct Database {
    name: String,
    pub url: String,
}

async fn administer(statement: String) {
    let mut connection = PgConnection::connect(&setting("REGATTA_TEST_DATABASE_URL")).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
}

impl Database {
    pub async fn create() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let name = unique("regatta_test_");
        administer(format!("CREATE DATABASE {name}")).await;
        let mut url: reqwest::Url = setting("REGATTA_TEST_DATABASE_URL").parse().unwrap();
        url.set_path(&name);
        Self { name, url: url.into() }
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.connect().await).await.unwrap();
    }

    pub async fn number(&self, query: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_one(&mut self.connect().await).await.unwrap()
    }

    /// Every row of every table, as text.
    pub async fn dump(&self) -> String {
        let query = "SELECT database_to_xml(true, false, '')::text";
        let mut connection = self.connect().await;
        sqlx::raw_sql("SET xmlbinary = hex").execute(&mut connection).await.unwrap();
        sqlx::query_scalar(query).fetch_one(&mut connection).await.unwrap()
    }

    /// Turns everyone away, or lets them in again.
    pub async fn set_reachable(&self, reachable: bool) {
        administer(format!("ALTER DATABASE {} ALLOW_CONNECTIONS {reachable}", self.name)).await;
        if !reachable {
            administer(format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{}'",
                self.name
            ))
            .await;
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        clean_up(|| administer(format!("DROP DATABASE {} WITH (FORCE)", self.name)));
    }
}
