//! Times a user's requests while something else goes on.

use std::time::{Duration, Instant};

use reqwest::Method;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::keeping_connections;
use super::samples::Samples;
use crate::{Api, Reply};

/// Times one request for a list of the API or a page of the console.
pub async fn time_read(api: &Api, route: &str) -> Duration {
    let request = api.request(Method::GET, route).header("cookie", format!("session={}", api.token));
    let began = Instant::now();
    let reply = Reply::to(request.header("cfleet-api-version", 2)).await.unwrap();
    let time = began.elapsed();
    assert!(reply.status == 200, "{route}: {reply:?}");
    time
}

/// Reads the routes in turn until `period` ends, with a pause after each, and returns the times of each route. The
/// reader has a thread of its own, so that it does not queue behind the simulated agents' tasks.
pub async fn read_during(
    api: &Api,
    routes: &[String],
    pause: Duration,
    period: impl Future<Output = ()>,
) -> Vec<Samples> {
    let api = keeping_connections(api.clone());
    let routes = routes.to_vec();
    // The reader goes on until the sender is dropped.
    let (keep_reading, watcher) = watch::channel(());
    let reading = async move {
        let mut samples = Vec::from_iter(routes.iter().map(|_| Samples::default()));
        for index in (0..routes.len()).cycle().take_while(|_| watcher.has_changed().is_ok()) {
            samples[index].0.push(time_read(&api, &routes[index]).await);
            sleep(pause).await;
        }
        samples
    };
    let reader =
        spawn_blocking(|| Builder::new_current_thread().enable_all().build().unwrap().block_on(reading));
    period.await;
    drop(keep_reading);
    reader.await.unwrap()
}
