//! Runs one fault drill, and fails if it finds a violation.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Injects faults into real processes, and checks cfleet's guarantees.
#[derive(Parser)]
enum Drill {
    /// Test runs and backtests, and judge them by Docker's record
    Cluster {
        /// The least number of faults to inject
        #[arg(long)]
        faults: usize,
        /// The seed that chooses the faults
        #[arg(long)]
        seed: u64,
    },
    /// Test copy trading, and judge it by the simulated broker's ledger
    Copy {
        /// The least number of trades for the sources to make
        #[arg(long)]
        trades: usize,
        /// The least number of faults to inject
        #[arg(long)]
        faults: usize,
        /// The seed that chooses the rules, the trades and the faults
        #[arg(long)]
        seed: u64,
    },
    /// Test a rolling upgrade from a released version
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
