use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Strikes real processes with faults, and checks cfleet's promises.
#[derive(Parser)]
enum Drill {
    /// Runs and backtests, judged by Docker's record
    Cluster {
        #[arg(long)]
        faults: usize,
        #[arg(long)]
        seed: u64,
    },
    /// Copy trading, judged by the simulated broker's ledger
    Copy {
        #[arg(long)]
        trades: usize,
        #[arg(long)]
        faults: usize,
        #[arg(long)]
        seed: u64,
    },
    /// A rolling upgrade from a released version
    Upgrade {
        /// The folder that has the released programs
        #[arg(long)]
        from: PathBuf,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let is_clean = match Drill::parse() {
        Drill::Cluster { faults, seed } => {
            let report = cfleet_tests::drill::run(seed, faults).await;
            print!("{report}");
            report.violations.is_empty()
        }
        Drill::Copy { trades, faults, seed } => {
            let report = cfleet_tests::copy::drill::run(seed, trades, faults).await;
            print!("{report}");
            report.is_clean()
        }
        Drill::Upgrade { from } => {
            cfleet_tests::upgrade::run(&from).await;
            true
        }
    };
    if is_clean { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
