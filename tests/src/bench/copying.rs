//! How soon the orders of copies follow a fill at the source, on the simulated broker.

use std::time::Duration;

use cfleet_broker_simulator::Act;
use tokio::time::sleep;

use super::floor::Floor;
use super::rig;
use super::samples::{Samples, heading};
use crate::copy::{Broker, beta_rules};

/// The broker allows 50 requests a second, so each destination adds this to the pause after an open or a close.
const PAUSE_PER_DESTINATION: Duration = Duration::from_millis(28);
/// The first trades are not measured, since they subscribe to prices and prepare statements.
const WARM_UP_TRADES: usize = 3;

/// The times from the fills at a source to the orders at its destinations, as the simulated broker measures them.
#[derive(Default)]
struct Orders {
    /// The least that any copier needs, which is one durable commit and one round trip to the broker.
    floor: Samples,
    first: Samples,
    last: Samples,
}

/// Prints how long the first of 10 orders takes, and how much longer the last of 40 takes than the first.
pub async fn copying() {
    heading(&["From the source's fill to", "Floor", "cfleet"]);
    let Orders { floor, first, .. } = measure(10, 150).await;
    for percent in [50, 99] {
        let own = first.against(&floor, percent);
        println!("| The first of 10 orders, p{percent} | {} | {own} |", floor.in_words(percent));
    }
    let Orders { first, last, .. } = measure(40, 25).await;
    println!(
        "| The last of 40 orders, p50 | The first: {} | {} |",
        first.in_words(50),
        last.against(&first, 50)
    );
}

async fn measure(destinations: u32, trades: usize) -> Orders {
    let rig = rig().await;
    let broker = Broker::start(&rig, &format!("--accounts {destinations}")).await;
    let (_replica, api) = broker.replica(&rig, "r0", &[]).await;
    for ctid in ["alpha", "beta"] {
        broker.link(&api, ctid).await;
    }
    let accounts = 2001..=2000 + i64::from(destinations);
    let route =
        api.profile(1001, &Vec::from_iter(accounts.clone().map(|account| (account, beta_rules())))).await;
    api.command_profile(&route, "start").await;
    let floor = Floor::connect(&rig, &broker).await;
    let pause = PAUSE_PER_DESTINATION * destinations;

    let mut orders = Orders::default();
    for trade in 0..WARM_UP_TRADES + trades {
        sleep(pause / 2).await;
        let floor = floor.measure(1).await;
        sleep(pause / 2).await;
        let entry = Act::Enter {
            symbol: "EURUSD".into(),
            volume: 100_000,
            stop: Some(0.01),
            target: None,
            label: None,
        };
        let position = broker.act(1001, entry).await;
        sleep(pause).await;
        let reactions = broker.tally().await.reactions;
        let copy = broker.copy_once(*accounts.end(), position, |copy| copy.volume > 0).await;
        if trade >= WARM_UP_TRADES {
            assert!(
                reactions.len() == destinations as usize && copy.stop_loss.is_some(),
                "{reactions:?} {copy:?}"
            );
            orders.floor.0.push(floor);
            orders.first.0.extend(reactions.first());
            orders.last.0.extend(reactions.last());
        }
        broker.close(1001, position).await;
    }
    orders
}
