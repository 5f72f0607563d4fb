//! Migrations suit the replicas of a release, which go on running while the first new one migrates
//! the database.

use std::collections::BTreeMap;

use aws_lc_rs::digest;
use serde_json::json;
use sqlx::postgres::PgStatement;
use sqlx::{
    AssertSqlSafe, Column, Either, Executor, PgConnection, SqlSafeStr, Statement, TypeInfo,
};

use super::{Release, checkout};
use crate::support::database::Database;
use crate::support::{assert_holds, unique};

#[test]
fn released_migrations_are_unchanged() {
    for release in Release::all() {
        for line in release.text("migrations.sha384").lines() {
            let (released, name) = line.split_once("  ").unwrap();
            let file = std::fs::read(checkout().join("migrations").join(name)).unwrap();
            let current = hex::encode(digest::digest(&digest::SHA384, &file));
            assert_eq!(
                current, released,
                "{name} is part of {}; add a migration instead",
                release.version
            );
        }
    }
}

/// What a release's code relies on in a database.
struct Schema {
    /// Maps each statement's text to the types of its parameters and results, or why PostgreSQL
    /// refuses it.
    signatures: BTreeMap<String, Result<String, String>>,
    /// The columns are listed by table, and then by name.
    tables: BTreeMap<String, BTreeMap<String, TableColumn>>,
}

#[derive(sqlx::FromRow)]
struct TableColumn {
    table_name: String,
    name: String,
    type_name: String,
    is_nullable: bool,
    has_default: bool,
}

const COLUMNS: &str = "
    SELECT relname::text AS table_name, attname::text AS name,
           format_type(atttypid, atttypmod) AS type_name,
           NOT attnotnull AS is_nullable, atthasdef OR attidentity <> '' AS has_default
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
    WHERE relnamespace = 'public'::regnamespace
      AND relkind IN ('r', 'p', 'v') AND NOT relispartition
      AND attnum > 0 AND NOT attisdropped";

impl Schema {
    async fn of(database: &Database, statements: &[String]) -> Self {
        let mut connection = database.connect().await;
        let mut signatures = BTreeMap::new();
        for statement in statements {
            let outcome = signature(&mut connection, statement).await;
            signatures.insert(
                statement.clone(),
                outcome.map_err(|error| error.to_string()),
            );
        }
        let columns: Vec<TableColumn> = sqlx::query_as(COLUMNS)
            .fetch_all(&mut connection)
            .await
            .unwrap();
        let mut tables = BTreeMap::<String, BTreeMap<String, TableColumn>>::new();
        for column in columns {
            tables
                .entry(column.table_name.clone())
                .or_default()
                .insert(column.name.clone(), column);
        }
        Self { signatures, tables }
    }

    /// What would make the release's code fail on a later schema.
    fn broken_by(&self, later: &Self) -> Vec<String> {
        let mut breaks = Vec::new();
        for (statement, old) in &self.signatures {
            let new = &later.signatures[statement];
            if old.is_err() || old != new {
                breaks.push(format!("{statement}\n  was {old:?}\n  and is {new:?}"));
            }
        }
        for (table, old_columns) in &self.tables {
            match later.tables.get(table) {
                Some(new_columns) => breaks.extend(column_breaks(table, old_columns, new_columns)),
                None => breaks.push(format!("the table {table} is gone")),
            }
        }
        breaks
    }
}

