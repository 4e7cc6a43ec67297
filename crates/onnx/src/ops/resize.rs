//! Resizing.

use unsnag_backend::{Interpolation, Resampling, Value};

use super::shapes::{axes_or_all, sizes};
use super::{Op, op};
use crate::error::{Result, invalid};
use crate::translate::{Call, size};

pub const OPS: &[Op] = &[
    op("Resize", [1, 4], resize).with(concat!(
        "antialias:i axes:I cubic_coeff_a:f exclude_outside:i extrapolation_value:f mode=nearest|linear|cubic ",
        "keep_aspect_ratio_policy=stretch|not_larger|not_smaller nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil ",
        "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|",
        "tf_half_pixel_for_nn|tf_crop_and_resize",
    ))
    .refusing(|node, inputs| {
        let interpolates = node.text("mode").is_some_and(|mode| mode != "nearest");
        inputs.dtype(0).filter(|dtype| interpolates && !dtype.is_float()).map(|_| "integers that it must interpolate")
    }),
    op("Upsample", [1, 2], resize).with("mode=nearest|linear scales:F"),
];

/// How one axis changes.
struct Change {
    axis: usize,
    old: usize,
    new: usize,
    scale: f64,
    /// The part of the old axis that is taken, from 0 to 1.
    region: [f64; 2],
}

impl Change {
    /// The place along the old axis of an element of the new.
    fn source(&self, rule: &str, at: usize) -> f64 {
        let (at, last, [start, end]) = (at as f64, self.old as f64 - 1.0, self.region);
        // Before it is rounded down.
        let width = self.scale * self.old as f64;
        let centred = (at + 0.5) / self.scale - 0.5;
        match rule {
            "asymmetric" => at / self.scale,
            "align_corners" | "pytorch_half_pixel" if self.new == 1 => 0.0,
            "align_corners" => at * last / (width - 1.0),
            "half_pixel_symmetric" => {
                centred + self.old as f64 / 2.0 * (1.0 - self.new as f64 / width)
            }
            "tf_half_pixel_for_nn" => centred + 0.5,
            "tf_crop_and_resize" if self.new == 1 => (start + end) / 2.0 * last,
            "tf_crop_and_resize" => (start + at * (end - start) / (self.new as f64 - 1.0)) * last,
            _ => centred,
        }
    }
}

fn changes(c: &mut Call<'_, '_>, crops: bool) -> Result<Vec<Change>> {
    let is_old = c.node.version < 11;
    let region = if crops { c.known_few::<f32>(1)? } else { None }.unwrap_or_default();
    let scales = c
        .known_few::<f32>(if is_old { 1 } else { 2 })?
        .or(c.node.floats("scales").map(Vec::from))
        .unwrap_or_default();
    let (wanted, x) = (sizes(&c.list(3, "")?.unwrap_or_default())?, c.input(0)?);
    let (shape, along) = (c.dims(x)?, axes_or_all(c.node.ints("axes"), c.rank(x)?)?);
    if scales.len().max(wanted.len()) != along.len()
        || scales.len().min(wanted.len()) > 0
        || crops && region.len() != 2 * along.len()
    {
        invalid!(
            "{} axes need as many scales or sizes, not {scales:?} and {wanted:?}, and to crop, a region",
            along.len()
        );
    }
    let ratios = along.iter().zip(&wanted).map(|(&axis, &len)| len as f64 / shape[axis] as f64);
    let common = match c.node.text("keep_aspect_ratio_policy") {
        Some("not_larger") => ratios.reduce(f64::min),
        Some("not_smaller") => ratios.reduce(f64::max),
        _ => None,
    };
    let change = |(at, &axis): (usize, &usize)| {
        let old = shape[axis];
        let (scale, new) = match (common, wanted.get(at)) {
            (Some(scale), _) => (scale, (scale * old as f64).round()),
            (None, Some(&new)) => (new as f64 / old as f64, new as f64),
            (None, None) if scales[at] > 0.0 => {
                (scales[at].into(), (scales[at] * old as f32).into())
            }
            (None, None) => invalid!("the scales {scales:?} are not all above 0"),
        };
        let region =
            if crops { [at, along.len() + at].map(|it| region[it].into()) } else { [0.0, 1.0] };
        Ok(Change { axis, old, new: size(new as i64)?, scale, region })
    };
    along.iter().enumerate().map(change).collect()
}

fn resize(c: &mut Call<'_, '_>) -> Result<Value> {
    let (node, is_old) = (c.node, c.node.version < 11);
    let rule = node.text("coordinate_transformation_mode").unwrap_or(if is_old {
        "asymmetric"
    } else {
        "half_pixel"
    });
    let (mut changes, mut x) = (changes(c, rule == "tf_crop_and_resize")?, c.input(0)?);
    changes.retain(|change| {
        change.new != change.old || change.scale != 1.0 || change.region != [0.0, 1.0]
    });
    let interpolation = match node.text("mode") {
        Some("linear") => Interpolation::Linear,
        Some("cubic") => Interpolation::Cubic(node.float("cubic_coeff_a").unwrap_or(-0.75)),
        _ => Interpolation::Nearest,
    };
    let rounded = |place: f64, change: &Change| match node.text("nearest_mode") {
        _ if interpolation != Interpolation::Nearest => place,
        None if is_old && change.scale >= 1.0 => place.floor(),
        None if is_old => place.ceil(),
        // Exporters and ONNX Runtime find places in `f32`, where those that should be whole or half usually are.
        Some("floor") => (place as f32).floor().into(),
        Some("ceil") => (place as f32).ceil().into(),
        Some("round_prefer_ceil") => (place as f32 + 0.5).floor().into(),
        _ => (place as f32 - 0.5).ceil().into(),
    };
    // The last axis first, so that the larger steps copy whole rows.
    for change in changes.iter().rev() {
        let stretch = if node.flag("antialias") { 1.0 / change.scale } else { 1.0 };
        let settings = Resampling::new(interpolation)
            .stretch(stretch)
            .exclude_outside(node.flag("exclude_outside"));
        x = c.resample(
            x,
            change.axis,
            change.new,
            |at| rounded(change.source(rule, at), change),
            &settings,
        )?;
    }
    for change in changes.iter().filter(|_| rule == "tf_crop_and_resize") {
        let is_inside = c.table(&[change.new], |at| {
            (0.0..=change.old as f64 - 1.0).contains(&change.source(rule, at))
        })?;
        let is_inside = c.along(is_inside, change.axis, c.rank(x)?)?;
        let outside = c.like(x, node.float("extrapolation_value").unwrap_or(0.0))?;
        x = c.select(is_inside, x, outside)?;
    }
    Ok(x)
}
