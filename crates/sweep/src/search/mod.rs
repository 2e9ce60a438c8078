//! A guided search, which proposes the next points to try from the results so far.
//!
//! It keeps nothing between calls, so any replica can carry a search on from its stored trials.

mod model;

use std::collections::HashSet;

use fastrand::Rng;
use statrs::distribution::{ContinuousCDF, Normal};

use self::model::{Estimate, Model};
use crate::{Coordinates, Space};

/// Points are drawn at random until this many results are known.
const RANDOM_RESULTS: usize = 4;
/// The cost of a model grows with the cube of its points, so it gets no more results than this, and no more
/// unfinished trials.
const MAX_MODELLED: usize = 160;

/// How a trial has ended. A better outcome compares as greater.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Outcome {
    /// It failed, was stopped or ended early.
    Failed,
    /// It does not pass the filter. The number is below zero by as much as it falls short.
    Filtered(f64),
    /// It is ranked, with this value of the metric, whose sign is such that more is better.
    Ranked(f64),
}

/// A point that a search has proposed.
#[derive(Debug, Clone)]
pub struct Trial {
    /// Its place in the grid.
    pub point: Coordinates,
    /// How it has ended, if it has.
    pub outcome: Option<Outcome>,
}

/// Proposes `count` points that differ from each other and from all trials, or as many as the space has left.
pub fn propose(space: &Space, trials: &[Trial], count: usize, seed: u64) -> Vec<Coordinates> {
    let random = &mut Rng::with_seed(seed);
    let mut tried = HashSet::from_iter(trials.iter().map(|trial| trial.point.clone()));
    let (points, scores) = scored(trials);
    let leaders = Vec::from_iter(points.iter().take(10).cloned());
    let is_informed = points.len() >= RANDOM_RESULTS && scores.first() > scores.last();
    let mut model = is_informed.then(|| Model::fit(space, points, scores)).flatten();
    let unfinished = trials.iter().rev().filter(|trial| trial.outcome.is_none()).take(MAX_MODELLED);
    let mut awaited = Vec::from_iter(unfinished.map(|trial| trial.point.clone()));
    let mut proposals = Vec::new();
    for _ in 0..count {
        let promising = model.as_mut().and_then(|model| {
            model.expect(awaited.drain(..))?;
            most_promising(space, model, &leaders, &tried, random)
        });
        let Some(point) = promising.or_else(|| any_untried(space, &tried, random)) else { break };
        tried.insert(point.clone());
        awaited.push(point.clone());
        proposals.push(point);
    }
    proposals
}

/// Returns how many trials have ended among those that were proposed after the best one.
pub fn trials_since_best(trials: &[Trial]) -> usize {
    let outcomes = trials.iter().filter_map(|trial| trial.outcome);
    let step = |(best, since): (Option<Outcome>, usize), outcome| match Some(outcome) > best {
        true => (Some(outcome), 0),
        false => (best, since + 1),
    };
    outcomes.fold((None, 0), step).1
}

/// Returns the points to model with their scores, the best first.
///
/// A score depends only on the order of the outcomes, so one freak result cannot distort the model, and failures
/// have a place on the same scale.
fn scored(trials: &[Trial]) -> (Vec<Coordinates>, Vec<f64>) {
    let mut ended = Vec::from_iter(trials.iter().filter_map(|trial| Some((&trial.point, trial.outcome?))));
    ended.sort_by(|(_, one), (_, other)| other.partial_cmp(one).unwrap_or(std::cmp::Ordering::Equal));
    // Of a long search, the best are kept, and an even sample of the rest.
    if ended.len() > MAX_MODELLED {
        let rest = ended.split_off(MAX_MODELLED / 2);
        ended.extend((0..MAX_MODELLED / 2).map(|index| rest[index * rest.len() / (MAX_MODELLED / 2)]));
    }
    let score = |outcome: &Outcome| {
        let better = ended.partition_point(|(_, other)| other > outcome);
        let as_good = ended.partition_point(|(_, other)| other >= outcome);
        let share = (better + as_good) as f64 / (2 * ended.len()) as f64;
        -Normal::standard().inverse_cdf(share)
    };
    ended.iter().map(|(point, outcome)| ((*point).clone(), score(outcome))).unzip()
}

/// Looks for the untried point with the highest optimistic estimate: first anywhere and near the leaders, and then
/// near the best that it has found.
fn most_promising(
    space: &Space,
    model: &Model,
    leaders: &[Coordinates],
    tried: &HashSet<Coordinates>,
    random: &mut Rng,
) -> Option<Coordinates> {
    // Some proposals refine what is known, and others look where little is known.
    let optimism = 0.5 + 3.0 * random.f64();
    let mut candidates = Vec::from_iter((0..200).map(|_| space.random_point(random)));
    let mut best = leaders.to_vec();
    for _ in 0..3 {
        candidates.extend(best.iter().cycle().take(150).map(|point| space.point_near(point, random)));
        candidates.retain(|point| !tried.contains(point));
        candidates.sort_unstable();
        candidates.dedup();
        let promise = |Estimate { mean, deviation }| mean + optimism * deviation;
        let mut rated = Vec::from_iter(model.estimates(&candidates).into_iter().map(promise).zip(candidates));
        rated.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        best = rated.into_iter().take(5).map(|(_, point)| point).collect();
        candidates = best.clone();
    }
    best.into_iter().next()
}

fn any_untried(space: &Space, tried: &HashSet<Coordinates>, random: &mut Rng) -> Option<Coordinates> {
    let points =
        std::iter::successors(Some(space.random_point(random)), |point| Some(space.point_after(point)));
    points.take(tried.len() + 1).find(|point| !tried.contains(point))
}
