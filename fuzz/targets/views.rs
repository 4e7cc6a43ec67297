//! Views are accepted, refused and cut up as wide arithmetic says they must be.

#![no_main]

use std::collections::HashSet;

use arbitrary::Arbitrary;
use unsnag::{Error, View, ViewMut};

/// A view with more elements is checked only at its corners.
const MOST_LISTED: i128 = 512;

/// A number that is small, near a power of two or its negative, or anything.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Number {
    Tiny(u8),
    Small(i8),
    Edge(u8, i8),
    Any(i64),
}

impl Number {
    fn size(self) -> usize {
        match self {
            Self::Tiny(value) => usize::from(value % 5),
            Self::Small(value) => value as usize,
            Self::Edge(power, near) => (1usize << (power % 64)).wrapping_add((near % 3) as usize),
            Self::Any(value) => value as usize,
        }
    }
}

fn sizes(numbers: &[Number]) -> Vec<usize> {
    numbers.iter().map(|number| number.size()).collect()
}

#[derive(Arbitrary, Debug)]
enum Op {
    Transpose,
    Permute(Vec<Number>),
    Slice([Number; 3]),
    Index([Number; 2]),
    Flip(Number),
    Broadcast(Vec<Number>),
    Reshape(Vec<Number>),
}

#[derive(Clone, Debug)]
struct Model {
    offset: i128,
    /// Each extent and stride.
    axes: Vec<(i128, i128)>,
}

impl Model {
    fn len(&self) -> i128 {
        self.axes.iter().fold(1, |len: i128, axis| len.saturating_mul(axis.0))
    }

    fn is_within_limits(&self) -> bool {
        let count = self.axes.iter().fold(1, |len: i128, axis| len.saturating_mul(axis.0.max(1)));
        let span = self.reaches().fold(0, |span: i128, reach| span.saturating_add(reach.abs()));
        self.axes.len() <= 64 && count.max(span) <= isize::MAX as i128
    }

    fn reaches(&self) -> impl Iterator<Item = i128> {
        self.axes.iter().map(|&(len, stride)| (len - 1).max(0).saturating_mul(stride))
    }

    fn fits(&self, len: usize) -> bool {
        let end = |side: fn(i128, i128) -> i128| {
            self.offset + self.reaches().map(|it| side(it, 0)).sum::<i128>()
        };
        self.is_within_limits()
            && (self.len() == 0 || end(i128::min) >= 0 && end(i128::max) < len as i128)
    }

    /// Where the element is that has this place in row-major order.
    fn position(&self, mut place: i128) -> i128 {
        self.axes.iter().rev().fold(self.offset, |position, &(len, stride)| {
            let index = place % len;
            place /= len;
            position + index * stride
        })
    }

    fn positions(&self) -> impl Iterator<Item = i128> {
        (0..self.len().min(MOST_LISTED)).map(|place| self.position(place))
    }

    fn with_shape(&self, shape: &[usize]) -> Self {
        Self { axes: shape.iter().map(|&len| (len as i128, 0)).collect(), ..*self }
    }

    /// Nothing if the op must be refused.
    fn after(&self, op: &Op) -> Option<Self> {
        let (mut new, rank) = (self.clone(), self.axes.len());
        match op {
            Op::Transpose if rank > 1 => new.axes.swap(rank - 2, rank - 1),
            Op::Transpose => {}
            Op::Permute(order) => {
                let order = sizes(order);
                (order.len() == rank && HashSet::<_>::from_iter(&order).len() == rank)
                    .then_some(())?;
                new.axes = order
                    .iter()
                    .map(|&axis| self.axes.get(axis).copied())
                    .collect::<Option<_>>()?;
            }
            Op::Slice([axis, start, end]) => {
                let (axis, [start, end]) =
                    (new.axes.get_mut(axis.size())?, [start, end].map(|it| it.size() as i128));
                (start <= end && end <= axis.0).then_some(())?;
                (new.offset, axis.0) = (self.offset + start * axis.1, end - start);
            }
            Op::Index([axis, index]) => {
                let (_, stride) =
                    self.axes.get(axis.size()).filter(|it| (index.size() as i128) < it.0)?;
                new.offset += index.size() as i128 * stride;
                new.axes.remove(axis.size());
            }
            Op::Flip(axis) => {
                let axis = new.axes.get_mut(axis.size())?;
                (new.offset, axis.1) = (self.offset + (axis.0 - 1).max(0) * axis.1, -axis.1);
            }
            Op::Broadcast(shape) => {
                new = self.with_shape(&sizes(shape));
                let added = new.axes.len().checked_sub(rank)?;
                for (axis, &old) in new.axes[added..].iter_mut().zip(&self.axes) {
                    *axis =
                        if old.0 == 1 { *axis } else { Some(old).filter(|old| old.0 == axis.0)? };
                }
            }
            Op::Reshape(shape) => {
                new = self.with_shape(&sizes(shape));
                (new.is_within_limits() && new.len() == self.len()).then_some(())?;
                // Only these strides can do it.
                let mut step = 1;
                for axis in new.axes.iter_mut().rev().filter(|axis| axis.0 > 1 && self.len() > 0) {
                    (axis.1, step) = (self.position(step) - self.offset, step * axis.0);
                }
                (new.runs() == self.runs()).then_some(())?;
            }
        }
        Some(new).filter(Self::is_within_limits)
    }

