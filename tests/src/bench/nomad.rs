//! One Nomad agent that is both server and client, with its state on disk.

use std::process::Command;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::keeping_connections;
use super::runners::{Lines, Runner, lines};
use crate::{Api, BUSYBOX, Process, Reply, Rig, text, tool, until};

/// A running Nomad agent, which cfleet is compared with.
pub struct Nomad {
    api: Api,
    pub process: Process,
}

impl Nomad {
    pub async fn start(rig: &Rig) -> Self {
        // By default it looks for cloud metadata and for updates. That is switched off below, and this makes sure.
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        assert_eq!(
            routes.lines().skip(1).count(),
            0,
            "Nomad needs a network namespace with no route out; use `make bench`"
        );
        let settings = json!({
            "data_dir": rig.path("nomad"), "bind_addr": "127.0.0.1", "disable_update_check": true, "log_level": "WARN",
            "advertise": {"http": "127.0.0.1", "rpc": "127.0.0.1", "serf": "127.0.0.1"},
            "server": {"enabled": true, "bootstrap_expect": 1},
            "client": {
                "enabled": true, "network_interface": "lo", "cpu_total_compute": 10_000, "servers": ["127.0.0.1"],
                "options": {"fingerprint.denylist": "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"},
            },
            "consul": {"auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
            "plugin": [{"docker": [{"config": [{
                "gc": [{"image": false, "dangling_containers": [{"enabled": false}]}],
            }]}]}],
        });
        std::fs::write(rig.path("nomad.json"), settings.to_string()).unwrap();
        let mut command = Command::new(tool("nomad/bin/nomad"));
        command
            .args(["agent", "-config"])
            .arg(rig.path("nomad.json"))
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/bin");
        let process = Process::spawn(command, &rig.path("nomad.log")).ended_by(Signal::INT);
        let api = keeping_connections(Api::new("http://127.0.0.1:4646", ""));
        until("Nomad has a node with Docker", async || {
            let nodes = Reply::to(api.request(Method::GET, "/v1/nodes"))
                .await
                .ok()
                .filter(|reply| reply.status == 200)
                .map(Reply::ok);
            nodes.is_some_and(|nodes| {
                nodes[0]["Status"] == "ready" && nodes[0]["Drivers"]["docker"]["Healthy"] == true
            })
        })
        .await;
        Self { api, process }
    }

    /// Waits until the job's allocation has one of these statuses. It uses Nomad's blocking queries, so that no polling
    /// interval adds to the time.
    async fn allocation_once(&self, job: &str, statuses: &[&str]) -> Value {
        let mut index = "0".to_owned();
        loop {
            let reply = self
                .api
                .request(Method::GET, &format!("/v1/job/{job}/allocations?index={index}"))
                .send()
                .await
                .unwrap();
            index = reply.headers()["x-nomad-index"].to_str().unwrap().to_owned();
            let allocation = reply.json::<Value>().await.unwrap()[0].clone();
            assert_ne!(allocation["ClientStatus"], "failed", "{allocation:#}");
            if statuses.iter().any(|status| allocation["ClientStatus"] == *status) {
                return allocation;
            }
        }
    }
}

impl Runner for Nomad {
    async fn start(&self, script: &str) -> String {
        let id = uuid::Uuid::new_v4().to_string();
        let task = json!({"Name": "task", "Driver": "docker", "Resources": {"CPU": 20, "MemoryMB": 32},
            "Config": {"image": BUSYBOX, "command": "sh", "args": ["-c", script], "network_mode": "none"}});
        let job = json!({"ID": id, "Type": "batch", "TaskGroups": [{"Name": "group", "Tasks": [task]}]});
        self.api.post("/v1/jobs", json!({"Job": job})).await.ok();
        self.allocation_once(&id, &["running", "complete"]).await;
        id
    }

    async fn wait(&self, job: &str) {
        self.allocation_once(job, &["complete"]).await;
    }

    async fn follow(&self, job: &str) -> Lines {
        let allocation = self.allocation_once(job, &["running", "complete"]).await;
        let route = format!(
            "/v1/client/fs/logs/{}?task=task&type=stdout&follow=true&plain=true",
            text(&allocation["ID"])
        );
        lines(self.api.request(Method::GET, &route).send().await.unwrap().bytes_stream())
    }

    async fn end(&self, job: &str) {
        self.api.delete(&format!("/v1/job/{job}")).await.ok();
        self.wait(job).await;
    }
}
