//! Runs the benchmarks that are named on the command line.

use cfleet_tests::bench;
use clap::{Parser, ValueEnum};

/// Measures cfleet beside its floor and beside Nomad, and prints a Markdown table for each part.
#[derive(Parser)]
struct Arguments {
    #[arg(required = true)]
    parts: Vec<Part>,
}

#[derive(Clone, ValueEnum)]
enum Part {
    Containers,
    Copying,
    Takeovers,
    Guards,
    Reports,
    Scale,
    History,
    Growth,
    Soak,
}

#[tokio::main]
async fn main() {
    let Arguments { parts } = Arguments::parse();
    // Each simulated agent has connections of its own.
    cfleet_runtime::process::raise_descriptor_limit();
    for part in parts {
        match part {
            Part::Containers => bench::containers().await,
            Part::Copying => bench::copying().await,
            Part::Takeovers => bench::takeovers().await,
            Part::Guards => bench::guards().await,
            Part::Reports => bench::reports().await,
            Part::Scale => bench::scale().await,
            Part::History => bench::history().await,
            Part::Growth => bench::growth().await,
            Part::Soak => bench::soak().await,
        }
    }
}
