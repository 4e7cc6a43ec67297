//! The ops that run on unsnag's engine.

use unsnag::{
    Contract, Conv, Error, Executor, Layout, Matmul, Operand, Scratch, ViewMut, bf16, f16,
};

use crate::Dtype;
use crate::op::{Epilogue, Kernel, Pass, Product};

pub enum Builder<'a> {
    Matmul(Matmul<'a, f32>),
    Contract(Contract<'a, f32>),
    Conv(Conv<'a, f32>),
}

macro_rules! each {
    ($builder:expr, $kernel:ident => $body:expr) => {
        match $builder {
            Builder::Matmul($kernel) => $body,
            Builder::Contract($kernel) => $body,
            Builder::Conv($kernel) => $body,
        }
    };
}

pub fn product<'a>(
    product: &'a Product,
    epilogue: &Epilogue,
    mut inputs: impl Iterator<Item = impl Into<Operand<'a, f32>>>,
    out: &Layout,
) -> Result<Builder<'a>, Error> {
    let mut next = || inputs.next().expect("the graph gives each kernel its inputs");
    macro_rules! finished {
        ($kernel:expr) => {{
            let kernel =
                $kernel.alpha(epilogue.alpha).beta(epilogue.beta).activation(epilogue.activation);
            match epilogue.has_bias.then(&mut next) {
                Some(bias) if epilogue.has_scale => kernel.scale_and_bias(next(), bias),
                Some(bias) => kernel.bias(bias),
                None => kernel,
            }
        }};
        ($kernel:expr, residual) => {{
            let kernel = finished!($kernel);
            if epilogue.has_residual { kernel.residual(next()) } else { kernel }
        }};
    }
    Ok(match product {
        Product::Matmul => Builder::Matmul(finished!(Matmul::new(next(), next()), residual)),
        Product::PackedMatmul(weights) => {
            Builder::Matmul(finished!(Matmul::with_packed(next(), weights), residual))
        }
        Product::Contract(labels) => {
            let [a, b, kept] = &**labels;
            Builder::Contract(finished!(Contract::new(next(), a, next(), b, kept)?))
        }
        Product::PackedConv(filter, window) => {
            Builder::Conv(finished!(window.apply(Conv::with_packed(next(), filter)), residual))
        }
        Product::Conv(pass, window) => Builder::Conv(finished!(
            window.apply(match pass {
                Pass::Forward => Conv::new(next(), next()),
                Pass::Transposed => Conv::transposed(next(), next()),
                Pass::FilterGradient => Conv::filter_gradient(next(), next(), &out.shape()[2..]),
            }),
            residual
        )),
        Product::Winograd(..) | Product::Integers { .. } => {
            unreachable!("it has a kernel of its own")
        }
    })
}

impl Builder<'_> {
    pub fn run(&self, executor: &dyn Executor, out: ViewMut<'_, f32>) -> Result<(), Error> {
        each!(self, kernel => kernel.run(executor, out))
    }
}

/// What a kernel takes on each thread, for inputs like these.
pub fn scratch<'a>(
    kernel: &'a Kernel,
    mut inputs: impl Iterator<Item = (Dtype, &'a Layout)>,
    out: &Layout,
) -> Result<Scratch, Error> {
    match kernel {
        Kernel::Product(Product::Integers { weights, .. }, _) => {
            super::exact_scratch(weights, inputs.next().expect("it has a factor").1, out)
        }
        Kernel::Product(kind, epilogue) => {
            let outlines = inputs.map(|(dtype, layout)| match dtype {
                Dtype::Bf16 => Operand::<bf16>::from(layout).widened(),
                Dtype::F16 => Operand::<f16>::from(layout).widened(),
                _ => layout.into(),
            });
            each!(product(kind, epilogue, outlines, out)?, kernel => kernel.scratch(out))
        }
        Kernel::IntegerMatmul(weights) => super::integer_scratch(weights, out),
        Kernel::Attention(attend) => {
            super::attention::scratch(attend, &Vec::from_iter(inputs.map(|input| input.1)), out)
        }
        _ => Ok(Scratch::default()),
    }
}
