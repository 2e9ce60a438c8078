//! The faults of the copy drill.

use std::time::Duration;

use cfleet_broker_simulator::server::Fault as BrokerFault;
use serde_json::json;
use tokio::time::sleep;

use super::{Broker, FAST_LEASES};
use crate::{Api, Postgres, Process, Proxy, ProxyMode, Rig, until};

/// This is longer than the lease of [`FAST_LEASES`].
const PAST_THE_LEASE: Duration = Duration::from_millis(3500);

/// A fault of a replica, of Postgres or of the broker. The drill prints the variants' names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Kill,
    Terminate,
    FreezePastTheLease,
    CutFromPostgres,
    LosePostgresReplies,
    CutFromBroker,
    LoseBrokerReplies,
    CrashPostgres,
    RotateTokens,
    /// Postgres ends all of a living replica's connections, and for a while it cannot make new ones.
    EndPostgresConnections,
    Broker(BrokerFault),
}

pub const ALL: [Fault; 15] = [
    Fault::Kill,
    Fault::Terminate,
    Fault::FreezePastTheLease,
    Fault::CutFromPostgres,
    Fault::LosePostgresReplies,
    Fault::CutFromBroker,
    Fault::LoseBrokerReplies,
    Fault::CrashPostgres,
    Fault::RotateTokens,
    Fault::Broker(BrokerFault::LoseReply),
    Fault::Broker(BrokerFault::LoseOrder),
    Fault::Broker(BrokerFault::HoldOrder),
    Fault::Broker(BrokerFault::Silence),
    Fault::Broker(BrokerFault::ChangeSymbols),
    Fault::EndPostgresConnections,
];

/// A replica that reaches Postgres and the broker through proxies.
pub struct Replica {
    pub process: Process,
    pub api: Api,
    postgres: Proxy,
    brokers: [Proxy; 2],
}

/// What a fault can be injected into.
pub struct Targets<'a> {
    pub replica: &'a mut Replica,
    pub postgres: &'a mut Postgres,
    pub broker: &'a Broker,
    /// The route of the link whose tokens [`Fault::RotateTokens`] refreshes.
    pub link: &'a str,
}

impl Replica {
    pub async fn start(rig: &Rig, postgres: &Postgres, broker: &Broker, name: &str) -> Self {
        let postgres = rig.proxy(postgres.address).await;
        let brokers = [rig.proxy(broker.demo).await, rig.proxy(broker.live).await];
        let settings = [
            ("database.url", &*Postgres::url_via(&[postgres.address])),
            ("copy.demo_endpoint", &*brokers[0].address.to_string()),
            ("copy.live_endpoint", &*brokers[1].address.to_string()),
            // One replica can host all four profiles and all 14 watched accounts, but not many more.
            ("copy.max_profiles_per_node", "18"),
            ("copy.request_timeout", "2s"),
            ("copy.silence_timeout", "2s"),
        ];
        let (process, api) = broker.replica(rig, name, &[FAST_LEASES, &settings].concat()).await;
        Self { process, api, postgres, brokers }
    }
}

impl Fault {
    /// Returns whether the fault can interrupt an order between its journal entry and the broker's answer.
    pub fn can_catch_orders(self) -> bool {
        !matches!(self, Self::Terminate | Self::RotateTokens | Self::Broker(BrokerFault::ChangeSymbols))
    }

    /// Injects the fault, and returns once it is over.
    pub async fn inject(self, targets: Targets<'_>, length: Duration) {
        let Targets {
            replica: Replica { process, api, postgres: to_postgres, brokers },
            postgres,
            broker,
            link,
        } = targets;
        let disturb = async |proxies: &[&Proxy], mode| {
            proxies.iter().for_each(|proxy| proxy.set(mode));
            sleep(length).await;
            proxies.iter().for_each(|proxy| proxy.set(ProxyMode::Open));
        };
        match self {
            Self::Kill | Self::Terminate => {
                if self == Self::Kill {
                    process.kill().await
                } else {
                    assert!(process.terminate().await.success())
                }
                sleep(length).await;
                process.restart();
                *api = Api::log_in(&api.url).await;
            }
            Self::FreezePastTheLease => {
                process.freeze();
                sleep(PAST_THE_LEASE + length / 2).await;
                process.unfreeze();
            }
            Self::CutFromPostgres => disturb(&[to_postgres], ProxyMode::Silent).await,
            Self::EndPostgresConnections => disturb(&[to_postgres], ProxyMode::Refused).await,
            Self::LosePostgresReplies => disturb(&[to_postgres], ProxyMode::LosesReplies).await,
            Self::CutFromBroker => disturb(&brokers.each_ref(), ProxyMode::Silent).await,
            Self::LoseBrokerReplies => disturb(&brokers.each_ref(), ProxyMode::LosesReplies).await,
            Self::CrashPostgres => {
                postgres.crash().await;
                sleep(length / 2).await;
                postgres.restart().await;
            }
            Self::RotateTokens => {
                let before = api.post(&format!("{link}/refresh"), json!({})).await.ok();
                until("the tokens are new", async || {
                    api.get(link).await.ok()["refreshedAt"] != before["refreshedAt"]
                })
                .await;
            }
            Self::Broker(fault) => {
                broker.inject(fault).await;
                until("the fault has struck", async || broker.tally().await.armed.is_empty()).await;
                sleep(length).await;
                broker.inject(BrokerFault::ReleaseOrders).await;
            }
        }
    }
}
