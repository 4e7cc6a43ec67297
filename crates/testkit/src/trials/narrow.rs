//! Products with narrow weights, against the definitions in `docs/narrow.md`. All are exact.

use unsnag::{
    Activations, BlockFormat, Byte, IntegerMatmul, Matmul, PackedIntegers, PackedMatrix,
    QuantizedMatrix,
};

use super::{conv, einsum, product};
use crate::Dice;
use crate::dice::Narrowing;
use crate::executors::Misreporting;
use crate::number::Wide;
use crate::operand::{Operand, Role};
use crate::oracle::{Epilogue, tolerance};
use crate::order::{self, Samples};

/// Any matmul, contraction, einsum or convolution, with some factors in bf16 or f16.
pub fn halves(dice: &mut Dice<'_>) {
    let trials = [product::matmul, product::contraction, einsum::einsum, conv::convolution];
    let trial = dice.pick(&trials);
    with_halves(dice, trial);
}

/// Runs another trial with some factors in bf16 or f16, and again with those widened first. The bits must be
/// the same.
pub fn with_halves(dice: &mut Dice<'_>, trial: impl Fn(&mut Dice<'_>)) {
    let [narrow, widened] =
        [Narrowing::Narrow, Narrowing::Widened].map(|it| dice.rehearse(it, &trial));
    assert_eq!(narrow, widened, "a narrow factor gives other bits than its widened copy");
    dice.note(&narrow.to_le_bytes());
}

fn any_shape(dice: &mut Dice<'_>) -> [usize; 3] {
    dice.extents(3).try_into().expect("there are three")
}

/// Bytes that are often at either end of their range.
fn bytes(dice: &mut Dice<'_>) -> impl FnMut() -> u8 + use<> {
    let (mut random, kind) = (fastrand::Rng::with_seed(dice.up_to(255) as u64), dice.up_to(3));
    let same = dice.pick(&[0, 127, 128, 255]);
    move || match kind {
        0 | 1 => random.u8(..),
        2 => [0, 127, 128, 255][random.usize(..4)],
        _ => same,
    }
}

/// One value, or so many.
fn one_or_each<T>(dice: &mut Dice<'_>, len: usize, value: impl FnMut() -> T) -> Vec<T> {
    std::iter::repeat_with(value).take(dice.pick(&[1, len])).collect()
}

/// Any product of 8-bit integers.
pub fn integers(dice: &mut Dice<'_>) {
    let shape = any_shape(dice);
    integers_with(dice, shape);
}

/// One with this m, n and k.
pub fn integers_with(dice: &mut Dice<'_>, shape: [usize; 3]) {
    let kinds = [
        integers_of::<u8, i8>,
        integers_of::<u8, u8>,
        integers_of::<i8, i8>,
        integers_of::<i8, u8>,
    ];
    dice.pick(&kinds)(dice, shape);
}

fn integers_of<A: Byte + bytemuck::Pod + Into<i64>, B: Byte + bytemuck::Pod + Into<i64>>(
    dice: &mut Dice<'_>,
    [m, n, k]: [usize; 3],
) {
    let (mut of_a, mut of_b, mut of_zeros) = (bytes(dice), bytes(dice), bytes(dice));
    let a =
        Operand::<f32>::draw(dice, &[m, k], Role::Input).twin(|_| bytemuck::cast::<_, A>(of_a()));
    let b =
        Operand::<f32>::draw(dice, &[k, n], Role::Input).twin(|_| bytemuck::cast::<_, B>(of_b()));
    let a_zeros: Vec<A> = one_or_each(dice, m, || bytemuck::cast(of_zeros()));
    let b_zeros: Vec<B> = one_or_each(dice, n, || bytemuck::cast(of_zeros()));
    let rows = Vec::from_iter(
        a.view()
            .iter()
            .enumerate()
            .map(|(at, it)| it.into() - a_zeros[at / k % a_zeros.len()].into()),
    );
    let columns = Vec::from_iter(
        b.view()
            .t()
            .iter()
            .enumerate()
            .map(|(at, it)| it.into() - b_zeros[at / k % b_zeros.len()].into()),
    );
    let sum = |at: usize| {
        rows[at / n * k..][..k].iter().zip(&columns[at % n * k..]).map(|(a, b)| a * b).sum::<i64>()
    };
    let sums = Vec::from_iter((0..m * n).map(sum));

    let packed = PackedIntegers::new(b.view(), &b_zeros).unwrap();
    let product = IntegerMatmul::new(a.view(), &packed).zero_points(&a_zeros);
    let out = Operand::<f32>::draw(dice, &[m, n], Role::Output);
    let (mut got, mut wanted) = (out.twin(|_| 77), out.twin(|_| 77));
    if let Err(error) = product.run(&Misreporting::draw(dice), got.view_mut()) {
        assert!(k > 33_025 && error.to_string().contains("overflows i32"), "{error}");
        return assert!(got.data[..] == wanted.data[..], "a refused product wrote to its output");
    }
    let mut view = wanted.view_mut();
    for (at, &sum) in sums.iter().enumerate() {
        *view.get_mut(&[at / n, at % n]).unwrap() =
            sum.try_into().expect("a sum that overflows is refused");
    }
    assert!(
        got.data[..] == wanted.data[..],
        "wrong sums for {m}x{n}x{k}: {:?}, not {:?}",
        got.view(),
        wanted.view()
    );

    let mut number = dice.numbers::<f32>();
    let scales = [one_or_each(dice, m, &mut number), one_or_each(dice, n, &mut number)];
    let scaled = |at: usize| {
        sums[at] as f32
            * (scales[0][at / n % scales[0].len()] * scales[1][at % n % scales[1].len()])
    };
    let mut epilogue = Epilogue::draw(dice, out, None);
    (epilogue.alpha, epilogue.beta, epilogue.factors) = (1.0, 0.0, None);
    let mut product = product.scales(&scales[0], &scales[1]).activation(epilogue.activation);
    if let Some(bias) = &epilogue.bias {
        product = product.bias(bias.view());
    }
    check(dice, &epilogue, k, scaled, |executor, out| product.run(executor, out));
}

