//! A convolution or one of its gradients, against the definition.

use unsnag::{Conv, Padding};

use crate::halves::Stored;
use crate::number::Wide;
use crate::operand::{Operand, Role, channels_last};
use crate::oracle::{Epilogue, check_with};
use crate::{Dice, Number};

/// The operand that a transposed convolution computes.
pub const INPUT: usize = 0;
/// The operand that a filter's gradient stands for.
pub const FILTER: usize = 1;
/// The operand that a forward convolution computes.
pub const OUTPUT: usize = 2;

/// The batch, the groups, and the channels into and out of each group.
pub type Channels = [usize; 4];

/// One axis of space.
pub struct Side {
    /// Of the input, the filter and the output.
    lens: [usize; 3],
    stride: usize,
    dilation: usize,
    zeros: (usize, usize),
}

impl Side {
    /// With so many zeros before and after the input, which must then be as long as a window.
    pub const fn new([len, taps, stride, dilation]: [usize; 4], zeros: (usize, usize)) -> Self {
        let outputs = (zeros.0 + len + zeros.1 - (taps - 1) * dilation - 1) / stride + 1;
        Self { lens: [len, taps, outputs], stride, dilation, zeros }
    }

    fn draw(dice: &mut Dice<'_>, padding: Padding<'_>, [taps, len]: [usize; 2]) -> Self {
        let stride = dice.pick(&[1, 1, 1, 2, 2, 3, 5]);
        let dilation = dice.pick(&[1, 1, 1, 2, 3, 8]);
        let reach = (taps - 1) * dilation + 1;
        match padding {
            Padding::Explicit(_) | Padding::Valid => {
                let most = if padding == Padding::Valid { 0 } else { dice.pick(&[1, 2, 5]) };
                let zeros = (dice.up_to(most), dice.up_to(most));
                let len = len.max(reach.saturating_sub(zeros.0 + zeros.1));
                Self::new([len, taps, stride, dilation], zeros)
            }
            rule => {
                let outputs = len.div_ceil(stride);
                let all = (outputs * stride + reach).saturating_sub(stride + len);
                let before = match rule {
                    Padding::SameUpper => all / 2,
                    Padding::SameLower => all - all / 2,
                    _ => reach - 1,
                };
                Self { lens: [len, taps, outputs], stride, dilation, zeros: (before, 0) }
            }
        }
    }

    /// For each term of the convolution along this axis: its input position, tap and output position.
    fn terms(&self) -> Vec<[usize; 3]> {
        let term = |pair: usize| {
            let (output, tap) = (pair / self.lens[FILTER], pair % self.lens[FILTER]);
            let at = (output * self.stride + tap * self.dilation).checked_sub(self.zeros.0)?;
            (at < self.lens[INPUT]).then_some([at, tap, output])
        };
        (0..self.lens[OUTPUT] * self.lens[FILTER]).filter_map(term).collect()
    }
}

fn shapes([batch, groups, ins, outs]: Channels, sides: &[Side]) -> [Vec<usize>; 3] {
    let channels = [[batch, groups * ins], [groups * outs, ins], [batch, groups * outs]];
    [INPUT, FILTER, OUTPUT].map(|operand| {
        Vec::from_iter(channels[operand].into_iter().chain(sides.iter().map(|it| it.lens[operand])))
    })
}

/// Any convolution, or one of its gradients.
pub fn convolution(dice: &mut Dice<'_>) {
    let (sought, axes) = (dice.pick(&[OUTPUT, OUTPUT, INPUT, FILTER]), dice.pick(&[2, 2, 1, 3]));
    let rules = [Padding::Valid, Padding::SameUpper, Padding::SameLower, Padding::Causal];
    let padding = if dice.one_in(2) { Padding::Explicit(&[]) } else { dice.pick(&rules) };
    let most_taps: &[usize] =
        [&[3, 2, 1, 5, 16, 300][..], &[3, 3, 1, 2, 5, 17], &[1, 2, 3]][axes - 1];
    let taps = Vec::from_iter((0..axes).map(|_| dice.pick(most_taps)));
    let batch = dice.pick(&[1, 1, 1, 2, 3, 1, 1, 0]);
    dice.spend(batch * taps.iter().product::<usize>() * 4usize.pow(axes as u32 - 1));
    let (groups, ins, outs, lens) = match (dice.up_to(3), &dice.extents(2 + axes)[..]) {
        (0 | 1, [ins, outs, lens @ ..]) => (1, *ins, *outs, lens.to_vec()),
        (2, [groups, outs, lens @ ..]) => (*groups.max(&1), 1, *outs.min(&2), lens.to_vec()),
        (_, extents) => (dice.pick(&[2, 3]), extents[0], extents[1], extents[2..].to_vec()),
    };
    let sides = Vec::from_iter((0..axes).map(|it| Side::draw(dice, padding, [taps[it], lens[it]])));
    let channels = [batch, groups, ins, outs];
    let shapes = shapes(channels, &sides);
    // Padding and dilation can make far more work than the extents that were drawn.
    let size = |shape: &[usize]| shape.iter().map(|&len| len.max(1)).product::<usize>();
    if size(&shapes[INPUT]).max(size(&shapes[OUTPUT]) * size(&shapes[FILTER][1..])) <= 1 << 23 {
        [check::<f32>, check::<f64>][dice.element(1)](dice, channels, &sides, padding, sought);
    }
}

