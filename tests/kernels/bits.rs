//! One answer everywhere. The trials of the other tests hold each sum over one axis to its definition.

use unsnag::{
    Complex, Conv, Element, Isa, Matmul, PackedFilter, Padding, Serial, Tensor, View, einsum,
    matmul,
};
use unsnag_testkit::trials::conv::convolution;
use unsnag_testkit::trials::einsum::einsum as any_einsum;
use unsnag_testkit::trials::product::{contraction, labelled_contraction, matmul_with};
use unsnag_testkit::{Pretender, cases_of, fingerprint};

fn fractions(shape: &[usize], seed: u64) -> Tensor<f32> {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(shape, |_| random.i32(..) as f32 / i32::MAX as f32).unwrap()
}

fn bits(tensor: &Tensor<f32>) -> &[u32] {
    bytemuck::cast_slice(tensor.as_slice())
}

/// Around the ends of blocks, of groups, and of groups of groups, with and without outputs enough for boxes.
#[test]
fn long_sums_follow_the_order() {
    let shapes = [
        [1, 1, 767],
        [2, 3, 1023],
        [1, 37, 255],
        [19, 2, 511],
        [9, 17, 4095],
        [1, 1, 16_383],
        [1, 21, 16_383],
        [35, 34, 16_383],
        [3, 5, 140_000],
        [1, 1, (1 << 20) - 1],
        [2, 1, 2_200_000],
    ];
    cases_of(&shapes, 132, |dice, &[m, n, k]| {
        let terms = k + dice.up_to(2);
        matmul_with(dice, &[m, n, terms]);
    });
}

/// The factors repeat along diagonals, so that they take little memory. The last box of columns is
/// one that would suit another tile than the panels were packed for.
#[test]
fn long_sum_into_a_large_output_has_the_bits_of_its_rows() {
    let ([m, n, k], data) = ([350, 456, 16_500], fractions(&[20_000], 1));
    let a = View::strided(data.as_slice(), 0, &[m, k], &[3, 1]).unwrap();
    let b = View::strided(data.as_slice(), 7, &[k, n], &[1, 1]).unwrap();
    let (whole, packed) = (matmul(&a, &b).unwrap(), unsnag::PackedMatrix::new(&b).unwrap());
    let mut out = Tensor::zeros(&[m, n]).unwrap();
    Matmul::with_packed(&a, &packed).run(&unsnag::CurrentPool, &mut out).unwrap();
    assert!(bits(&out) == bits(&whole));
    for row in [0, 200, m - 1] {
        let alone = matmul(a.slice(0, row..row + 1).unwrap(), &b).unwrap();
        assert!(bits(&alone) == &bits(&whole)[row * n..][..n], "row {row}");
    }
}

#[test]
fn zeros_after_the_last_term_change_nothing() {
    for ([m, n], scale) in [([1, 1], 1.0), ([3, 40], 1.0), ([20, 1], 1e-30), ([7, 9], 1e-30)] {
        for k in [1, 5, 256, 300, 1000, 16_384] {
            let [mut a, mut b] = [m, n].map(|len| fractions(&[3 * k + 300, len], len as u64));
            for (factor, len) in [(&mut a, m), (&mut b, n)] {
                let (terms, rest) = factor.as_mut_slice().split_at_mut(k * len);
                terms.iter_mut().for_each(|term| *term *= scale);
                rest.fill(0.0);
            }
            let [short, long, longer] = [k, k + 1, 3 * k + 300].map(|terms| {
                let [a, b] = [&a, &b].map(|it| it.view().slice(0, 0..terms).unwrap());
                matmul(a.t(), b).unwrap()
            });
            assert!(bits(&short) == bits(&long) && bits(&short) == bits(&longer), "{m}, {n}, {k}");
        }
    }
}

