//! A real Chromium, driven by WebDriver.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::{Api, Process, Reply, Rig, eventually, text, until};

/// A headless Chromium with one window. It ends when this is dropped.
pub struct Browser {
    site: String,
    driver: Api,
    _process: Process,
}

impl Browser {
    /// Starts a browser for the console at the URL `site`. It resolves no host names.
    pub async fn start(rig: &Rig, site: &str) -> Self {
        // Left to itself, the driver takes a port that is free for IPv6, and exits if it is not free for IPv4 too.
        // These ports are below those that the kernel gives to outgoing connections.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(19_000);
        let port = std::iter::repeat_with(|| NEXT_PORT.fetch_add(1, Ordering::Relaxed))
            .find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok())
            .unwrap();
        // With a process namespace of its own, the browser ends with its driver.
        let mut command = Command::new("unshare");
        command
            .args(["--pid", "--kill-child", "--mount-proc", "chromedriver", &format!("--port={port}")])
            .env("HOME", rig.path("browser"))
            .env("TMPDIR", rig.path(""));
        let _process = Process::spawn(command, &rig.path("chromedriver.log"));
        crate::until("the driver listens", async || _process.log().contains("successfully on port")).await;
        let mut driver = Api::new(&format!("http://127.0.0.1:{port}/session"), "");
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            "--hide-scrollbars",
            "--lang=en-US",
        ];
        let capabilities =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = driver.post("", json!({"capabilities": {"alwaysMatch": capabilities}})).await.ok();
        driver.url = format!("{}/{}", driver.url, text(&session["value"]["sessionId"]));
        let browser = Self { site: site.to_owned(), driver, _process };
        browser.resize(1280, 800).await;
        browser
    }

    /// Loads the page at this path of the site.
    pub async fn open(&self, path: &str) {
        self.command("/url", json!({"url": format!("{}{path}", self.site)})).await;
    }

    /// Returns the value of a JavaScript expression in the current page.
    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until the element shows the words.
    pub async fn until_shown(&self, selector: &str, words: &str) {
        let script = json!({
            "script": "return document.querySelector(arguments[0])?.innerText ?? ''",
            "args": [selector],
        });
        let mut shown = String::new();
        until(&format!("{selector} shows {words:?}"), async || {
            let now = self.driver.post("/execute/sync", script.clone()).await;
            let now = if now.status == 200 { text(&now.ok()["value"]).to_owned() } else { String::new() };
            if std::mem::replace(&mut shown, now.clone()) != now {
                println!("{selector}: {now:.300?}");
            }
            now.contains(words)
        })
        .await;
    }

    /// Types into the field of this name, or chooses a file for it.
    pub async fn fill(&self, name: &str, keys: &str) {
        self.act(&format!("//*[@name='{name}']"), "value", json!({"text": keys})).await;
    }

    /// Clicks the link, button or summary with these words. If there are several, it clicks the last.
    pub async fn click(&self, words: &str) {
        let xpath = format!(
            "(//*[self::a or self::button or self::summary][normalize-space()='{words}']\
             [not(ancestor::dialog[not(@open)])])[last()]"
        );
        self.act(&xpath, "click", json!({})).await;
    }

    /// Moves the mouse to the middle of an element, which must be in the viewport.
    pub async fn point_at(&self, selector: &str) {
        let area = self
            .evaluate(&format!("document.querySelector({}).getBoundingClientRect()", json!(selector)))
            .await;
        let middle =
            |start: &str, length: &str| area[start].as_f64().unwrap() + area[length].as_f64().unwrap() / 2.0;
        let event = json!({"type": "mouseMoved", "x": middle("x", "width"), "y": middle("y", "height")});
        self.devtools("Input.dispatchMouseEvent", event).await;
    }

    /// Sets the size of the viewport, in pixels.
    pub async fn resize(&self, width: u32, height: u64) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}),
        )
        .await;
    }

    /// Returns `target/screenshots`, where tests leave pictures for people to look at, and makes it if need be.
    pub fn screenshot_folder() -> std::path::PathBuf {
        let folder = crate::program("cfleetd").with_file_name("../screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        folder
    }

    /// Writes a PNG picture of the whole page, at this width in pixels.
    pub async fn screenshot(&self, width: u32, file: &Path) {
        self.resize(width, 600).await;
        self.resize(width, self.evaluate("document.documentElement.scrollHeight").await.as_u64().unwrap())
            .await;
        self.evaluate(
            "new Promise((painted) => requestAnimationFrame(() => requestAnimationFrame(painted)))",
        )
        .await;
        let picture = self.devtools("Page.captureScreenshot", json!({})).await;
        std::fs::write(file, BASE64_STANDARD.decode(text(&picture["data"])).unwrap()).unwrap();
    }

    /// Returns the script errors and the breaches of the content security policy since the last call.
    pub async fn errors(&self) -> Vec<Value> {
        let all = self.command("/se/log", json!({"type": "browser"})).await;
        all.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }

    /// Does a WebDriver action on an element. It tries until that works, since a part of the page that updates itself
    /// may replace the element at any time.
    async fn act(&self, xpath: &str, action: &str, body: Value) {
        let value = |reply: Reply| (reply.status == 200).then(|| reply.ok()["value"].take());
        let attempt = async || {
            let found = value(self.driver.post("/element", json!({"using": "xpath", "value": xpath})).await)?;
            let element = text(found.as_object()?.values().next()?);
            value(self.driver.post(&format!("/element/{element}/{action}"), body.clone()).await)
        };
        eventually(&format!("{xpath} takes a {action}"), attempt).await;
    }

    async fn devtools(&self, method: &str, parameters: Value) -> Value {
        self.command("/goog/cdp/execute", json!({"cmd": method, "params": parameters})).await
    }

    async fn command(&self, route: &str, body: Value) -> Value {
        self.driver.post(route, body).await.ok()["value"].take()
    }
}
