//! A seeded campaign of faults under steady work, judged by Docker's own record.

mod cluster;
mod faults;
pub mod judge;
mod work;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::cluster::{Cluster, SLOTS};
use self::faults::Deck;
pub use self::faults::KINDS;
use self::work::Work;
use crate::Rig;

pub struct Report {
    pub faults: BTreeMap<String, usize>,
    pub containers: usize,
    /// How the attempts ended, by reason.
    pub endings: BTreeMap<String, usize>,
    pub violations: Vec<String>,
}

/// The seed fixes which faults strike, where and for how long. Thread timing is the machine's.
pub async fn run(seed: u64, faults: usize) -> Report {
    let rig = Rig::new().await;
    let (mut cluster, api) = Cluster::start(&rig).await;
    let mut work = Work::start(api, cluster.replica_urls(), seed).await;
    let (mut deck, mut struck, calm) = (Deck::new(seed), BTreeMap::new(), CancellationToken::new());
    let began = Instant::now();

    let campaign = async {
        while struck.values().sum::<usize>() < faults {
            let round = deck.deal();
            println!("{:>5}s  {round}", began.elapsed().as_secs());
            round.kinds().for_each(|kind| *struck.entry(kind).or_default() += 1);
            round.play(&mut cluster).await;
            sleep(Duration::from_millis(500)).await;
        }
        calm.cancel();
    };
    tokio::join!(campaign, work.keep_going(&calm));

    let (instances, mut violations) = work.finish().await;
    violations.extend(cluster.database.primary.miscount().await);
    let lives = cluster.lives().await;
    violations.extend(judge::violations(&lives, &instances, SLOTS));
    violations.extend(cluster.casualties());
    if !violations.is_empty() {
        rig.keep_logs().await;
    }
    Report { faults: struck, containers: lives.len(), endings: judge::endings(&instances), violations }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, counts) in [("faults", &self.faults), ("attempts", &self.endings)] {
            writeln!(f, "\n{} {title}", counts.values().sum::<usize>())?;
            counts.iter().try_for_each(|(what, count)| writeln!(f, "{count:>6}  {what}"))?;
        }
        writeln!(f, "\n{} containers ran\n{} violations", self.containers, self.violations.len())?;
        self.violations.iter().try_for_each(|violation| writeln!(f, "  {violation}"))
    }
}