/// Computes the operand that is `sought` from the other two.
pub fn convolution_with(dice: &mut Dice<'_>, channels: Channels, sides: &[Side], sought: usize) {
    [check::<f32>, check::<f64>][dice.element(1)](
        dice,
        channels,
        sides,
        Padding::Explicit(&[]),
        sought,
    );
}

/// Explicit padding takes its zeros from the sides.
fn check<T: Number>(
    dice: &mut Dice<'_>,
    channels: Channels,
    sides: &[Side],
    padding: Padding<'_>,
    sought: usize,
) {
    let (shapes, groups, rank) = (shapes(channels, sides), channels[1], 2 + sides.len());
    // The fastest methods need the channels of all three to be last, as the backend has them.
    let is_channels_last = dice.one_in(2);
    let filter_channels = if sought == OUTPUT && dice.one_in(2) { [0, 1] } else { [1, 0] };
    let filter_order = Vec::from_iter(filter_channels.into_iter().chain((2..rank).rev()));
    let orders = [channels_last(rank), filter_order, channels_last(rank)];
    let mut draw = |operand: usize, role| match is_channels_last {
        true => Operand::<T>::in_order(dice, &shapes[operand], role, &orders[operand]),
        false => Operand::<T>::draw(dice, &shapes[operand], role),
    };
    let given = [1, 2].map(|next| draw((sought + next) % 3, Role::Input));
    let out = draw(sought, Role::Output);
    // The image is never narrow.
    let [first, second] = given;
    let given = match sought {
        OUTPUT => [Stored::plain(first), Stored::draw(dice, second)],
        _ => [Stored::draw(dice, first), Stored::plain(second)],
    };
    let (sums, terms) = definition(given.each_ref().map(|it| &it.operand), channels, sides, sought);

    let epilogue = match sought {
        FILTER => Epilogue::scaling(dice, out),
        _ => Epilogue::draw(dice, out, Some(1)),
    };
    let [first, second] = given.each_ref().map(Stored::factor);
    let packed = (sought == OUTPUT && dice.one_in(2)).then(|| given[1].packed_filter(groups));
    let conv = match (sought, &packed) {
        (OUTPUT, None) => Conv::new(first, second),
        (OUTPUT, Some(filter)) => Conv::with_packed(first, filter),
        (INPUT, _) => Conv::transposed(second, first),
        _ => Conv::filter_gradient(second, first, &shapes[FILTER][2..]),
    };
    let zeros = Vec::from_iter(sides.iter().map(|side| side.zeros));
    let padding =
        if let Padding::Explicit(_) = padding { Padding::Explicit(&zeros) } else { padding };
    let (stride, dilation): (Vec<_>, Vec<_>) =
        sides.iter().map(|side| (side.stride, side.dilation)).unzip();
    let conv = conv.groups(groups).stride(&stride).dilation(&dilation).padding(padding);
    check_with!(dice, conv, epilogue, sums, terms, Vec::new(), &[2, 48]);
}

/// The operand that is `sought` is a sum of products of the other two. Those are `given` in the
/// cyclic order input, filter, output, starting after it. Also gives the most terms of an element.
fn definition(
    given: [&Operand<impl Number>; 2],
    channels @ [batch, groups, ins, outs]: Channels,
    sides: &[Side],
    sought: usize,
) -> (Vec<Wide>, usize) {
    let shapes = shapes(channels, sides);
    let indices = sides.iter().fold(vec![[0; 3]], |outer, side| {
        let own = side.terms();
        let nest = |outer: [usize; 3], own: &[usize; 3]| {
            [0, 1, 2].map(|i| outer[i] * side.lens[i] + own[i])
        };
        outer.into_iter().flat_map(|outer| own.iter().map(move |own| nest(outer, own))).collect()
    });
    // By role: the sought operand, and then the two that are given.
    let roles = [0, 1, 2].map(|next| (sought + next) % 3);
    let indices = Vec::from_iter(indices.into_iter().map(|it| roles.map(|operand| it[operand])));
    let [first, second] = given.map(|it| Vec::from_iter(it.elements().iter().map(|it| it.re)));
    let mut sums = vec![0.0; shapes[sought].iter().product()];
    let areas = shapes.each_ref().map(|shape| shape[2..].iter().product::<usize>());
    for (plane, own) in (0..batch * groups * outs).flat_map(|it| (0..ins).map(move |own| (it, own)))
    {
        let planes = [plane / outs * ins + own, plane % (groups * outs) * ins + own, plane];
        let [to, one, other] = roles.map(|operand| planes[operand] * areas[operand]);
        for [at, i, j] in &indices {
            sums[to + at] += first[one + i] * second[other + j];
        }
    }
    let terms = [outs * areas[FILTER], batch * areas[OUTPUT], ins * areas[FILTER]][sought];
    (sums.into_iter().map(Wide::from).collect(), terms)
}
