//! A Gaussian process, which estimates the score of any point from the scores of those that were tried.
//!
//! It takes a score to be the sum of three parts: a surface over all parameters, an effect of each parameter by
//! itself, and noise. How large each part is, and how fast the surface changes with each parameter, is fitted to the
//! scores. See Rasmussen and Williams, "Gaussian Processes for Machine Learning", chapters 2 and 5.

use nalgebra::{DMatrix, DVector};

use crate::{Coordinates, Space};

const FITTING_STEPS: u32 = 10;
/// The effect of one parameter by itself fades over this share of its range.
const OWN_EFFECT_REACH: f64 = 0.1;
/// This much noise is always assumed, which keeps the matrices invertible.
const LEAST_NOISE: f64 = 1e-3;

/// Says how alike the scores of two points are. The first three fields are the variances of the three parts.
struct Kernel {
    surface: f64,
    own_effects: f64,
    noise: f64,
    /// For each parameter, the share of its range over which the surface changes.
    lengths: Vec<f64>,
}

impl Kernel {
    /// Returns the logarithms of the fields that are expected before any score is known.
    fn prior(space: &Space) -> DVector<f64> {
        let length = 0.2 * (space.0.len() as f64).sqrt();
        let lengths = space.0.iter().map(|dimension| if dimension.is_ordered { length } else { 1.0 });
        DVector::from_vec([0.8, 0.15, 0.08].into_iter().chain(lengths).map(f64::ln).collect())
    }

    fn from_logarithms(logarithms: &DVector<f64>) -> Self {
        let fields = Vec::from_iter(logarithms.iter().map(|logarithm| logarithm.exp()));
        Self { surface: fields[0], own_effects: fields[1], noise: fields[2], lengths: fields[3..].to_vec() }
    }

    /// Returns the scaled distance that the Matérn 5/2 function takes, and the covariance of the own effects.
    fn distance_and_own_effects(&self, space: &Space, one: &[u64], other: &[u64]) -> (f64, f64) {
        let (mut squares, mut likeness) = (0.0, 0.0);
        for (gap, length) in space.gaps(one, other).zip(&self.lengths) {
            squares += (gap / length).powi(2);
            likeness += (1.0 - gap / OWN_EFFECT_REACH).max(0.0);
        }
        ((5.0 * squares).sqrt(), self.own_effects * likeness / self.lengths.len() as f64)
    }

    fn surface_at(&self, distance: f64) -> f64 {
        self.surface * (1.0 + distance + distance.powi(2) / 3.0) * (-distance).exp()
    }

    fn covariance(&self, space: &Space, one: &[u64], other: &[u64]) -> f64 {
        let (distance, own_effects) = self.distance_and_own_effects(space, one, other);
        self.surface_at(distance) + own_effects
    }

    /// Returns the inverse of the covariance matrix of the points' scores.
    fn precision(&self, space: &Space, points: &[Coordinates]) -> Option<DMatrix<f64>> {
        // The decomposition reads only the lower triangle.
        let entry = |row: usize, column: usize| match row.cmp(&column) {
            std::cmp::Ordering::Less => 0.0,
            std::cmp::Ordering::Equal => self.surface + self.own_effects + self.noise + LEAST_NOISE,
            std::cmp::Ordering::Greater => self.covariance(space, &points[row], &points[column]),
        };
        Some(DMatrix::from_fn(points.len(), points.len(), entry).cholesky()?.inverse())
    }

    /// Returns the gradient of the scores' log likelihood by the logarithms of the fields.
    fn gradient(&self, space: &Space, points: &[Coordinates], scores: &DVector<f64>) -> Option<DVector<f64>> {
        let precision = self.precision(space, points)?;
        let weights = &precision * scores;
        let mut gradient = DVector::zeros(3 + self.lengths.len());
        for (row, one) in points.iter().enumerate() {
            for (column, other) in points[..=row].iter().enumerate() {
                let mut pull = weights[row] * weights[column] - precision[(row, column)];
                if row == column {
                    pull /= 2.0;
                    gradient[2] += pull * self.noise;
                }
                let (distance, own_effects) = self.distance_and_own_effects(space, one, other);
                gradient[0] += pull * self.surface_at(distance);
                gradient[1] += pull * own_effects;
                let slope = pull * self.surface * 5.0 / 3.0 * (1.0 + distance) * (-distance).exp();
                for (index, (gap, length)) in space.gaps(one, other).zip(&self.lengths).enumerate() {
                    gradient[3 + index] += slope * (gap / length).powi(2);
                }
            }
        }
        Some(gradient)
    }

    /// Finds the most probable kernel by resilient gradient ascent, in which each field has a step of its own that
    /// grows while the gradient keeps its sign.
    fn fit(space: &Space, points: &[Coordinates], scores: &DVector<f64>) -> Option<Self> {
        let prior = Self::prior(space);
        let mut logarithms = prior.clone();
        let mut steps = DVector::<f64>::zeros(prior.len());
        for _ in 0..FITTING_STEPS {
            let likelihood = Self::from_logarithms(&logarithms).gradient(space, points, scores)?;
            // The prior is normal, and twice as firm about the lengths as about the variances.
            let mut pull = &prior - &logarithms;
            pull.rows_mut(3, space.0.len()).scale_mut(2.0);
            steps = steps.zip_map(&(likelihood + pull), |step, slope| match step * slope {
                0.0 => 0.3_f64.copysign(slope),
                agreement if agreement > 0.0 => 1.2 * step,
                _ => -0.5 * step,
            });
            logarithms += &steps;
        }
        Some(Self::from_logarithms(&logarithms))
    }
}

/// What is believed of the score of one point.
pub struct Estimate {
    pub mean: f64,
    pub deviation: f64,
}

pub struct Model<'a> {
    space: &'a Space,
    kernel: Kernel,
    /// The points that have a score, followed by those whose score is awaited.
    points: Vec<Coordinates>,
    /// How much each point that has a score adds to the means around it.
    weights: DVector<f64>,
    precision: DMatrix<f64>,
}

impl<'a> Model<'a> {
    /// Fits a model to scores whose mean is about 0 and whose variance is about 1.
    pub fn fit(space: &'a Space, points: Vec<Coordinates>, scores: Vec<f64>) -> Option<Self> {
        let scores = DVector::from_vec(scores);
        let kernel = Kernel::fit(space, &points, &scores)?;
        let precision = kernel.precision(space, &points)?;
        Some(Self { space, weights: &precision * scores, kernel, points, precision })
    }

    /// Notes that these points are being tried. That leaves less to learn around them, and changes no mean.
    pub fn expect(&mut self, points: impl IntoIterator<Item = Coordinates>) -> Option<()> {
        self.points.extend(points);
        self.precision = self.kernel.precision(self.space, &self.points)?;
        Some(())
    }

    pub fn estimates(&self, points: &[Coordinates]) -> Vec<Estimate> {
        let covariances = DMatrix::from_fn(self.points.len(), points.len(), |known, asked| {
            self.kernel.covariance(self.space, &self.points[known], &points[asked])
        });
        let explained = (&self.precision * &covariances).component_mul(&covariances).row_sum();
        let means = covariances.rows(0, self.weights.len()).tr_mul(&self.weights);
        let estimate = |(mean, explained): (&f64, &f64)| Estimate {
            mean: *mean,
            deviation: (self.kernel.surface + self.kernel.own_effects - explained).max(1e-9).sqrt(),
        };
        means.iter().zip(&explained).map(estimate).collect()
    }
}
