//! Checks, on simulated sweeps, how often verdicts are wrong and how soon a guided search reaches the top.

#[path = "../benches/research/landscapes.rs"]
mod landscapes;
#[path = "../benches/research/sweeps.rs"]
mod sweeps;

use self::landscapes::GuidedSearch;
use self::sweeps::{Noise, Simulation};

const SWEEPS: u64 = 200;

#[test]
fn a_grid_of_pure_noise_is_seldom_robust() {
    for noise in [Noise::Independent, Noise::Smooth, Noise::Skewed] {
        let share = Simulation { noise, ..Simulation::GRID }.robust_share(SWEEPS);
        assert!(share <= 0.05, "{noise:?}: {share}");
    }
}

#[test]
fn a_guided_search_of_pure_noise_is_seldom_robust() {
    let simulation =
        Simulation { noise: Noise::Additive, parameters: 6, budget: Some(64), ..Simulation::GRID };
    let share = simulation.robust_share(SWEEPS);
    assert!(share <= 0.05, "{share}");
}

#[test]
fn a_strong_edge_of_a_few_neighbours_is_mostly_robust() {
    for noise in [Noise::Independent, Noise::Smooth] {
        let share = Simulation { noise, edge: 2.5, ..Simulation::GRID }.robust_share(SWEEPS);
        assert!(share >= 0.8, "{noise:?}: {share}");
    }
}

/// A random search would get there within 150 backtests once in seven times.
#[test]
fn a_guided_search_mostly_reaches_the_top_within_150_backtests() {
    for landscape in landscapes::all().iter().take(5) {
        let reaches = |&seed: &u64| {
            landscape
                .backtests_needed(
                    &mut GuidedSearch { space: &landscape.space, seed, trials: Vec::new() },
                    150,
                )
                .is_some()
        };
        assert!((0..5).filter(reaches).count() >= 3, "{}", landscape.name);
    }
}
