//! Runs `cfleet` as a person would.

use std::process::Stdio;

use cfleet_tests::{OWNER, PASSWORD, Rig, Settings};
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

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

pub async fn cfleet(rig: &Rig, line: &str, input: &str) -> Ran {
    let mut command = tokio::process::Command::from(rig.cfleet(&line.split(' ').collect::<Vec<_>>(), &[]));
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

/// Starts a cluster of one node, logs the command line in, and stores the account 123.
pub async fn logged_in(replica: Settings<'_>, agent: Settings<'_>) -> SingleNode {
    let single_node = SingleNode::start(replica, agent).await;
    cfleet(&single_node.rig, &format!("login {} --email {OWNER}", single_node.api.url), PASSWORD).await.ok();
    cfleet(&single_node.rig, "account add 123 --ctid me@example.com --name main", "the-ctid-password\n")
        .await
        .ok();
    single_node
}