#[test]
fn gram_matrix_has_the_bits_of_any_other_product() {
    fn check<T: Element + bytemuck::Pod>(x: View<'_, T>) {
        let mut copy = Tensor::zeros(x.shape()).unwrap();
        unsnag::copy_into(&Serial, &x, &mut copy).unwrap();
        for order in [[0, 1, 2], [0, 2, 1]] {
            let [x, copy] = [x.clone(), copy.view()].map(|it| it.permute(&order).unwrap());
            let turned = x.clone().permute(&[0, 2, 1]).unwrap();
            let (wanted, gram) = (matmul(&turned, copy).unwrap(), Matmul::new(&turned, &x));
            for threads in [1, 3] {
                let mut out = Tensor::zeros(wanted.shape()).unwrap();
                gram.run(&Pretender { threads, calls: 3 }, &mut out).unwrap();
                assert!(out == wanted, "{:?} on {threads} threads", x.shape());
            }
        }
    }
    for shape in [[1, 300, 49], [2, 130, 203], [1, 1100, 530]] {
        let parts = fractions(&[shape.iter().product(), 2], 6);
        check(View::new(&parts.as_slice()[..parts.as_slice().len() / 2], &shape).unwrap());
        check(View::<Complex<f32>>::new(bytemuck::cast_slice(parts.as_slice()), &shape).unwrap());
    }
    let tall = fractions(&[17_000, 50], 7);
    assert!(matmul(tall.view().t(), &tall) == matmul(tall.view().t(), &tall.clone()));
    let repeated = View::strided(tall.as_slice(), 0, &[49_152, 64], &[0, 1]).unwrap();
    let other = View::strided(tall.as_slice(), 0, &[49_152, 65], &[0, 1]).unwrap();
    let wider = matmul(repeated.clone().t(), other).unwrap();
    let wanted = wider.view().slice(1, 0..64).unwrap().to_vec().unwrap();
    assert!(matmul(repeated.clone().t(), repeated).unwrap().as_slice() == wanted);
}

#[test]
fn sum_of_a_column_is_that_of_the_column_alone() {
    let matrix = fractions(&[70_000, 19], 2);
    let sums = einsum("ij->j", &[matrix.view()]).unwrap();
    for column in [0, 18] {
        let own = Tensor::from_fn(&[70_000], |row| matrix.as_slice()[row * 19 + column]).unwrap();
        assert_eq!(bits(&einsum("i->", &[own.view()]).unwrap()), [bits(&sums)[column]]);
    }
}

/// Each width of a row has a loop of its own. The matrix's transpose takes another kernel.
#[test]
fn vector_times_a_tall_matrix_has_the_same_bits_in_either_layout() {
    let (terms, vector) = (4_900, fractions(&[4_900], 4));
    for columns in (1..70).chain([100, 257, 1000]) {
        let matrix = fractions(&[terms, columns], 5);
        let mut turned = Tensor::zeros(&[columns, terms]).unwrap();
        unsnag::copy_into(&Serial, matrix.view().t(), &mut turned).unwrap();
        let (dense, wanted) =
            (matmul(&vector, &matrix).unwrap(), matmul(&turned, &vector).unwrap());
        assert!(bits(&dense) == bits(&wanted), "{columns} columns");
    }
}

/// With few columns, a far A whose rows are adjacent is read in place.
#[test]
fn transposed_factor_of_a_long_sum_has_the_bits_of_its_copy() {
    for [rows, columns, terms] in [[17, 16, 8_100], [101, 61, 1_400], [150, 130, 1_025]] {
        let (a, b) = (fractions(&[terms, rows], 6), fractions(&[terms, columns], 7));
        let mut turned = Tensor::zeros(&[rows, terms]).unwrap();
        unsnag::copy_into(&Serial, a.view().t(), &mut turned).unwrap();
        let (across, wanted) = (matmul(a.view().t(), &b).unwrap(), matmul(&turned, &b).unwrap());
        assert!(bits(&across) == bits(&wanted), "{rows} rows");
    }
}

/// The first layer has several slices of channels, with a short last one, and the second has slices of groups.
#[test]
fn filter_that_is_copied_in_slices_has_the_bits_of_a_packed_one() {
    for [groups, ins, outs] in [[1, 200, 150], [5, 40, 37]] {
        let (image, bias) =
            (fractions(&[2, 4, 5, groups * ins], 8), fractions(&[groups * outs], 9));
        let filter = fractions(&[3, 3, ins, groups * outs], 10);
        let (image, filter) =
            (image.view().permute(&[0, 3, 1, 2]), filter.view().permute(&[3, 2, 0, 1]));
        let (image, filter) = (image.unwrap(), filter.unwrap());
        let residual = fractions(&[2, 4, 5, outs], 11);
        let run = |conv: Conv<'_, f32>| {
            let mut conv = conv.groups(groups).padding(Padding::SameUpper).bias(&bias);
            if groups == 1 {
                conv = conv.residual(residual.view().permute(&[0, 3, 1, 2]).unwrap());
            }
            let mut out = Tensor::zeros(&[2, 4, 5, groups * outs]).unwrap();
            let threads = Pretender { threads: 3, calls: 3 };
            conv.run(&threads, out.view_mut().permute(&[0, 3, 1, 2]).unwrap()).unwrap();
            out
        };
        let packed = PackedFilter::new(&filter, groups).unwrap();
        let (sliced, wanted) =
            (run(Conv::new(&image, &filter)), run(Conv::with_packed(&image, &packed)));
        assert!(bits(&sliced) == bits(&wanted), "{groups} groups");
    }
}

