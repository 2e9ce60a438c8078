//! Runs `cfleet` as a person would.

use std::process::Stdio;

use cfleet_tests::{OWNER, PASSWORD, Rig, Settings, text};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use crate::SingleNode;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    /// Asserts that the command has failed, and that its error contains `naming`.
    #[track_caller]
    pub fn assert_failed(self, naming: &str) {
        assert!(
            self.code != 0 && self.err.contains(naming),
            "expected a failure naming {naming:?}: {self:?}"
        );
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// Runs a command line, in which single quotes keep words together.
pub async fn cfleet(rig: &Rig, line: &str, input: &str) -> Ran {
    let mut command = tokio::process::Command::from(rig.cfleet(&words(line), &[]));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.ok();
    let output = child.wait_with_output().await.unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

fn words(mut line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    loop {
        let quoted = line
            .strip_prefix('\'')
            .and_then(|rest| rest.split_once("' ").or(rest.strip_suffix('\'').zip(Some(""))));
        let (word, rest) = quoted.or(line.split_once(' ')).unwrap_or((line, ""));
        words.push(word);
        if rest.is_empty() {
            return words;
        }
        line = rest;
    }
}

/// Writes a file into the rig's folder, and returns its path.
pub fn write(rig: &Rig, name: &str, content: &str) -> String {
    std::fs::write(rig.path(name), content).unwrap();
    rig.path(name).display().to_string()
}

/// Starts a run of the cBot `trend` on the account 123 with these flags, and returns its route.
pub async fn start_trend(rig: &Rig, name: &str, flags: &str) -> String {
    let file = write(rig, "trend.algo", "the first version");
    let line = format!("run {file} --account 123 --symbol EURUSD --period h1 --json --name {name} {flags}");
    format!("/api/instances/{}", text(&cfleet(rig, line.trim(), "").await.json()["id"]))
}

/// Starts a cluster of one node, logs the command line in, and stores the account 123.
pub async fn logged_in(replica: Settings<'_>, agent: Settings<'_>) -> SingleNode {
    let single_node = SingleNode::start(replica, agent).await;
    cfleet(&single_node.rig, &format!("login {} --email {OWNER}", single_node.api.url), PASSWORD).await.ok();
    cfleet(&single_node.rig, "account add 123 --ctid me@example.com --name main", "the-ctid-password\n")
        .await
        .ok();
    single_node
}
