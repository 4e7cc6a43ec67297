//! Resizing, one axis at a time, as a weighted sum of a few gathers.

use crate::error::bad_shape;
use crate::{Error, Graph, Value};

/// The most inputs that an output may be made from, along one axis.
const MAX_TAPS: usize = 4096;

/// How a value between two elements is found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The nearer element, or from halfway the later one. It takes any type.
    Nearest,
    /// A straight line.
    Linear,
    /// Keys's cubic with this coefficient, which is -0.75 in PyTorch and -0.5 in Pillow.
    Cubic(f32),
}

/// The settings of [`Graph::resample`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Resampling {
    interpolation: Interpolation,
    stretch: f64,
    excludes_outside: bool,
}

impl Resampling {
    /// With the element at an end for all beyond it.
    pub fn new(interpolation: Interpolation) -> Self {
        Self { interpolation, stretch: 1.0, excludes_outside: false }
    }

    /// Widens the filter by the factor that the axis shrinks by, against aliasing. One below 1 does nothing.
    pub fn stretch(self, factor: f64) -> Self {
        Self { stretch: factor.max(1.0), ..self }
    }

    /// Whether places beyond the ends get no weight instead.
    pub fn exclude_outside(self, excludes_outside: bool) -> Self {
        Self { excludes_outside, ..self }
    }

    fn weight(&self, distance: f64) -> f64 {
        let x = distance.abs() / self.stretch;
        match self.interpolation {
            Interpolation::Cubic(a) if x <= 1.0 => {
                ((f64::from(a) + 2.0) * x - f64::from(a) - 3.0) * x * x + 1.0
            }
            Interpolation::Cubic(a) if x < 2.0 => f64::from(a) * (x - 1.0) * (x - 2.0) * (x - 2.0),
            Interpolation::Cubic(_) => 0.0,
            Interpolation::Linear | Interpolation::Nearest => (1.0 - x).max(0.0),
        }
    }
}

impl Graph {
    /// Stretches or shrinks each axis to this shape. Elements are taken as squares, so that the outer edges of the
    /// first and the last stay in place.
    pub fn resize(
        &mut self,
        mut x: Value,
        shape: &[usize],
        interpolation: Interpolation,
    ) -> Result<Value, Error> {
        let old = self.shape(x)?.to_vec();
        if old.len() != shape.len() {
            bad_shape!("shape {old:?} cannot be resized to {shape:?}");
        }
        for axis in (0..old.len()).filter(|&axis| old[axis] != shape[axis]) {
            let source =
                |at: usize| (at as f64 + 0.5) * old[axis] as f64 / shape[axis] as f64 - 0.5;
            x = self.resample(x, axis, shape[axis], source, &Resampling::new(interpolation))?;
        }
        Ok(x)
    }

    /// Gives an axis `len` elements, each from the place along the old axis that `source` gives for it.
    pub fn resample(
        &mut self,
        x: Value,
        axis: usize,
        len: usize,
        source: impl Fn(usize) -> f64,
        settings: &Resampling,
    ) -> Result<Value, Error> {
        self.check_axes(x, &[axis])?;
        let shape = self.shape(x)?;
        let (last, column) =
            (shape[axis] as f64 - 1.0, [vec![len], vec![1; shape.len() - axis - 1]].concat());
        let inside = |place: f64| place.min(last).max(0.0) as i64;
        let reach = match settings.interpolation {
            Interpolation::Nearest => {
                return self.gather_by(x, axis, len, |at| inside((source(at) + 0.5).floor()));
            }
            Interpolation::Linear => settings.stretch.ceil(),
            Interpolation::Cubic(_) => (2.0 * settings.stretch).ceil(),
        };
        let taps = (2.0 * reach) as usize;
        if taps > MAX_TAPS || taps.saturating_mul(len) > super::MAX_TABLE {
            let cause =
                format!("{len} outputs from {taps} inputs each are past the limits of resizing");
            return Err(unsnag::Error::TooLarge(cause).into());
        }
        let place = |at: usize, tap: usize| source(at).floor() + 1.0 - reach + tap as f64;
        let weight = |at: usize, tap: usize| {
            let is_left_out = settings.excludes_outside && !(0.0..=last).contains(&place(at, tap));
            if is_left_out { 0.0 } else { settings.weight(place(at, tap) - source(at)) }
        };
        let totals =
            Vec::<f64>::from_iter((0..len).map(|at| (0..taps).map(|tap| weight(at, tap)).sum()));
        let mut sum = None;
        for tap in 0..taps {
            let picked = self.gather_by(x, axis, len, |at| inside(place(at, tap)))?;
            let weights = self.table(&column, |at| (weight(at, tap) / totals[at]) as f32)?;
            let term = self.multiply(picked, weights)?;
            self.add_to(&mut sum, term)?;
        }
        Ok(sum.expect("there are at least two taps"))
    }
}
