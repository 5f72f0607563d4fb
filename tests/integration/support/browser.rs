//! Headless Chromium, through chromedriver.

use base64::prelude::*;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{Api, Reply};
use super::process::Process;
use super::{check, clean_up, eventually, items, text, with};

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
        self.devtools("Emulation.setDeviceMetricsOverride", size)
            .await;
    }

    pub async fn devtools(&self, command: &str, parameters: Value) {
        let body = json!({"cmd": command, "params": parameters});
        self.command("/goog/cdp/execute", body).await.unwrap();
    }

    pub async fn back(&self) {
        self.command("/back", json!({})).await.unwrap();
    }

    /// Opens a tab in front of the present one.
    pub async fn new_tab(&self) {
        let tab = self
            .command("/window/new", json!({"type": "tab"}))
            .await
            .unwrap();
        self.command("/window", json!({"handle": tab["handle"]}))
            .await
            .unwrap();
    }

    /// Returns once the page has asked for itself again, and has shown the answer.
    pub async fn refreshes(&self) {
        let watch = "(() => {
            window.hasRefreshed = false;
            const since = performance.now();
            const isRefresh = entry => entry.name == location.href && entry.startTime > since;
            new PerformanceObserver((list, observer) => {
                if (!list.getEntries().some(isRefresh)) return;
                observer.disconnect();
                setTimeout(() => window.hasRefreshed = true, 300);
            }).observe({type: 'resource'});
        })()";
        self.evaluate(watch).await;
        self.until("window.hasRefreshed").await;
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

    pub async fn value(&self, selector: &str) -> Value {
        self.evaluate(&format!(
            "document.querySelector({}).value",
            json!(selector)
        ))
        .await
    }

    pub async fn count(&self, selector: &str) -> Value {
        self.evaluate(&format!(
            "document.querySelectorAll({}).length",
            json!(selector)
        ))
        .await
    }

    /// Waits until the elements show just this text.
    pub async fn shows(&self, selector: &str, whole: &str) {
        eventually(async || {
            let shown = self.text(selector).await;
            check(
                shown.trim() == whole,
                format!("{selector} is {shown:?}, not {whole:?}"),
            )
        })
        .await;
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

    /// Gives the middle of an element, in the window.
    pub async fn place_of(&self, selector: &str) -> Value {
        let middle = "(box => ({x: box.x + box.width / 2, y: box.y + box.height / 2}))";
        let script = format!(
            "{middle}(document.querySelector({}).getBoundingClientRect())",
            json!(selector)
        );
        self.evaluate(&script).await
    }

    pub async fn point_at(&self, place: &Value) {
        self.devtools(
            "Input.dispatchMouseEvent",
            with(json!({"type": "mouseMoved"}), place.clone()),
        )
        .await;
    }

    /// Clicks on whatever is at that place by now. `count` is 2 for the second of a double click.
    pub async fn click_at(&self, place: &Value, count: u8) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "button": "left", "clickCount": count});
            self.devtools("Input.dispatchMouseEvent", with(event, place.clone()))
                .await;
        }
    }

    /// chromedriver picks an option without the event that a person's choice sends.
    pub async fn choose(&self, menu: &str, value: &str) {
        self.click(&format!("{menu} option[value='{value}']")).await;
        let announce = "dispatchEvent(new Event('input', {bubbles: true}))";
        self.evaluate(&format!(
            "document.querySelector({}).{announce}",
            json!(menu)
        ))
        .await;
    }

    /// Agrees to the page's question, and returns it.
    pub async fn confirm(&self) -> String {
        let question = eventually(async || self.command("/alert/text", Value::Null).await).await;
        self.command("/alert/accept", json!({})).await.unwrap();
        text(&question).to_owned()
    }

    /// Types into the fields of a form by their names, and submits it.
    pub async fn send(&self, form: &str, fields: &[(&str, &str)]) {
        for (name, value) in fields {
            self.fill(&format!("{form} [name='{name}']"), value).await;
        }
        self.click(&format!("{form} [type=submit]")).await;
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
