//! Operands with any strides, between guard pages, and the check of what a kernel wrote to one.

use unsnag::{Error, Executor, Serial, Stored, View, ViewMut};

use crate::executors::{Misreporting, Pretender};
use crate::guarded::Guarded;
use crate::number::Wide;
use crate::{Dice, Number};

/// Gaps make an operand at most this many times larger.
const MAX_GROWTH: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Its elements may overlap.
    Input,
    Output,
}

pub struct Operand<T> {
    pub shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    /// `T::GUARD` wherever it is not an element.
    data: Guarded<T>,
}

/// Elements of another type, laid out as those of an [`Operand`].
pub struct Twin<E> {
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    pub data: Guarded<E>,
}

impl<E: Stored> Twin<E> {
    pub fn view(&self) -> View<'_, E> {
        View::strided(&self.data, self.offset, &self.shape, &self.strides).expect("it fits")
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, E> {
        ViewMut::strided(&mut self.data, self.offset, &self.shape, &self.strides).expect("it fits")
    }
}

impl<T: Number> Operand<T> {
    /// With its axes in row-major order, channels last, or in any order.
    pub fn draw(dice: &mut Dice<'_>, shape: &[usize], role: Role) -> Self {
        let order = match dice.up_to(7) {
            0..4 => (0..shape.len()).rev().collect(),
            4 if shape.len() > 2 => channels_last(shape.len()),
            _ => dice.shuffled(shape.len()),
        };
        Self::in_order(dice, shape, role, &order)
    }

    /// With its axes in this order in memory, from the fastest. Half of all operands are odd: some
    /// of their axes have gaps, run backwards, or in an input repeat or overlap.
    pub fn in_order(dice: &mut Dice<'_>, shape: &[usize], role: Role, order: &[usize]) -> Self {
        let (mut strides, is_odd) = (vec![0; shape.len()], dice.one_in(2));
        let (mut span, mut dense) = (1usize, 1);
        for &axis in order {
            if is_odd && role == Role::Input && dice.one_in(5) {
                strides[axis] = dice.pick(&[0, 0, 0, 0, 0, 1, -1, 2]);
                continue;
            }
            if is_odd && dice.one_in(3) {
                let wider = dice.pick(&[span + 1, span + 3, span * 2, span.next_power_of_two()]);
                span = if wider <= MAX_GROWTH * dense { wider } else { span };
            }
            strides[axis] = if is_odd && dice.one_in(4) { -(span as isize) } else { span as isize };
            span *= shape[axis].max(1);
            dense *= shape[axis].max(1);
        }
        Self::with_strides(dice, shape, strides)
    }

    /// Other elements, with the same shape and strides.
    pub fn alike(&self, dice: &mut Dice<'_>) -> Self {
        Self::with_strides(dice, &self.shape, self.strides.clone())
    }

    fn with_strides(dice: &mut Dice<'_>, shape: &[usize], strides: Vec<isize>) -> Self {
        let reaches = shape.iter().zip(&strides).map(|(&len, it)| (len.max(1) - 1) as isize * it);
        let backwards: usize = reaches.clone().map(|reach| reach.min(0).unsigned_abs()).sum();
        let span = reaches.map(isize::unsigned_abs).sum::<usize>() + 1;
        // It ends at a guard page, or starts at one, or has NaNs on both sides.
        let pages = span.next_multiple_of(region::page::size() / size_of::<T>());
        let (before, len) = dice.pick(&[(0, span), (0, span), (0, pages), (17, span + 56)]);

        let (offset, mut data) = (before + backwards, Guarded::zeros(len));
        let mut next = dice.numbers();
        data.fill(T::GUARD);
        positions(offset, shape, &strides).for_each(|at| data[at] = next());
        Self { shape: shape.to_vec(), strides, offset, data }
    }

    /// In row-major order.
    pub fn elements(&self) -> Vec<Wide> {
        let mut elements = Vec::with_capacity(self.shape.iter().product());
        self.broadcast(&self.shape, 0).for_each(|it| elements.push(it));
        elements
    }

    /// Broadcast to `shape`, of which its own axes start at `first_axis`.
    pub fn broadcast(&self, shape: &[usize], first_axis: usize) -> impl Iterator<Item = Wide> {
        let mut strides = vec![0; shape.len()];
        for (axis, &len) in self.shape.iter().enumerate() {
            strides[first_axis + axis] = if len == 1 { 0 } else { self.strides[axis] };
        }
        positions(self.offset, shape, &strides).map(|at| self.data[at].widen())
    }

