use super::*;
use crate::kernels::axes::Axis;
use crate::kernels::gemm::Epilogue;

#[test]
fn stage_changes_no_bit_where_the_model_of_cpu_decides() {
    // Each output is too large for the caches. Its last boxes are one row or one column, which
    // would otherwise be summed along vectors.
    for [m, n] in [[17, (1 << 18) + 1], [(1 << 18) + 1, 17], [2049, 2049]] {
        let factor = |len| (0..len * 32).map(|i| (i % 1013) as f32 / 7.0).collect::<Vec<_>>();
        let (a, b, machine) = (factor(m), factor(n), Machine::current(4));
        let [staged, plain] = [false, true].map(|is_skylake_server| {
            let (mut c, mut product) = (vec![0.0; m * n], Product::new::<f32>());
            product.keep(Axis { len: n, strides: [0, 32, 1, 0] });
            product.keep(Axis { len: m, strides: [32, 0, n as isize, 0] });
            product.sum(32, [1, 1]);
            let (a, b, epilogue, conjugate) =
                (a.as_ptr(), b.as_ptr(), Epilogue::PLAIN, <_>::default());
            let operands =
                Operands { a, b, c: c.as_mut_ptr(), conjugate, epilogue }.bind(&mut product);
            let route = route(&mut product, Machine { is_skylake_server, ..machine });
            // The portable path rounds by its blocks, so there the model of CPU must not decide.
            let is_staged = matches!(route.method, Method::Staged(_));
            assert_eq!(is_staged, !is_skylake_server || machine.is_portable(), "{route}");
            // SAFETY: the axes are those of the three vectors, and the instruction set is this CPU's.
            unsafe { follow(&route, &operands, &Dispatcher::new(&crate::Serial)) }.unwrap();
            c
        });
        assert!(staged == plain, "{m} by {n}");
    }
}