async fn signature(connection: &mut PgConnection, statement: &str) -> sqlx::Result<String> {
    let prepared: PgStatement = connection
        .prepare(AssertSqlSafe(statement).into_sql_str())
        .await?;
    let parameters: Vec<&str> = match prepared.parameters() {
        Some(Either::Left(types)) => types.iter().map(TypeInfo::name).collect(),
        _ => Vec::new(),
    };
    let results: Vec<String> = prepared
        .columns()
        .iter()
        .map(|column| format!("{} {}", column.name(), column.type_info().name()))
        .collect();

    // Only the planner looks for the unique index that ON CONFLICT needs.
    if statement.contains("ON CONFLICT") {
        let nulls = vec!["NULL"; parameters.len()].join(", ");
        let arguments = if nulls.is_empty() {
            nulls
        } else {
            format!("({nulls})")
        };
        let name = unique("planned_");
        let plan = format!("PREPARE {name} AS {statement}\n; EXPLAIN EXECUTE {name}{arguments}");
        sqlx::raw_sql(AssertSqlSafe(plan))
            .execute(&mut *connection)
            .await?;
    }
    Ok(format!(
        "({}) -> ({})",
        parameters.join(", "),
        results.join(", ")
    ))
}

fn column_breaks(
    table: &str,
    old: &BTreeMap<String, TableColumn>,
    new: &BTreeMap<String, TableColumn>,
) -> Vec<String> {
    let gone = old.keys().filter(|name| !new.contains_key(*name));
    let mut breaks: Vec<_> = gone.map(|name| format!("{table}.{name} is gone")).collect();
    for (name, column) in new {
        let problem = match old.get(name) {
            None if !column.is_nullable && !column.has_default => {
                "is new, and needs a default or has to allow null"
            }
            Some(before) if before.type_name != column.type_name => "has another type",
            Some(before) if before.is_nullable && !column.is_nullable => "no longer allows null",
            Some(before) if !before.is_nullable && column.is_nullable => "can now be null",
            Some(before) if before.has_default && !column.has_default => "has lost its default",
            _ => continue,
        };
        breaks.push(format!("{table}.{name} {problem}"));
    }
    breaks
}

#[tokio::test]
async fn released_statements_work_on_the_migrated_schema() {
    for release in Release::all() {
        let statements: Vec<String> = release.lines("statements.jsonl");
        let database = release.database().await;
        let released = Schema::of(&database, &statements).await;
        let server = release.upgrade(database, json!({})).await;
        let migrated = Schema::of(&server.database, &statements).await;
        release.assert_unbroken(&released.broken_by(&migrated));
    }
}

#[tokio::test]
async fn a_migration_that_would_break_a_running_replica_is_noticed() {
    let database = Database::empty().await;
    let create = "
        DROP TABLE IF EXISTS notes;
        CREATE TABLE notes (id int PRIMARY KEY, size int NOT NULL DEFAULT 0, body text)";
    let statements = [
        "SELECT size FROM notes WHERE id = $1",
        "INSERT INTO notes VALUES ($1) ON CONFLICT (id) DO NOTHING",
    ];
    let statements = statements.map(str::to_owned);
    database.execute(create).await;
    let released = Schema::of(&database, &statements).await;

    database
        .execute("ALTER TABLE notes ADD title text, ADD rank int NOT NULL DEFAULT 0")
        .await;
    assert_eq!(
        released.broken_by(&Schema::of(&database, &statements).await),
        Vec::<String>::new()
    );

    for (change, expected) in [
        ("RENAME TO memos", "the table notes is gone"),
        ("DROP body", "notes.body is gone"),
        ("ALTER size TYPE bigint", "(INT4) -> (size INT8)"),
        ("DROP CONSTRAINT notes_pkey", "ON CONFLICT (id)"),
        ("ADD title text NOT NULL", "notes.title is new"),
        (
            "ALTER body SET NOT NULL",
            "notes.body no longer allows null",
        ),
        ("ALTER size DROP NOT NULL", "notes.size can now be null"),
        ("ALTER size DROP DEFAULT", "notes.size has lost its default"),
    ] {
        database
            .execute(&format!(
                "DROP TABLE IF EXISTS memos; {create}; ALTER TABLE notes {change}"
            ))
            .await;
        let breaks = released.broken_by(&Schema::of(&database, &statements).await);
        assert_holds(&breaks.join("\n"), expected);
    }
}
