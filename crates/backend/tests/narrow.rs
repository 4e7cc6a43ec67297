//! Graphs with narrow weights: their results, and their memory.

use std::sync::Arc;

use allocation_counter::measure;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use unsnag::{
    Activations, BlockFormat, Matmul, PackedIntegers, PackedMatrix, Padding, QuantizedMatrix,
    Serial, Tensor, View, ZeroPoints, bf16, f16,
};
use unsnag_backend::{Checkpoint, Constant, Device, Error, Graph, Plan, Value, Window};

type Outcome<T = ()> = Result<T, Error>;

fn fractions(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |at| (at * 7919 % 1013) as f32 / 507.0 - 1.0).unwrap()
}

/// A plan of what `build` makes of one input, and its outputs.
fn run(
    input: &Tensor<f32>,
    build: impl Fn(&mut Graph, Value) -> Outcome<Vec<Value>>,
) -> Outcome<(Plan, Vec<Vec<f32>>)> {
    let mut graph = Graph::new();
    let x = graph.input("x", input.shape())?;
    let outputs = build(&mut graph, x)?;
    let mut plan = Device::builder().executor(Serial).build()?.compile(&graph, &outputs)?;
    let outputs = plan.run(&[(x, input.view())])?.iter().map(|it| it.to_vec().unwrap()).collect();
    Ok((plan, outputs))
}

