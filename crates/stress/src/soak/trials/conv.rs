//! A convolution or one of its gradients, against the definition.

use unsnag::{Activation, Conv, PackedFilter, Padding};

use super::Dice;
use super::operand::{Epilogue, Exact, Number, Operand, run_with};

const INPUT: usize = 0;
const FILTER: usize = 1;
const OUTPUT: usize = 2;

pub fn convolution(dice: &mut Dice<'_>) {
    if dice.one_in(2) { convolution_of::<f64>(dice) } else { convolution_of::<f32>(dice) }
}

/// One axis of space.
struct Side {
    /// Of the input, the filter and the output.
    lens: [usize; 3],
    stride: usize,
    dilation: usize,
    zeros: (usize, usize),
}

impl Side {
    fn draw(dice: &mut Dice<'_>, padding: Padding<'_>, [taps, len]: [usize; 2]) -> Self {
        let (stride, dilation) =
            (dice.pick(&[1, 1, 1, 2, 2, 3, 5]), dice.pick(&[1, 1, 1, 2, 3, 8]));
        let reach = (taps - 1) * dilation + 1;
        let (len, zeros, outputs) = match padding {
            Padding::Explicit(_) | Padding::Valid => {
                let most = if padding == Padding::Valid { 0 } else { dice.pick(&[1, 2, 5]) };
                let zeros = (dice.up_to(most), dice.up_to(most));
                let len = len.max(reach.saturating_sub(zeros.0 + zeros.1));
                (len, zeros, (zeros.0 + len + zeros.1 - reach) / stride + 1)
            }
            rule => {
                let outputs = len.div_ceil(stride);
                let all = (outputs * stride + reach).saturating_sub(stride + len);
                let before = match rule {
                    Padding::SameUpper => all / 2,
                    Padding::SameLower => all - all / 2,
                    _ => reach - 1,
                };
                (len, (before, 0), outputs)
            }
        };
        Self { lens: [len, taps, outputs], stride, dilation, zeros }
    }

    /// Each position of the input, with a tap and the output that it meets there.
    fn meetings(&self) -> Vec<[usize; 3]> {
        let meeting = |pair: usize| {
            let (output, tap) = (pair / self.lens[FILTER], pair % self.lens[FILTER]);
            let position =
                (output * self.stride + tap * self.dilation).checked_sub(self.zeros.0)?;
            (position < self.lens[INPUT]).then_some([position, tap, output])
        };
        (0..self.lens[OUTPUT] * self.lens[FILTER]).filter_map(meeting).collect()
    }
}

/// Whichever operand is sought is the sum of products of the other two.
fn convolution_of<T: Number>(dice: &mut Dice<'_>) {
    let (sought, axes) = (dice.pick(&[OUTPUT, OUTPUT, INPUT, FILTER]), dice.pick(&[2, 2, 1, 3]));
    let rules = [Padding::Valid, Padding::SameUpper, Padding::SameLower, Padding::Causal];
    let mut padding = if dice.one_in(2) { Padding::Explicit(&[]) } else { dice.pick(&rules) };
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
    let channels = [[batch, groups * ins], [groups * outs, ins], [batch, groups * outs]];
    let shapes = [INPUT, FILTER, OUTPUT].map(|operand| {
        Vec::from_iter(channels[operand].into_iter().chain(sides.iter().map(|it| it.lens[operand])))
    });
    // Padding and dilation can make far more work than the extents that were drawn.
    let size = |shape: &[usize]| shape.iter().map(|&len| len.max(1)).product::<usize>();
    if size(&shapes[INPUT]).max(size(&shapes[OUTPUT]) * size(&shapes[FILTER][1..])) > 1 << 23 {
        return;
    }

    let given = [(sought + 1) % 3, (sought + 2) % 3];
    let [first, second] = given.map(|operand| Operand::<T>::input(dice, &shapes[operand]));
    let meetings = sides.iter().fold(vec![[0; 3]], |outer, side| {
        let own = side.meetings();
        let nest = |outer: [usize; 3], own: &[usize; 3]| {
            [0, 1, 2].map(|i| outer[i] * side.lens[i] + own[i])
        };
        outer.into_iter().flat_map(|outer| own.iter().map(move |own| nest(outer, own))).collect()
    });
    let mut sums = vec![Exact::ZERO; shapes[sought].iter().product()];
    let areas = shapes.each_ref().map(|shape| shape[2..].iter().product::<usize>());
    for (plane, own) in (0..batch * groups * outs).flat_map(|it| (0..ins).map(move |own| (it, own)))
    {
        let planes = [plane / outs * ins + own, plane % (groups * outs) * ins + own, plane];
        for meeting in &meetings {
            let at = [0, 1, 2].map(|operand| planes[operand] * areas[operand] + meeting[operand]);
            sums[at[sought]] += first.elements[at[given[0]]] * second.elements[at[given[1]]];
        }
    }

    let mut epilogue = Epilogue::<T>::draw(dice, &shapes[sought]);
    let (first, second) = (first.view(), second.view());
    let packed =
        (sought == OUTPUT && dice.one_in(2)).then(|| PackedFilter::new(&second, groups).unwrap());
    let conv = match (sought, &packed) {
        (OUTPUT, None) => Conv::new(first, second),
        (OUTPUT, Some(filter)) => Conv::with_packed(first, filter),
        (INPUT, _) => Conv::transposed(second, first),
        _ => {
            (epilogue.bias, epilogue.activation) = (None, Activation::Identity);
            Conv::filter_gradient(second, first, &taps)
        }
    };
    let zeros = Vec::from_iter(sides.iter().map(|side| side.zeros));
    if let Padding::Explicit(ends) = &mut padding {
        *ends = &zeros;
    }
    let [stride, dilation]: [Vec<_>; 2] =
        sides.iter().map(|side| (side.stride, side.dilation)).unzip().into();
    run_with!(
        conv.groups(groups).stride(&stride).dilation(&dilation).padding(padding),
        epilogue,
        dice
    );
    epilogue.check(sums);
}