    /// The fewest axes that give the same elements in the same order.
    fn runs(&self) -> Vec<(i128, i128)> {
        let mut runs = Vec::<(i128, i128)>::new();
        for &(len, stride) in self.axes.iter().rev().filter(|axis| axis.0 > 1 && self.len() > 0) {
            match runs.last_mut() {
                Some(run) if run.0 * run.1 == stride => run.0 *= len,
                _ => runs.push((len, stride)),
            }
        }
        runs
    }

    /// Each element of the data is its own position.
    fn check(&self, view: &View<'_, f64>) {
        let shape = Vec::from_iter(self.axes.iter().map(|axis| axis.0 as usize));
        assert_eq!(view.shape(), shape);
        assert!(view.iter().take(MOST_LISTED as usize).eq(self.positions().map(|it| it as f64)));
        let last = Vec::from_iter(shape.iter().map(|len| len.wrapping_sub(1)));
        assert_eq!(view.get(&last), (self.len() > 0).then(|| self.position(self.len() - 1) as f64));
        assert!(shape.is_empty() || view.get(&shape).is_none());
        let is_dense = matches!(self.runs()[..], [] | [(_, 1)]);
        assert_eq!(view.as_slice().map(<[f64]>::len), is_dense.then_some(self.len() as usize));
    }
}

/// The same op on either kind of view, but for broadcasting.
macro_rules! apply {
    ($view:expr, $op:expr, $broadcast:expr) => {
        match $op {
            Op::Transpose => Ok::<_, Error>($view.t()),
            Op::Permute(order) => $view.permute(&sizes(order)),
            Op::Slice([axis, start, end]) => $view.slice(axis.size(), start.size()..end.size()),
            Op::Index([axis, index]) => $view.index_axis(axis.size(), index.size()),
            Op::Flip(axis) => $view.flip(axis.size()),
            Op::Reshape(shape) => $view.reshape(&sizes(shape)),
            Op::Broadcast(shape) => $broadcast(&sizes(shape)),
        }
    };
}

#[derive(Arbitrary, Debug)]
struct Case {
    len: u8,
    offset: Number,
    axes: Vec<[Number; 2]>,
    ops: Vec<Op>,
    split: [Number; 2],
}

libfuzzer_sys::fuzz_target!(|case: Case| {
    let (mut data, offset) = (Vec::from_iter((0..case.len).map(f64::from)), case.offset.size());
    let (shape, strides): (Vec<_>, Vec<_>) =
        case.axes.iter().map(|[len, stride]| (len.size(), stride.size() as isize)).unzip();
    let axes = shape.iter().zip(&strides).map(|(&len, &stride)| (len as i128, stride as i128));
    let model = Model { offset: offset as i128, axes: axes.collect() };

    let view = View::strided(&data, offset, &shape, &strides);
    assert_eq!(view.is_ok(), model.fits(data.len()), "{view:?}");
    if let Ok(view) = view {
        check_reading(view, model.clone(), &case.ops);
    }
    let fits = model.fits(data.len());
    if let Ok(view) = ViewMut::strided(&mut data, offset, &shape, &strides) {
        assert!(fits && HashSet::<_>::from_iter(model.positions()).len() as i128 == model.len());
        check_writing(view, model, &case);
    }
});

fn check_reading(mut view: View<'_, f64>, mut model: Model, ops: &[Op]) {
    model.check(&view);
    for op in ops {
        match (apply!(view, op, |shape| view.broadcast(shape)), model.after(op)) {
            (Ok(new), Some(wanted)) => (view, model) = (new, wanted),
            (Err(_), None) => {}
            (got, wanted) => panic!("{op:?} on {model:?} gave {got:?}, not {wanted:?}"),
        }
        model.check(&view);
    }
}

fn check_writing(mut view: ViewMut<'_, f64>, mut model: Model, case: &Case) {
    for op in case.ops.iter().filter(|op| !matches!(op, Op::Broadcast(_))) {
        let Some(wanted) = model.after(op) else {
            assert!(apply!(view.view_mut(), op, |_| unreachable!()).is_err());
            continue;
        };
        (view, model) = (apply!(view, op, |_| unreachable!()).unwrap(), wanted);
        model.check(&view.view());
    }
    let [axis, index] = case.split.map(Number::size);
    let is_inside = model.axes.get(axis).is_some_and(|axis| index as i128 <= axis.0);
    let parts = view.split_at(axis, index);
    assert_eq!(parts.is_ok(), is_inside);
    if let Ok((mut before, after)) = parts {
        before.fill(-1.0);
        assert_eq!((before.layout().len() + after.layout().len()) as i128, model.len());
        assert!(after.view().iter().all(|position| position >= 0.0), "the parts overlap");
    }
}
