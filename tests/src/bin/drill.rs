use std::process::ExitCode;

use clap::Parser;

/// Strikes a real cluster with faults, and checks cfleet's promises against Docker's record.
#[derive(Parser)]
struct Arguments {
    #[arg(long)]
    faults: usize,
    #[arg(long)]
    seed: u64,
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { faults, seed } = Arguments::parse();
    let report = cfleet_tests::drill::run(seed, faults).await;
    print!("{report}");
    if report.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
