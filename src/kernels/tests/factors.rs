//! Factors before the bias, on every route.

use crate::kernels::{Activation, Conv, Matmul};
use crate::{Serial, Tensor, View};

fn whole_numbers(shape: &[usize], seed: usize) -> Tensor<f32> {
    Tensor::from_fn(shape, |i| ((i + seed) * 7919 % 7) as f32 - 3.0).unwrap()
}

fn by_definition(plain: &Tensor<f32>, [factors, bias]: [View<'_, f32>; 2]) -> Vec<f32> {
    let [factors, bias] = [factors, bias].map(|it| it.broadcast(plain.shape()).unwrap());
    let terms = plain.view().iter().zip(factors.iter().zip(bias.iter()));
    terms.map(|(sum, (factor, bias))| (sum * factor + bias).max(0.0)).collect()
}

#[test]
fn products_scale_each_sum_before_the_bias() {
    let sizes =
        [[3, 16, 5], [1, 70, 300], [70, 1, 300], [2, 3, 70_000], [67, 131, 300], [40, 40, 0]];
    for (isa, [m, n, k]) in super::instruction_sets().flat_map(|isa| sizes.map(|size| (isa, size)))
    {
        let (a, b) = (whole_numbers(&[m, k], 0), whole_numbers(&[k, n], 1));
        let [mut plain, mut scaled] = [(); 2].map(|()| Tensor::zeros(&[m, n]).unwrap());
        Matmul::new(&a, &b).run_on(isa, &Serial, &mut plain.view_mut()).unwrap();
        for shape in [[1, n], [m, 1], [m, n]] {
            let (factors, bias) = (whole_numbers(&shape, 2), whole_numbers(&shape, 3));
            let product = Matmul::new(&a, &b).scale_and_bias(&factors, &bias);
            product
                .activation(Activation::Relu)
                .run_on(isa, &Serial, &mut scaled.view_mut())
                .unwrap();
            assert_eq!(scaled.as_slice(), by_definition(&plain, [factors.view(), bias.view()]));
        }
    }
}

#[test]
fn convolutions_scale_each_channel_before_the_bias() {
    let cases = [(1, [0, 1, 2, 3]), (1, [0, 3, 1, 2]), (24, [0, 1, 2, 3]), (24, [0, 3, 1, 2])];
    for (isa, (groups, order)) in
        super::instruction_sets().flat_map(|isa| cases.map(|case| (isa, case)))
    {
        let (image, filter) =
            (whole_numbers(&[2, 24, 24, 24], 0), whole_numbers(&[24, 24 / groups, 3, 3], 1));
        let (factors, bias) = (whole_numbers(&[24], 2), whole_numbers(&[24], 3));
        let conv = || Conv::new(image.view().permute(&order).unwrap(), &filter).groups(groups);
        let mut plain = Tensor::zeros(&[2, 24, 22, 22]).unwrap();
        conv().run_on(isa, &Serial, &mut plain.view_mut()).unwrap();

        let mut scaled =
            Tensor::zeros(if order[1] == 1 { &[2, 24, 22, 22] } else { &[2, 22, 22, 24] }).unwrap();
        let scaling = conv().scale_and_bias(&factors, &bias).activation(Activation::Relu);
        scaling.run_on(isa, &Serial, &mut scaled.view_mut().permute(&order).unwrap()).unwrap();
        let columns = [&factors, &bias].map(|it| it.view().reshape(&[24, 1, 1]).unwrap());
        assert_eq!(
            scaled.view().permute(&order).unwrap().to_vec().unwrap(),
            by_definition(&plain, columns)
        );
    }
}

#[test]
fn factors_that_do_not_lie_as_the_bias_does_are_refused() {
    let (a, mut out) = (whole_numbers(&[4, 4], 0), whole_numbers(&[4, 4], 0));
    for factors in [a.view().t(), a.view().slice(0, 0..1).unwrap()] {
        let refusal = Matmul::new(&a, &a).scale_and_bias(factors, &a).run(&Serial, &mut out);
        assert!(refusal.unwrap_err().to_string().starts_with("the factors have"));
    }
}
