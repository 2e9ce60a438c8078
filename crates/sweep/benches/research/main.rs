//! Measures the guided search beside Optuna's TPE, and the calibration of verdicts. It prints Markdown tables.
//!
//! The arguments name the parts, `search` and `verdicts`. The first needs `PYTHON` to name a Python that has Optuna.

mod landscapes;
mod sweeps;

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};

use cfleet_sweep::Coordinates;
use serde_json::{Value, json};

use self::landscapes::{GuidedSearch, Search};
use self::sweeps::{Noise, Simulation};

const SEEDS: u64 = 100;
const MOST_BACKTESTS: usize = 300;
const SWEEPS: u64 = 200;

struct Optuna(ChildStdin, BufReader<ChildStdout>);

impl Optuna {
    fn call(&mut self, request: Value) -> Coordinates {
        let mut reply = String::new();
        writeln!(self.0, "{request}").and_then(|()| self.1.read_line(&mut reply)).expect("Optuna answers");
        serde_json::from_str(&reply).expect("Optuna answers with a list")
    }
}

impl Search for Optuna {
    fn ask(&mut self) -> Coordinates {
        self.call(json!("ask"))
    }

    fn tell(&mut self, result: f64) {
        self.call(json!(result));
    }
}

/// Returns the median and the 90th percentile over the seeds. A search that missed counts as one past the limit.
fn percentiles(needed: impl FnMut(u64) -> Option<usize>) -> [usize; 2] {
    let mut all = Vec::from_iter((0..SEEDS).map(needed).map(|count| count.unwrap_or(MOST_BACKTESTS + 1)));
    all.sort_unstable();
    [50, 90].map(|percent| all[all.len() * percent / 100 - 1])
}

fn search() {
    let mut python = Command::new(std::env::var("PYTHON").expect("PYTHON names a Python that has Optuna"))
        .args(["-c", include_str!("optuna_tpe.py")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("Python starts");
    let (input, output) = python.stdin.take().zip(python.stdout.take()).expect("both are piped");
    let mut optuna = Optuna(input, BufReader::new(output));
    let show = |count: usize| {
        if count > MOST_BACKTESTS { format!("over {MOST_BACKTESTS}") } else { count.to_string() }
    };
    println!(
        "\n| Landscape | Parameters | Median | TPE's | Ratio | 90th percentile | TPE's |\n|{}",
        "---|".repeat(7)
    );
    let mut ratios = Vec::new();
    for landscape in landscapes::all() {
        let space = &landscape.space;
        let [median, high] = percentiles(|seed| {
            landscape.backtests_needed(&mut GuidedSearch { space, seed, trials: Vec::new() }, MOST_BACKTESTS)
        });
        let dimensions =
            Vec::from_iter(space.0.iter().map(|dimension| (dimension.count, dimension.is_ordered)));
        let [their_median, their_high] = percentiles(|seed| {
            optuna.call(json!({"start": seed, "space": dimensions}));
            landscape.backtests_needed(&mut optuna, MOST_BACKTESTS)
        });
        let ratio = median as f64 / their_median as f64;
        let [median, their_median, high, their_high] = [median, their_median, high, their_high].map(show);
        let (name, parameters) = (landscape.name, dimensions.len());
        println!(
            "| {name} | {parameters} | {median} | {their_median} | {ratio:.2} | {high} | {their_high} |"
        );
        ratios.push(ratio);
    }
    println!(
        "\nThe geometric mean of the ratios is {:.2}.",
        statrs::statistics::Statistics::geometric_mean(ratios)
    );
    drop(optuna);
    python.wait().expect("Python ends");
}

fn verdicts() {
    let row = |label: String, simulations: &[Simulation]| {
        let shares = simulations.iter().map(|one| format!("{:.1}%", 100.0 * one.robust_share(SWEEPS)));
        println!("| {label} | {} |", Vec::from_iter(shares).join(" | "));
    };
    println!("\n| Without an edge | Independent | Smooth | Additive | Skewed |\n|---|---|---|---|---|");
    let guided = |parameters| Simulation { parameters, budget: Some(120), ..Simulation::GRID };
    for (label, simulation) in [
        ("Grid of 100", Simulation::GRID),
        ("Grid of 100, half a year", Simulation { days: 183, ..Simulation::GRID }),
        ("Guided, 120 members in 4 parameters", guided(4)),
        ("Guided, 120 members in 8 parameters, with a holdout", Simulation { holdout_days: 91, ..guided(8) }),
    ] {
        row(
            label.into(),
            &[Noise::Independent, Noise::Smooth, Noise::Additive, Noise::Skewed]
                .map(|noise| Simulation { noise, ..simulation }),
        );
    }
    println!("\n| True Sharpe ratio | 5 years | 2 years | 1 year |\n|---|---|---|---|");
    for edge in [2.5, 2.0, 1.5, 1.0] {
        row(edge.to_string(), &[1826, 731, 365].map(|days| Simulation { edge, days, ..Simulation::GRID }));
    }
}

fn main() {
    for part in std::env::args() {
        match part.as_str() {
            "search" => search(),
            "verdicts" => verdicts(),
            _ => {}
        }
    }
}