#[test]
fn long_sum_of_equal_terms_is_accurate() {
    let tenths = View::strided(&[0.1f32], 0, &[30_000_000], &[0]).unwrap();
    let sum = f64::from(einsum("i->", &[tenths]).unwrap().as_slice()[0]);
    assert!((sum / 3e6 - 1.0).abs() < 4e-6, "{sum}");
}

#[test]
fn product_with_its_own_conjugate_is_real() {
    let parts = fractions(&[2000], 3);
    let vector =
        View::<Complex<f32>>::new(bytemuck::cast_slice(parts.as_slice()), &[1000]).unwrap();
    let mut out = Tensor::zeros(&[]).unwrap();
    Matmul::new(&vector, &vector).conjugate_a().run(&Serial, &mut out).unwrap();
    assert_eq!(out.as_slice()[0].im.to_bits(), 0);
}

/// Groups, channels in and out, the side of an image, and a window's taps, stride and dilation.
const LAYERS: [[usize; 7]; 10] = [
    [1, 3, 16, 30, 7, 2, 1],
    [1, 300, 20, 6, 1, 1, 1],
    [2, 300, 8, 5, 1, 2, 1],
    [1, 96, 24, 9, 3, 1, 1],
    [1, 520, 9, 3, 3, 1, 1],
    [1, 1900, 3, 3, 3, 1, 1],
    [1, 40, 1, 12, 3, 1, 4],
    [1, 32, 2, 70, 3, 1, 1],
    [24, 1, 1, 11, 5, 2, 1],
    [2, 1, 1, 20, 17, 1, 1],
];

#[test]
fn image_has_the_same_bits_in_any_batch() {
    for (layer @ [groups, ins, outs, side, taps, stride, dilation], form) in
        LAYERS.into_iter().flat_map(|layer| (0..8).map(move |form| (layer, form)))
    {
        let order: &[usize] = if form & 1 == 0 { &[0, 1, 2, 3] } else { &[0, 3, 1, 2] };
        let stored = |shape: &[usize]| match form & 1 {
            0 => shape.to_vec(),
            _ => vec![shape[0], shape[2], shape[3], shape[1]],
        };
        let images = fractions(&stored(&[5, groups * ins, side, side]), 4);
        let filter = fractions(&[groups * outs, ins, taps, taps], 5);
        let packed = PackedFilter::new(&filter, groups).unwrap();
        let (strides, dilations) = ([stride; 2], [dilation; 2]);
        let run = |batch: std::ops::Range<usize>| {
            let input = images.view().slice(0, batch).unwrap().permute(order).unwrap();
            let conv = match form & 2 {
                0 => Conv::new(input, &filter),
                _ => Conv::with_packed(input, &packed),
            };
            let padding = if form & 4 == 0 { Padding::SameUpper } else { Padding::Valid };
            let conv = conv.groups(groups).stride(&strides).dilation(&dilations).padding(padding);
            let mut out = Tensor::zeros(&stored(&conv.output_shape().unwrap())).unwrap();
            conv.run(&Pretender { threads: 3, calls: 3 }, out.view_mut().permute(order).unwrap())
                .unwrap();
            out
        };
        let (all, last) = (run(0..5), run(4..5));
        assert!(bits(&all).ends_with(bits(&last)), "{layer:?} in form {form}");
        assert!(bits(&all).starts_with(bits(&run(0..2))), "{layer:?} in form {form}");
    }
}

/// Each machine that runs this checks one more CPU. A change to the order of a sum over several axes
/// changes these numbers, and needs a line in the changelog.
#[test]
fn every_instruction_set_with_fma_gives_these_bits() {
    let several: [(&str, &[usize]); 6] = [
        ("abcd,cbad,", &[30, 70, 20, 3]),
        ("acd,dbc,ab", &[3, 5, 300, 170]),
        ("dac,bcd,ba", &[20, 33, 70, 90]),
        ("acd,dcb,ab", &[40, 30, 130, 140]),
        ("bd,bdca,ac", &[14, 5, 21, 179]),
        ("bac,cb,a", &[401, 100, 3]),
    ];
    let found = [
        fingerprint(&[()], 400, |dice, ()| contraction(dice)),
        fingerprint(&[()], 400, |dice, ()| convolution(dice)),
        fingerprint(&[()], 100, |dice, ()| any_einsum(dice)),
        fingerprint(&several, 15, |dice, (spec, extents)| {
            let number = |term: &str| term.bytes().map(|it| usize::from(it - b'a')).collect();
            let labels = Vec::from_iter(spec.split(',').map(number)).try_into().unwrap();
            labelled_contraction(dice, &labels, extents);
        }),
    ];
    let wanted = [0xc38a6a981c0581d7, 0x991cde6ab7a73c67, 0xf56d4504bc3ceec1, 0xe31ecb3f534768d5];
    assert!(found == wanted || Isa::current() == Isa::Portable, "{found:#x?}");
}
