//! Repeated measurements, and how they are compared and printed.

use std::time::Duration;

/// The spread of a ratio is taken over this many rounds, into which the samples are divided in their order.
const ROUNDS: usize = 5;

/// Repeated measurements of one duration, in the order in which they were taken.
#[derive(Default)]
pub struct Samples(pub Vec<Duration>);

impl Samples {
    /// Returns the percentile by the nearest rank, in milliseconds.
    pub fn percentile(&self, percent: usize) -> f64 {
        percentile(&self.0, percent)
    }

    /// Describes the percentile with its ratio to the floor's, and the least and the greatest ratio of any round.
    pub fn against(&self, floor: &Self, percent: usize) -> String {
        let ratio = |own, floor| percentile(own, percent) / percentile(floor, percent);
        let ratios = Vec::from_iter(self.rounds().zip(floor.rounds()).map(|(own, floor)| ratio(own, floor)));
        format!("{}, {:.2} × ({})", self.in_words(percent), ratio(&self.0, &floor.0), spread(&ratios, 2))
    }

    /// Describes the percentile with three digits or so, and its unit.
    pub fn in_words(&self, percent: usize) -> String {
        match self.percentile(percent) {
            millis @ ..10.0 => format!("{millis:.2} ms"),
            millis @ ..1000.0 => format!("{millis:.0} ms"),
            millis => format!("{:.1} s", millis / 1000.0),
        }
    }

    fn rounds(&self) -> impl Iterator<Item = &[Duration]> {
        self.0.chunks(self.0.len().div_ceil(ROUNDS))
    }
}

fn percentile(samples: &[Duration], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent).div_ceil(100).max(1) - 1].as_secs_f64() * 1000.0
}

/// Describes the least and the greatest of the values.
pub fn spread(values: &[f64], decimals: usize) -> String {
    let [least, greatest] = [f64::min, f64::max].map(|choose| values.iter().copied().reduce(choose).unwrap());
    format!("{least:.decimals$} to {greatest:.decimals$}")
}

/// Prints the head of a Markdown table.
pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

#[test]
fn a_ratio_comes_with_the_spread_of_its_rounds() {
    let samples = |millis: [u64; 5]| Samples(millis.map(Duration::from_millis).into());
    let own = samples([30, 20, 24, 90, 22]);
    assert_eq!(own.against(&samples([10, 10, 12, 20, 11]), 50), "24 ms, 2.18 × (2.00 to 4.50)");
}
