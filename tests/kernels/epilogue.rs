//! A residual and the long activations have the bits of steps of their own, on every route.

use unsnag::{
    Activation, Conv, CurrentPool, Matmul, PackedFilter, PackedMatrix, Padding, Tensor, View,
    ViewMut,
};
use unsnag_testkit::{Dice, cases, cases_of};

const ACTIVATIONS: [Activation; 5] = [
    Activation::Identity,
    Activation::Relu,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Silu,
];

/// Random elements of a shape, whose axes lie in some order.
struct Stored(Tensor<f32>, Vec<usize>);

impl Stored {
    fn new(dice: &mut Dice<'_>, shape: &[usize], order: &[usize]) -> Self {
        let mut random = fastrand::Rng::with_seed(dice.up_to(9999) as u64);
        let tensor =
            Tensor::from_fn(&Vec::from_iter(order.iter().map(|&axis| shape[axis])), |_| {
                random.f32() - 0.5
            });
        let back = (0..order.len()).map(|axis| order.iter().position(|&it| it == axis).unwrap());
        Self(tensor.unwrap(), back.collect())
    }

    fn draw(dice: &mut Dice<'_>, shape: &[usize]) -> Self {
        let order = dice.shuffled(shape.len());
        Self::new(dice, shape, &order)
    }

    fn view(&self) -> View<'_, f32> {
        self.0.view().permute(&self.1).unwrap()
    }

    /// Checks a call that adds this and activates, against one that does neither.
    fn check(&self, activation: Activation, adds: bool, run: impl Fn(bool, ViewMut<'_, f32>)) {
        let [mut plain, fused] = [false, true].map(|is_fused| {
            let mut out = Tensor::zeros(self.0.shape()).unwrap();
            run(is_fused, out.view_mut().permute(&self.1).unwrap());
            out.into_vec()
        });
        plain
            .iter_mut()
            .zip(self.0.as_slice())
            .filter(|_| adds)
            .for_each(|(sum, addend)| *sum += addend);
        activation.apply(&mut plain);
        assert!(
            plain.iter().zip(&fused).all(|(a, b)| a.to_bits() == b.to_bits()),
            "{activation:?} of {:?}",
            self.view().layout()
        );
    }
}

#[test]
fn matmuls_add_a_residual_and_activate() {
    // Small, direct, split, staged and blocked products: a batch, rows, columns and terms.
    let shapes = [
        [1, 5, 7, 9],
        [40, 2, 2, 2],
        [1, 1, 300, 70],
        [1, 3, 2, 20_000],
        [30, 60, 70, 3],
        [1, 50, 330, 600],
        [2, 13, 41, 1100],
    ];
    cases_of(&shapes, 210, |dice, &[batch, m, n, k]| {
        let (a, b, bias) = (
            Stored::draw(dice, &[batch, m, k]),
            Stored::draw(dice, &[k, n]),
            Stored::draw(dice, &[n]),
        );
        let (residual, packed) =
            (Stored::draw(dice, &[batch, m, n]), PackedMatrix::new(b.view()).unwrap());
        let mut plain = if dice.one_in(2) {
            Matmul::new(a.view(), b.view())
        } else {
            Matmul::with_packed(a.view(), &packed)
        };
        plain = match dice.up_to(3) {
            0 => plain,
            1 => plain.scale_and_bias(bias.view(), bias.view()),
            _ => plain.bias(bias.view()),
        };
        let (activation, adds) = (dice.pick(&ACTIVATIONS), !dice.one_in(4));
        let fused = if adds { plain.clone().residual(residual.view()) } else { plain.clone() }
            .activation(activation);
        residual.check(activation, adds, |is_fused, out| {
            if is_fused { &fused } else { &plain }.run(&CurrentPool, out).unwrap()
        });
    });
}

#[test]
fn convolutions_do_too() {
    cases(200, |dice| {
        let (ins, outs, groups) =
            dice.pick(&[(1, 1, 1), (3, 20, 1), (24, 40, 1), (70, 70, 70), (6, 6, 2)]);
        let (side, taps, order) =
            (1 + dice.up_to(20), dice.pick(&[1, 3, 5]), dice.pick(&[[0, 1, 2, 3], [0, 2, 3, 1]]));
        let (x, bias) =
            (Stored::new(dice, &[2, ins, side, side], &order), Stored::draw(dice, &[outs]));
        let order = dice.pick(&[order, [0, 2, 3, 1]]);
        let (residual, filter) = (
            Stored::new(dice, &[2, outs, side, side], &order),
            Stored::draw(dice, &[outs, ins / groups, taps, taps]),
        );
        let packed = PackedFilter::new(filter.view(), groups).unwrap();
        let plain = if dice.one_in(2) {
            Conv::new(x.view(), filter.view())
        } else {
            Conv::with_packed(x.view(), &packed)
        };
        let (plain, activation) = (
            plain.groups(groups).padding(Padding::SameUpper).bias(bias.view()),
            dice.pick(&ACTIVATIONS),
        );
        let fused =
            if groups == 1 { plain.clone().residual(residual.view()) } else { plain.clone() }
                .activation(activation);
        residual.check(activation, groups == 1, |is_fused, out| {
            if is_fused { &fused } else { &plain }.run(&CurrentPool, out).unwrap()
        });
    });
}

#[test]
fn residual_that_lies_otherwise_or_has_groups_is_refused() {
    let [square, mut out] = [(); 2].map(|()| Tensor::<f32>::zeros(&[2, 2]).unwrap());
    let turned =
        Matmul::new(&square, &square).residual(square.view().t()).run(&CurrentPool, &mut out);
    assert!(turned.unwrap_err().to_string().contains("the residual has"));
    let [x, filter, mut out] =
        [[1, 2, 3], [2, 1, 1], [1, 2, 3]].map(|shape| Tensor::<f32>::zeros(&shape).unwrap());
    let grouped = Conv::new(&x, &filter).groups(2).residual(&x).run(&CurrentPool, &mut out);
    assert!(grouped.unwrap_err().to_string().contains("one group"));
}

#[test]
fn activations_follow_their_formulas_in_both_precisions() {
    let formulas: [fn(f64) -> f64; 3] = [
        |x| x * (1.0 + libm::erf(x / 2f64.sqrt())) / 2.0,
        |x| {
            x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
                / 2.0
        },
        |x| x / (1.0 + (-x).exp()),
    ];
    let x = Tensor::from_fn(&[1, 2001], |at| (at as f64 - 1000.0) / 64.0).unwrap();
    for (&activation, formula) in ACTIVATIONS[2..].iter().zip(formulas) {
        let (mut wide, mut narrow) =
            (x.clone(), Vec::from_iter(x.as_slice().iter().map(|&x| x as f32)));
        Matmul::new(View::new(&[1.0], &[1, 1]).unwrap(), &x)
            .activation(activation)
            .run(&CurrentPool, &mut wide)
            .unwrap();
        activation.apply(&mut narrow);
        for ((&x, wide), narrow) in x.as_slice().iter().zip(wide.as_slice()).zip(narrow) {
            assert!(
                (wide - formula(x)).abs() <= 1e-15 * x.abs(),
                "{activation:?} gives {wide} at {x}"
            );
            assert!(
                (f64::from(narrow) - formula(x)).abs() <= 4e-7 * x.abs(),
                "{activation:?} gives {narrow} at {x}"
            );
        }
    }
}
