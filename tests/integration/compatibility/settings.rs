//! A release's settings files and environment variables mean what they did.

use regex::Regex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::comparison::{differences, exactly};
use super::{Release, checkout, read};
use crate::support::api::Api;
use crate::support::database::Database;
use crate::support::process::{Process, regatta};
use crate::support::server::serve;
use crate::support::{assert_holds, check, eventually};

/// A unit test of the settings holds that `config/regatta.yaml` states the defaults of the code.
#[test]
fn released_settings_keep_their_defaults() {
    let current: Value =
        serde_saphyr::from_str(&read(&checkout().join("config/regatta.yaml"))).unwrap();
    for release in Release::all() {
        let released: Value = serde_saphyr::from_str(&release.text("settings.yaml")).unwrap();
        release.assert_unbroken(&differences("the setting", &released, &current, exactly));
    }
}

/// `regatta executor` checks all settings, and then stops for want of a token. So it uses none of
/// their addresses.
async fn complaint_about(settings: &str) -> String {
    let home = TempDir::new().unwrap();
    std::fs::write(home.path().join("settings.yaml"), settings).unwrap();
    let mut command = regatta(home.path());
    command.args([
        "executor",
        "--url",
        "http://127.0.0.1:0",
        "--config",
        "settings.yaml",
    ]);
    Process::run(&mut command).await.stderr
}

#[tokio::test]
async fn every_released_setting_is_still_accepted() {
    // The file shows the settings that have no default as comments.
    let commented_setting = Regex::new(r"(?m)^( *)# ( *[a-z][A-Za-z]*:( |$))").unwrap();
    for release in Release::all() {
        let all = commented_setting
            .replace_all(&release.text("settings.yaml"), "${1}${2}")
            .into_owned();
        assert_holds(&all, "\n  adminGroup: ");
        assert_holds(&complaint_about(&all).await, "set REGATTA_TOKEN");
        assert_holds(
            &complaint_about(&all.replace("adminGroup", "retiredSetting")).await,
            "retiredSetting",
        );
    }
}

#[tokio::test]
async fn released_variables_still_win_over_the_file() {
    let home = TempDir::new().unwrap();
    let file = json!({
        "listen": "overruled",
        "databaseUrl": "overruled",
        "migrationUrl": "overruled",
        "rootPassword": "overruled",
        "secretKey": "overruled",
        "cluster": {"backend": "none"},
    });
    for database_variable in ["REGATTA_DATABASE_URL", "DATABASE_URL"] {
        let database = Database::create().await;
        let mut command = serve(home.path(), &file);
        command
            .env("DATABASE_URL", "overruled")
            .env(database_variable, &database.url)
            .env("REGATTA_MIGRATION_URL", &database.url)
            .env("REGATTA_LISTEN", "127.0.0.1:0")
            .env("REGATTA_ROOT_PASSWORD", "from a variable")
            .env(
                "REGATTA_SECRET_KEY",
                "a key for tests only, which protects nothing",
            )
            .env("REGATTA_LOG", "trace");
        let mut server = Process::spawn(&mut command);
        Api::log_in(&server.url().await, "root", "from a variable").await;
        assert_holds(&server.stderr(), "TRACE");
    }
}

#[tokio::test]
async fn the_log_filter_that_the_released_settings_suggest_still_selects_the_executor() {
    let home = TempDir::new().unwrap();
    let database = Database::create().await;
    let settings = json!({
        "listen": "127.0.0.1:0",
        "databaseUrl": database.url,
        "cluster": {"backend": "local"},
    });
    let mut command = serve(home.path(), &settings);
    let server = Process::spawn(command.env("REGATTA_LOG", "off,regatta::executor=debug"));
    eventually(async || check(server.stderr().contains("fence="), "the executor is silent")).await;
}
