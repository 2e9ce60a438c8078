//! The shape of a grid, and how far apart its points are.

use fastrand::Rng;

/// A point of a grid, as the index of its value of each parameter.
pub type Coordinates = Vec<u64>;

/// The values of one parameter, as far as distances go.
#[derive(Debug, Clone, Copy)]
pub struct Dimension {
    /// How many values there are, which is at least one.
    pub count: u64,
    /// Whether values that follow each other are alike, as numbers are and the names of an enum are not.
    pub is_ordered: bool,
}

impl Dimension {
    /// Returns how far apart two values are, from 0 to 1.
    pub(crate) fn gap(self, one: u64, other: u64) -> f64 {
        match one.abs_diff(other) {
            0 => 0.0,
            steps if self.is_ordered => steps as f64 / (self.count - 1) as f64,
            _ => 1.0,
        }
    }
}

/// All combinations of the parameters' values.
#[derive(Debug, Clone)]
pub struct Space(pub Vec<Dimension>);

impl Space {
    /// Returns how far apart two points are in each dimension.
    pub(crate) fn gaps(&self, one: &[u64], other: &[u64]) -> impl Iterator<Item = f64> {
        self.0.iter().zip(one.iter().zip(other)).map(|(dimension, (one, other))| dimension.gap(*one, *other))
    }

    /// Draws a point, each with the same chance.
    pub fn random_point(&self, random: &mut Rng) -> Coordinates {
        self.0.iter().map(|dimension| random.u64(..dimension.count)).collect()
    }

    /// Draws a point that differs from this one in a few dimensions, mostly by small steps.
    pub(crate) fn point_near(&self, point: &[u64], random: &mut Rng) -> Coordinates {
        let mut near = point.to_vec();
        for _ in 0..random.usize(1..=self.0.len().clamp(1, 4)) {
            let Some(index) = random.choice(0..self.0.len()) else { break };
            let Dimension { count, is_ordered } = self.0[index];
            let steps = ((0.5 * random.f64().powi(3) * count as f64).ceil() as u64).max(1);
            near[index] = match random.bool() {
                _ if !is_ordered => random.u64(..count),
                true => near[index].saturating_add(steps).min(count - 1),
                false => near[index].saturating_sub(steps),
            };
        }
        near
    }

    /// Returns the point that follows in the order of the grid. The first follows the last.
    pub(crate) fn point_after(&self, point: &[u64]) -> Coordinates {
        let mut next = point.to_vec();
        for (coordinate, dimension) in next.iter_mut().zip(&self.0).rev() {
            *coordinate = (*coordinate + 1) % dimension.count;
            if *coordinate > 0 {
                break;
            }
        }
        next
    }
}