/// Holds every element of the output to the bits that the epilogue makes of its sum.
fn check(
    dice: &mut Dice<'_>,
    epilogue: &Epilogue<f32>,
    terms: usize,
    sum: impl Fn(usize) -> f32,
    kernel: impl Fn(&dyn unsnag::Executor, unsnag::ViewMut<'_, f32>) -> Result<(), unsnag::Error>,
) {
    let len = epilogue.out.shape.iter().product();
    let sums = Samples::from_iter(
        (0..if terms > 0 { len } else { 0 }).map(|at| (at, f64::from(sum(at)).into())),
    );
    let samples = order::finish(epilogue, sums);
    let wanted = match samples.is_empty() {
        true => epilogue.apply(vec![Wide::ZERO; len]),
        false => samples.iter().map(|sample| sample.1).collect(),
    };
    epilogue.out.check(dice, (&wanted, tolerance::<f32>(0)), &samples, &[2, 48], kernel);
}

/// Any product with weights in blocks.
pub fn blocks(dice: &mut Dice<'_>) {
    let shape = any_shape(dice);
    blocks_with(dice, shape);
}

/// One with this m, n and k.
pub fn blocks_with(dice: &mut Dice<'_>, [m, n, k]: [usize; 3]) {
    let (bits, block) = (dice.pick(&[4, 4, 8]), 16 << dice.up_to(4));
    let (blocks, mut of_data, mut of_zeros) = (k.div_ceil(block), bytes(dice), bytes(dice));
    let (data_step, zeros_step) = (blocks * block * bits / 8, (blocks * bits).div_ceil(8));
    let data = Vec::from_iter((0..n * data_step).map(|_| of_data()));
    let zeros = dice.one_in(2).then(|| Vec::from_iter((0..n * zeros_step).map(|_| of_zeros())));
    let scales = Vec::from_iter(std::iter::repeat_with(dice.numbers::<f32>()).take(n * blocks));
    let number = |bytes: &[u8], at: usize| {
        i32::from(if bits == 8 { bytes[at] } else { bytes[at / 2] >> (at % 2 * 4) & 15 })
    };
    let centred = |column: usize, term: usize| {
        let zero = zeros
            .as_ref()
            .map_or(1 << (bits - 1), |it| number(&it[column * zeros_step..], term / block));
        number(&data[column * data_step..], term) - zero
    };
    let columns = Vec::from_iter((0..n * k).map(|at| centred(at / k, at % k)));

    let a = Operand::<f32>::draw(dice, &[m, k], Role::Input);
    let (rows, activations) =
        (a.view().to_vec().unwrap(), dice.pick(&[Activations::F32, Activations::Int8]));
    let sum = |at: usize| {
        let (row, column, scales) =
            (&rows[at / n * k..][..k], &columns[at % n * k..][..k], &scales[at % n * blocks..]);
        if activations == Activations::Int8 {
            let blocks = row.chunks(block).zip(column.chunks(block)).zip(scales);
            return blocks.fold(0.0, |total, ((a, b), &scale)| total + block_product(a, b, scale));
        }
        let term = |term: usize| {
            [row[term], column[term] as f32 * scales[term / block]].map(|it| f64::from(it).into())
        };
        order::sum::<f32>(&Vec::from_iter((0..k).map(term))).re as f32
    };

    let format = BlockFormat::new(bits, block).unwrap();
    let matrix = QuantizedMatrix::new(format, [k, n], &data, &scales, zeros.as_deref()).unwrap();
    let packed = PackedMatrix::from_blocks(&matrix, activations).unwrap();
    let out = Operand::draw(dice, &[m, n], Role::Output);
    let epilogue = Epilogue::draw(dice, out, None);
    let product = crate::oracle::with_epilogue!(Matmul::with_packed(a.view(), &packed), epilogue);
    check(dice, &epilogue, k, sum, |executor, out| product.run(executor, out));
}

fn block_product(a: &[f32], b: &[i32], b_scale: f32) -> f32 {
    let scale = (a.iter().fold(0f32, |most, it| most.max(it.abs())) / 127.0).max(f32::MIN_POSITIVE);
    let sum: i32 =
        a.iter().zip(b).map(|(a, b)| (a * (1.0 / scale)).round_ties_even() as i32 * b).sum();
    sum as f32 * (scale * b_scale)
}