#[test]
fn narrow_constants_of_a_file_have_the_bits_of_wide_ones_in_half_the_memory() -> Outcome {
    let shapes: [&[usize]; 5] =
        [&[64, 32, 3, 3], &[64, 1, 3, 3], &[64, 1, 1], &[300, 1600], &[7, 2]];
    let bytes = Vec::from_iter(shapes.iter().enumerate().map(|(index, shape)| {
        let narrow = |it| {
            if index % 2 == 0 {
                f16::from_f32(it).to_le_bytes()
            } else {
                bf16::from_f32(it).to_le_bytes()
            }
        };
        Vec::from_iter(fractions(shape).view().iter().flat_map(narrow))
    }));
    let tensor = |at: usize| {
        TensorView::new([Dtype::F16, Dtype::BF16][at % 2], shapes[at].to_vec(), &bytes[at]).unwrap()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    safetensors::serialize_to_file(
        (0..5).map(|at| (at.to_string(), tensor(at))),
        None,
        file.path(),
    )
    .unwrap();
    let file = Checkpoint::open(file.path())?;

    let model = |read: &dyn Fn(&str) -> Outcome<Constant>| {
        run(&fractions(&[2, 32, 5, 5]), |graph, image| {
            let [filter, depthwise, bias, weights, left] =
                ["0", "1", "2", "3", "4"].map(|it| graph.shared_constant(&read(it).unwrap()));
            let same = Window::new().padding(Padding::SameUpper);
            let x = graph.conv(image, filter, &same).and_then(|x| graph.add(x, bias))?;
            let x = graph
                .conv(x, depthwise, &same.clone().groups(64))
                .and_then(|x| graph.reshape(x, &[2, 1600]))?;
            let turned = graph.permute(weights, &[1, 0])?;
            let x = graph.matmul(x, turned).and_then(|x| graph.matmul(left, x))?;
            let row = graph.slice(left, 0, 3..5)?;
            Ok(vec![x, row, graph.einsum("ij,kj->ki", &[row, left])?])
        })
    };
    let ((narrow, got), (wide, wanted)) =
        (model(&|it| file.constant(it))?, model(&|it| Ok(file.tensor(it)?.into()))?);
    assert_eq!(got, wanted);
    let (narrow, wide) = (narrow.memory().constants, wide.memory().constants);
    assert!((wide / 2..wide / 100 * 51).contains(&narrow), "{narrow} against {wide}");
    Ok(())
}

#[test]
fn gradient_passes_through_narrow_constants() -> Outcome {
    let halves = |shape| Tensor::from_fn(shape, |at| bf16::from_f32((at % 13) as f32 / 7.0));
    let (filter, weights) = (halves(&[8, 4, 3])?, halves(&[90, 60])?);
    let wide = |it: &Tensor<bf16>| {
        Tensor::from_fn(it.shape(), |at| it.as_slice()[at].to_f32()).unwrap().into()
    };
    let slopes = |constants: [Constant; 2]| {
        run(&fractions(&[1, 4, 92]), |graph, x| {
            let [filter, weights] = constants.each_ref().map(|it| graph.shared_constant(it));
            let y = graph.conv(x, filter, &Window::new()).and_then(|y| graph.matmul(y, weights))?;
            let loss = graph.sum(y, &[0, 1, 2])?;
            graph.gradients(loss, &[x])
        })
    };
    assert_eq!(
        slopes([wide(&filter), wide(&weights)])?.1,
        slopes([filter.into(), weights.into()])?.1
    );
    Ok(())
}

#[test]
fn plans_of_different_graphs_share_one_packed_copy() -> Outcome {
    let (weights, device) = (
        Constant::from(Tensor::<bf16>::zeros(&[2048, 2048])?),
        Device::builder().executor(Serial).build()?,
    );
    let mut plans = Vec::new();
    let taken = [1, 2].map(|batch| {
        let mut graph = Graph::new();
        let (x, weights) =
            (graph.input("x", &[batch, 2048]).unwrap(), graph.shared_constant(&weights));
        let y = graph.matmul(x, weights).unwrap();
        let used = measure(|| plans.push(device.compile(&graph, &[y]).unwrap()));
        // Scratch follows the size of the CPU's cache.
        used.bytes_max as usize - plans[batch - 1].memory().scratch
    });
    assert!(taken[0] > weights.bytes() && taken[1] < weights.bytes() / 4, "{taken:?}");
    assert_eq!(plans[1].memory().constants, weights.bytes());
    Ok(())
}

#[test]
fn blocks_give_what_the_kernel_gives_and_are_counted_once() -> Outcome {
    let (x, bias) = (fractions(&[2, 3, 100]), fractions(&[100]));
    let blocks = QuantizedMatrix::quantize(
        &fractions(&[100, 100]),
        BlockFormat::new(4, 32)?,
        ZeroPoints::Fitted,
    )?;
    for activations in [Activations::F32, Activations::Int8] {
        let weights = Arc::new(PackedMatrix::from_blocks(&blocks, activations)?);
        let (plan, got) = run(&x, |graph, x| {
            let (x, bias) = (graph.packed_matmul(x, &weights)?, graph.constant(bias.clone()));
            let x = graph.add(x, bias).and_then(|x| graph.packed_matmul(x, &weights))?;
            Ok(vec![x])
        })?;
        let (mut first, mut second) = (x.clone(), x.clone());
        Matmul::with_packed(&x, &weights).bias(&bias).run(&Serial, &mut first)?;
        Matmul::with_packed(&first, &weights).run(&Serial, &mut second)?;
        assert_eq!(got, [second.into_vec()]);
        assert_eq!(plan.memory().constants, weights.bytes() + 400);
    }
    Ok(())
}

#[test]
fn integer_matmul_quantises_each_row_alone() -> Outcome {
    for [rows, terms] in [[1, 1], [3, 70], [90, 1001], [2, 0], [0, 5]] {
        let integers = Tensor::from_fn(&[terms, 3], |at| (at * 37) as i8)?;
        let (weights, scales, x) = (
            Arc::new(PackedIntegers::new(&integers, &[3])?),
            [0.5, 0.3, 2.0],
            fractions(&[1, rows, terms]),
        );
        let (plan, got) =
            run(&x, |graph, x| Ok(vec![graph.integer_matmul(x, &weights, &scales)?]))?;
        let wanted = |at: usize| {
            let row = &x.as_slice()[at / 3 * terms..][..terms];
            let scale = (row.iter().fold(0f32, |most, it| most.max(it.abs())) / 127.0)
                .max(f32::MIN_POSITIVE);
            let term = |(term, x): (usize, &f32)| {
                (x * (1.0 / scale)).round_ties_even() as i32
                    * (i32::from(integers.as_slice()[term * 3 + at % 3]) - 3)
            };
            row.iter().enumerate().map(term).sum::<i32>() as f32 * (scale * scales[at % 3])
        };
        assert_eq!(got, [Vec::from_iter((0..rows * 3).map(wanted))]);
        assert_eq!(plan.memory().constants, weights.bytes() + 12);
    }
    Ok(())
}

#[test]
fn misfits_are_refused_as_the_graph_is_built() -> Outcome {
    let mut graph = Graph::new();
    let (x, long) = (graph.input("x", &[4])?, graph.input("long", &[70_000])?);
    let integers = |terms| {
        PackedIntegers::new(View::new(&[255u8], &[])?.broadcast(&[terms, 3])?, &[0]).map(Arc::new)
    };
    let floats = Arc::new(PackedMatrix::new(&fractions(&[4, 1]))?);
    let loss = graph.packed_matmul(x, &floats)?;
    for (outcome, cause) in [
        (graph.integer_matmul(x, &integers(4)?, &[1.0; 2]).map(drop), "2 scales of columns"),
        (graph.integer_matmul(x, &integers(5)?, &[1.0]).map(drop), "4 terms in the first but 5"),
        (graph.integer_matmul(long, &integers(70_000)?, &[1.0]).map(drop), "overflows i32"),
        (graph.packed_matmul(long, &floats).map(drop), "70000 terms in the first but 4"),
        (graph.gradients(loss, &[x]).map(drop), "packed_matmul has no gradient"),
    ] {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    Ok(())
}
