//! The least that any program needs to record a decision and to tell the broker of it.

use std::time::{Duration, Instant};

use cfleet_broker_simulator::server::{CLIENT_ID, CLIENT_SECRET};
use cfleet_ctrader_open_api::{Application, Connection};
use cfleet_http_client::{Trust, load_authorities};
use tokio_postgres::{Client, Statement};

use crate::Rig;
use crate::copy::Broker;

/// A connection to Postgres, and one to the simulated broker.
pub struct Floor {
    postgres: Client,
    insert: Statement,
    broker: Connection,
}

impl Floor {
    pub async fn connect(rig: &Rig, broker: &Broker) -> Self {
        let postgres = rig.postgres.connect().await;
        postgres.batch_execute("create table floor (at timestamptz default now())").await.unwrap();
        let insert = postgres.prepare("insert into floor default values").await.unwrap();
        let timeout = Duration::from_secs(30);
        let application = Application {
            client_id: CLIENT_ID.into(),
            client_secret: CLIENT_SECRET.into(),
            trust: Trust::AnyNameUnder(load_authorities(&broker.folder.join("ca.pem")).unwrap()),
            request_timeout: timeout,
            silence_timeout: timeout,
        };
        let broker = Connection::open(broker.demo.to_string().parse().unwrap(), application);
        let floor = Self { postgres, insert, broker };
        floor.measure(1).await;
        floor
    }

    /// Times one durable commit, and then that many round trips over TLS.
    pub async fn measure(&self, round_trips: usize) -> Duration {
        let began = Instant::now();
        self.postgres.execute(&self.insert, &[]).await.unwrap();
        for _ in 0..round_trips {
            // The broker refuses an unknown token before it does any work.
            let refusal = self.broker.accounts(&"unknown".into()).await.unwrap_err();
            assert!(refusal.is_bad_token(), "{refusal}");
        }
        began.elapsed()
    }
}