    pub fn view(&self) -> View<'_, T> {
        View::strided(&self.data, self.offset, &self.shape, &self.strides).expect("it fits")
    }

    /// The function also gets what lies between the elements.
    pub fn change(&mut self, function: impl Fn(T) -> T) {
        self.data.iter_mut().for_each(|it| *it = function(*it));
    }

    /// The function also gets what lies between the elements.
    pub fn twin<E: bytemuck::Pod>(&self, mut function: impl FnMut(T) -> E) -> Twin<E> {
        let mut data = Guarded::zeros(self.data.len());
        data.iter_mut().zip(&*self.data).for_each(|(own, &it)| *own = function(it));
        Twin { shape: self.shape.clone(), strides: self.strides.clone(), offset: self.offset, data }
    }

    /// Fills it with NaN, for a kernel that must not read it.
    pub fn poison(&mut self) {
        self.data.fill(T::GUARD);
    }

    /// Has `kernel` write to this output, and checks each element, and that nothing else was written.
    /// With whole numbers the result must be exact. With fractions it must be within `tolerance`,
    /// and have the same bits on each of these numbers of `threads` as on one. The `samples` must
    /// have just these bits.
    pub fn check(
        &self,
        dice: &mut Dice<'_>,
        (wanted, tolerance): (&[Wide], f64),
        samples: &[(usize, Wide)],
        threads: &[usize],
        kernel: impl Fn(&dyn Executor, ViewMut<'_, T>) -> Result<(), Error>,
    ) {
        let Self { shape, strides, offset, data } = self;
        let run = |executor: &dyn Executor, out: &mut [T]| {
            out.copy_from_slice(data);
            kernel(executor, ViewMut::strided(out, *offset, shape, strides).unwrap()).unwrap();
        };
        let mut out = Guarded::zeros(data.len());
        if dice.has_fractions() {
            run(&Serial, &mut out);
            let mut shared = Guarded::zeros(data.len());
            for &threads in threads {
                run(&Pretender { threads, calls: 3 }, &mut shared);
                assert!(bits(&shared) == bits(&out), "other bits on {threads} threads");
            }
        } else {
            run(&Misreporting::draw(dice), &mut out);
        }

        // A fingerprint is compared with one that is known, and needs no tolerance with its false alarms.
        let allowed = match dice.fingerprint {
            Some(_) => f64::INFINITY,
            None => f64::from(dice.has_fractions()) * tolerance,
        };
        let (positions, name) =
            (Vec::from_iter(positions(*offset, shape, strides)), std::any::type_name::<T>());
        positions.iter().for_each(|&at| dice.note(bits(&out[at..=at])));
        for &(index, wanted) in samples {
            let [got, wanted] = [out[positions[index]], T::narrow(wanted)];
            assert!(
                bits(&[got]) == bits(&[wanted]),
                "element {index} of {name} {shape:?} is {got:?}, not {wanted:?}"
            );
        }
        assert_eq!(shape.iter().product::<usize>(), wanted.len());
        for (index, (at, &wanted)) in positions.into_iter().zip(wanted).enumerate() {
            let got = std::mem::replace(&mut out[at], T::GUARD);
            assert!(
                got == T::narrow(wanted) || (got.widen() - wanted).norm_sqr() <= allowed * allowed,
                "element {index} of {name} {shape:?} by {strides:?} is {got:?}, not {wanted} ± {allowed}"
            );
        }
        let is_untouched = out.chunks(1).all(|gap| bits(gap) == bits(&[T::GUARD]));
        assert!(is_untouched, "a gap in or around {name} {shape:?} by {strides:?} was written");
    }
}

fn bits<T: Number>(values: &[T]) -> &[u8] {
    bytemuck::cast_slice(values)
}

/// The axes of an image from the fastest: channel, space, batch.
pub fn channels_last(rank: usize) -> Vec<usize> {
    [1].into_iter().chain((2..rank).rev()).chain([0]).collect()
}

/// Of each element, in row-major order.
pub fn positions(
    offset: usize,
    shape: &[usize],
    strides: &[isize],
) -> impl Iterator<Item = usize> + use<> {
    let along = |starts: Vec<usize>, (len, stride): (usize, isize)| {
        let line =
            move |at: usize| (0..len).map(move |i| at.wrapping_add_signed(i as isize * stride));
        starts.into_iter().flat_map(line)
    };
    let mut axes = shape.iter().copied().zip(strides.iter().copied());
    let last = axes.next_back().unwrap_or((1, 0));
    along(axes.fold(vec![offset], |starts, axis| along(starts, axis).collect()), last)
}
