//! Headless Chromium, through chromedriver.

use base64::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Api, Reply};
use super::process::Process;
use super::{check, clean_up, eventually, items, text};

pub struct Browser {
    session: String,
    base_url: String,
    http: reqwest::Client,
    _driver: Process,
}

impl Browser {
    pub async fn open(base_url: &str) -> Self {
        let driver = Process::spawn(std::process::Command::new("chromedriver").arg("--port=0"));
        driver.printed("started successfully on port").await;
        let output = driver.stdout();
        let from_port = output.rsplit("on port ").next().unwrap();
        let port: String = from_port.chars().take_while(char::is_ascii_digit).collect();
        let mut browser = Self {
            session: format!("http://127.0.0.1:{port}/session"),
            base_url: base_url.to_owned(),
            http: Api::new("", "").http,
            _driver: driver,
        };
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--disable-background-networking",
        ];
        let wanted = json!({
            "goog:chromeOptions": {"args": arguments},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        });
        let session = browser
            .command("", json!({"capabilities": {"alwaysMatch": wanted}}))
            .await
            .unwrap();
        browser.session += &format!("/{}", text(&session["sessionId"]));
        browser.resize(1280, 800).await;
        browser
    }

    pub async fn log_in(base_url: &str, name: &str, password: &str) -> Self {
        let browser = Self::open(base_url).await;
        browser.visit("/").await;
        browser.fill("#username", name).await;
        browser.fill("#password", &format!("{password}\n")).await;
        browser.sees("h1", "Jobs").await;
        browser
    }

    async fn command(&self, path: &str, body: Value) -> Result<Value, String> {
        let url = format!("{}{path}", self.session);
        let request = if body.is_null() {
            self.http.request(Method::GET, url)
        } else {
            self.http.request(Method::POST, url).json(&body)
        };
        let reply = Reply::to(request).await;
        check(reply.status == 200, reply.text())?;
        let mut answer: Value = serde_json::from_slice(&reply.bytes).unwrap();
        Ok(answer["value"].take())
    }

    pub async fn visit(&self, path: &str) {
        self.command("/url", json!({"url": format!("{}{path}", self.base_url)}))
            .await
            .unwrap();
    }

    pub async fn resize(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.command(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size}),
        )
        .await
        .unwrap();
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        eventually(async || {
            self.command(
                "/execute/sync",
                json!({"script": format!("return {expression}"), "args": []}),
            )
            .await
        })
        .await
    }

    pub async fn until(&self, expression: &str) {
        eventually(async || {
            check(
                self.evaluate(&format!("!!({expression})")).await == true,
                expression,
            )
        })
        .await;
    }

    pub async fn text(&self, selector: &str) -> String {
        let script = format!(
            "[...document.querySelectorAll({})].map(found => found.innerText).join('\\n')",
            json!(selector)
        );
        text(&self.evaluate(&script).await).to_owned()
    }

    pub async fn sees(&self, selector: &str, part: &str) {
        eventually(async || {
            let shown = self.text(selector).await;
            check(
                shown.contains(part),
                format!("{part:?} is not in {selector}: {shown:?}"),
            )
        })
        .await;
    }

    /// Acts on an element, and tries again if the element is replaced in between.
    async fn on(&self, selector: &str, action: &str, body: Value) {
        eventually(async || {
            let found = self
                .command(
                    "/element",
                    json!({"using": "css selector", "value": selector}),
                )
                .await?;
            let element = text(found.as_object().unwrap().values().next().unwrap());
            self.command(&format!("/element/{element}/{action}"), body.clone())
                .await
        })
        .await;
    }

    pub async fn click(&self, selector: &str) {
        self.on(selector, "click", json!({})).await;
    }

    pub async fn confirm(&self) {
        eventually(async || self.command("/alert/accept", json!({})).await).await;
    }

    pub async fn press(&self, selector: &str, keys: &str) {
        self.on(selector, "value", json!({"text": keys})).await;
    }

    pub async fn fill(&self, selector: &str, keys: &str) {
        self.on(selector, "clear", json!({})).await;
        self.press(selector, keys).await;
    }

    /// Gives script errors and violations of the content security policy, but not the refusals that
    /// a test has asked for.
    pub async fn errors(&self) -> Vec<Value> {
        let log = self
            .command("/se/log", json!({"type": "browser"}))
            .await
            .unwrap();
        items(&log)
            .iter()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }

    /// Saves a screenshot if `REGATTA_TEST_SCREENSHOTS` names a folder.
    pub async fn screenshot(&self, name: &str) {
        if let Ok(folder) = std::env::var("REGATTA_TEST_SCREENSHOTS") {
            let encoded = self.command("/screenshot", Value::Null).await.unwrap();
            let image = BASE64_STANDARD.decode(text(&encoded)).unwrap();
            std::fs::write(format!("{folder}/{name}.png"), image).unwrap();
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        clean_up(async || drop(Api::new("", "").http.delete(&self.session).send().await));
    }
}
