//! What can go wrong on a node, and how each fault is undone.

use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use super::cluster::Node;
use crate::{Api, BUSYBOX, ProxyMode, Reply, STAND_IN, items, shell, until};

/// A fault of one node. The drill prints the variants' names.
#[derive(Debug, Clone, Copy)]
pub enum NodeFault {
    Kill,
    Freeze,
    /// Nothing gets through between the node and the replicas, in either direction.
    Partition,
    /// The agent cannot reach the replicas, but they can call it.
    CutHeartbeats,
    /// The replicas cannot call the agent, but its heartbeats arrive.
    CutCalls,
    LoseReplies,
    DelayReplies,
    RestartDocker,
    FillDisk,
    /// The agent's clock is an hour ahead.
    SkewClock,
    /// Docker is away for so long that leases may end.
    StopDocker,
    /// A person runs `docker stop` on the bots.
    StopContainers,
    /// Everything on the node dies at once, and its leases are then of an earlier boot.
    CutPower,
    LoseDataFolder,
    /// The images are gone, and there is no registry to pull them from.
    LoseImages,
    /// The Docker network that containers are to join does not exist.
    LoseNetwork,
    UseUpInodes,
}

impl NodeFault {
    /// Injects the fault, and returns when it has been undone.
    pub async fn inject(self, node: &mut Node, length: Duration, api: &Api) {
        let disturb = async |node: &Node, outgoing, incoming| {
            node.to_replicas.iter().for_each(|proxy| proxy.set(outgoing));
            node.to_agent.set(incoming);
            sleep(length).await;
            node.to_replicas.iter().chain([&node.to_agent]).for_each(|proxy| proxy.set(ProxyMode::Open));
        };
        match self {
            Self::Kill => {
                node.agent.kill().await;
                sleep(length).await;
                node.agent.restart();
            }
            Self::Freeze => {
                node.agent.freeze();
                sleep(length).await;
                node.agent.unfreeze();
            }
            Self::Partition => disturb(node, ProxyMode::Silent, ProxyMode::Silent).await,
            Self::CutHeartbeats => disturb(node, ProxyMode::Silent, ProxyMode::Open).await,
            Self::CutCalls => disturb(node, ProxyMode::Open, ProxyMode::Silent).await,
            Self::LoseReplies => disturb(node, ProxyMode::LosesReplies, ProxyMode::LosesReplies).await,
            Self::DelayReplies => {
                disturb(node, ProxyMode::DelaysReplies(length / 5), ProxyMode::DelaysReplies(length / 5))
                    .await
            }
            Self::RestartDocker | Self::StopDocker => {
                node.engine.stop().await;
                sleep(if matches!(self, Self::RestartDocker) { length / 4 } else { length }).await;
                node.engine.restart().await;
                node.recorder.resume(&node.engine).await;
                node.engine.admit_agents();
            }
            Self::FillDisk => {
                let filler = node.disk.0.join("filler");
                shell(&format!("! cat /dev/zero > {}", filler.display())).await;
                tokio::join!(sleep(length), until_problem(api, &node.name, "disk"));
                std::fs::remove_file(filler).unwrap();
            }
            Self::SkewClock => {
                let library = shell("ls /usr/lib/*/faketime/libfaketimeMT.so.1").await;
                node.agent.kill().await;
                node.agent.command.envs([
                    ("LD_PRELOAD", &*library),
                    ("FAKETIME", "+1h"),
                    ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
                ]);
                node.agent.restart();
                tokio::join!(sleep(length), until_problem(api, &node.name, "clock"));
                node.agent.kill().await;
                node.agent.command.env_remove("LD_PRELOAD");
                node.agent.restart();
            }
            Self::StopContainers => {
                node.engine
                    .shell("docker ps -q --filter name=app-run- | xargs -r docker stop -t 1 || true")
                    .await;
            }
            Self::CutPower => {
                node.agent.kill().await;
                node.engine.shell("docker ps -q | xargs -r docker kill || true").await;
                let folder = node.disk.0.display();
                shell(&format!("find {folder} -name lease -exec sed -i 's/^[0-9a-f]*/earlier/' {{}} +"))
                    .await;
                sleep(length).await;
                node.agent.restart();
            }
            Self::LoseDataFolder => {
                shell(&format!("rm -rf {}/* || true", node.disk.0.display())).await;
                sleep(length).await;
                node.agent.kill().await;
                node.agent.restart();
            }
            Self::LoseImages => {
                let rename = async |from, to| {
                    let images = format!("{BUSYBOX} {STAND_IN}:test");
                    let script = format!(
                        "for name in {images}; do docker tag $name{from} $name{to}; docker rmi $name{from}; done"
                    );
                    node.engine.shell(&script).await
                };
                rename("", "-away").await;
                sleep(length).await;
                rename("-away", "").await;
            }
            Self::LoseNetwork => {
                for (network, time) in [("missing", length), ("none", Duration::ZERO)] {
                    node.agent.kill().await;
                    node.agent.command.env("CFLEET_AGENT_CONTAINER__NETWORK", network);
                    node.agent.restart();
                    sleep(time).await;
                }
            }
            Self::UseUpInodes => {
                node.disk.use_up_inodes("filler").await;
                sleep(length).await;
                std::fs::remove_dir_all(node.disk.0.join("filler")).unwrap();
            }
        }
    }
}

/// Waits until the node says why it takes no work, with `word` in the reason.
async fn until_problem(api: &Api, name: &str, word: &str) {
    until(&format!("{name} reports its {word}"), async || {
        let reply =
            Reply::to(api.request(reqwest::Method::GET, "/api/nodes").timeout(Duration::from_secs(1))).await;
        let has_problem = |node: &Value| node["name"] == name && node["problem"].to_string().contains(word);
        reply.is_ok_and(|reply| reply.status == 200 && items(&reply.ok()).iter().any(has_problem))
    })
    .await;
}
