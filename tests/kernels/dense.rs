//! Rules that only dense operands meet, which random layouts seldom are.

use unsnag::{Complex, Contract, Element, View, ViewMut};
use unsnag_testkit::Pretender;

/// Labels count from `a`, and all three tensors are row-major.
struct Case {
    terms: [Vec<usize>; 3],
    extents: &'static [usize],
}

impl Case {
    fn new(spec: &str, extents: &'static [usize]) -> Self {
        let number = |term: &str| term.bytes().map(|it| usize::from(it - b'a')).collect();
        Self { terms: Vec::from_iter(spec.split(',').map(number)).try_into().unwrap(), extents }
    }

    fn shape(&self, operand: usize) -> Vec<usize> {
        self.terms[operand].iter().map(|&label| self.extents[label]).collect()
    }

    /// Calls `visit` with the three offsets of each product.
    fn each(&self, label: usize, at: [usize; 3], visit: &mut impl FnMut([usize; 3])) {
        let strides: [usize; 3] = std::array::from_fn(|operand| {
            let axis = self.terms[operand].iter().position(|&it| it == label);
            axis.map_or(0, |axis| {
                self.terms[operand][axis + 1..].iter().map(|&it| self.extents[it]).product()
            })
        });
        for index in 0..self.extents[label] {
            let at = std::array::from_fn(|operand| at[operand] + index * strides[operand]);
            match label + 1 == self.extents.len() {
                true => visit(at),
                false => self.each(label + 1, at, visit),
            }
        }
    }

    /// With small integers, whose sums are exact in any order. The tensors start on a cache line, and then within one.
    fn check<T: Element + std::ops::Add<Output = T> + std::ops::Mul<Output = T>>(
        &self,
        make: impl Fn(i8, i8) -> T,
    ) {
        let (shapes, mut random) =
            ([0, 1, 2].map(|it| self.shape(it)), fastrand::Rng::with_seed(1));
        let lens = shapes.each_ref().map(|shape| shape.iter().product::<usize>());
        let [a, b, mut c] = lens.map(|len| {
            Vec::from_iter((0..len + 32).map(|_| make(random.i8(-3..4), random.i8(-3..4))))
        });
        for (skew, threads) in [(0, 1), (3, 3)] {
            let start =
                |data: &[T]| data.as_ptr().addr().wrapping_neg() % 64 / size_of::<T>() + skew;
            let (a, b, own) = (
                &a[start(&a)..][..lens[0]],
                &b[start(&b)..][..lens[1]],
                start(&c)..start(&c) + lens[2],
            );
            let mut wanted = c.clone();
            wanted[own.clone()].fill(make(0, 0));
            self.each(0, [0, 0, own.start], &mut |[i, j, k]| wanted[k] = wanted[k] + a[i] * b[j]);

            let [one, other, out] = self.terms.clone();
            let (a, b) = (View::new(a, &shapes[0]).unwrap(), View::new(b, &shapes[1]).unwrap());
            let output = ViewMut::new(&mut c[own], &shapes[2]).unwrap();
            Contract::new(a, one, b, other, out)
                .unwrap()
                .run(&Pretender { threads, calls: threads }, output)
                .unwrap();
            assert!(c == wanted, "{:?} of {:?} on {threads} threads", self.terms, self.extents);
        }
    }
}

fn check(cases: &[(&str, &'static [usize])]) {
    for (spec, extents) in cases {
        let case = Case::new(spec, extents);
        case.check(|real, _| f32::from(real));
        case.check(|real, _| f64::from(real));
        case.check(|real, imaginary| Complex::<f32>::new(real.into(), imaginary.into()));
        case.check(|real, imaginary| Complex::<f64>::new(real.into(), imaginary.into()));
    }
}

#[test]
fn short_runs_of_terms_between_outputs() {
    check(&[
        ("bac,cb,a", &[401, 100, 3]),
        ("bac,cb,a", &[33, 700, 8]),
        ("bdac,cb,ad", &[50, 9, 2, 37]),
    ]);
}

#[test]
fn pattern_of_one_factor_repeats_along_the_other() {
    check(&[("bac,bc,ac", &[301, 20, 3]), ("bac,bc,ac", &[40, 300, 100]), ("ab,b,ab", &[900, 7])]);
}

#[test]
fn threads_share_one_row_of_outputs() {
    check(&[("a,ab,b", &[700, 1031]), ("a,ba,b", &[3000, 301]), ("a,bac,cb", &[900, 7, 130])]);
}

#[test]
fn rows_are_packed_with_their_terms_adjacent() {
    check(&[("ca,cb,ab", &[101, 263, 530]), ("dca,db,cab", &[17, 300, 9, 70])]);
}

#[test]
fn few_rows_times_a_far_matrix() {
    check(&[("ac,cb,ab", &[3, 1024, 300]), ("ac,cb,ab", &[110, 530, 300])]);
}

#[test]
fn narrow_rows_are_summed_side_by_side() {
    check(&[("a,ab,b", &[40_000, 16]), ("a,ab,b", &[30_000, 7]), ("ca,cab,cb", &[300, 8, 9])]);
}

/// Over 40 MiB with its factors, in rows that start anywhere in a cache line.
#[test]
fn product_without_a_sum_is_streamed_to_a_huge_output() {
    Case::new("a,ab,ab", &[5, 1_100_003]).check(|real, _| f32::from(real));
    Case::new("a,a,a", &[2_700_001])
        .check(|real, other| Complex::<f32>::new(real.into(), other.into()));
}

/// Over 40 MiB, with runs that are long, that are whole cache lines, and that are neither.
#[test]
fn stage_is_streamed_to_a_huge_output() {
    for extents in [&[37, 11, 13, 1009, 3], &[32, 15, 16, 700, 3], &[5, 301, 7, 503, 3]] {
        Case::new("aec,bde,dcba", extents).check(|real, _| f64::from(real));
    }
}
