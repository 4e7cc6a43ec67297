//! Integers, booleans and indices.

use unsnag::{Padding, f16};
use unsnag_backend::Operator::*;
use unsnag_backend::{Border, Device, Dtype, Graph, Interpolation, Window};

use crate::{Outcome, assert_refused, constant, random, values};

#[test]
fn operators_on_integers_wrap_and_round_as_they_say() -> Outcome {
    let mut graph = Graph::new();
    let (a, b) = (
        constant(&mut graph, &[7i8, -7, -128, 2], &[4]),
        constant(&mut graph, &[-2i8, 2, -1, 7], &[4]),
    );
    let cases = [
        (Add, [5, -5, 127, 9]),
        (Divide, [-3, -3, -128, 0]),
        (Remainder, [1, -1, 0, 2]),
        (Modulo, [-1, 1, 0, 2]),
        (Pow, [0, 49, 0, -128]),
        (ShiftRight, [0, -2, -1, 0]),
        (Xor, [-7, -5, 127, 5]),
    ];
    for (operator, wanted) in cases {
        let result = graph.combine(operator, a, b)?;
        assert_eq!(values::<i8>(&graph, result)?, wanted, "{operator:?}");
    }
    let zero = graph.number(Dtype::I8, 0)?;
    let quotient = graph.divide(a, zero)?;
    assert_refused(values::<i8>(&graph, quotient), "divided by 0");
    Ok(())
}

#[test]
fn casts_compare_and_select() -> Outcome {
    let mut graph = Graph::new();
    let x = constant(&mut graph, &[-1.5f32, 0.0, 300.7, f32::NAN], &[4]);
    let [whole, bytes, flags] =
        [Dtype::I64, Dtype::U8, Dtype::Bool].map(|dtype| graph.cast(x, dtype).unwrap());
    assert_eq!(values::<i64>(&graph, whole)?, [-1, 0, 300, 0]);
    assert_eq!(values::<u8>(&graph, bytes)?, [255, 0, 44, 0]);
    assert_eq!(values::<bool>(&graph, flags)?, [true, false, true, true]);
    let large = constant(&mut graph, &[70_000, 2049], &[2]);
    let halves = graph.cast(large, Dtype::F16)?;
    assert_eq!(values::<f32>(&graph, halves)?, [f32::INFINITY, 2048.0]);

    let limits = constant(&mut graph, &[0i64, 1], &[2, 1]);
    let is_less = graph.combine(Less, whole, limits)?;
    let chosen = graph.select(is_less, limits, whole)?;
    assert_eq!(values::<i64>(&graph, chosen)?, [0, 0, 300, 0, 1, 1, 300, 1]);
    assert_refused(graph.add(x, whole), "f32, i64");
    assert_refused(graph.matmul(whole, whole), "matmul does not take");
    assert_refused(Device::builder().build()?.compile(&graph, &[whole])?.run(&[]), "run_arrays");
    Ok(())
}

#[test]
fn gathers_and_scatters_check_their_indices() -> Outcome {
    let mut graph = Graph::new();
    let table = constant(&mut graph, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(f16::from_f32), &[3, 2]);
    let (indices, outside) =
        (constant(&mut graph, &[-1, 0, 0], &[3]), constant(&mut graph, &[3i64], &[]));
    let (rows, turned) = (graph.gather(table, indices, 0)?, graph.permute(table, &[1, 0])?);
    let (columns, sums) =
        (graph.gather(turned, indices, 1)?, graph.scatter(table, indices, rows, Some(Add))?);
    assert_eq!(values::<f32>(&graph, rows)?, [5.0, 6.0, 1.0, 2.0, 1.0, 2.0]);
    assert_eq!(values::<f32>(&graph, columns)?, [5.0, 1.0, 1.0, 6.0, 2.0, 2.0]);
    assert_eq!(values::<f32>(&graph, sums)?, [3.0, 6.0, 3.0, 4.0, 10.0, 12.0]);
    assert_eq!(
        Device::builder().build()?.estimate(&graph, &[rows])?.constants,
        6 * 2 + 3 * 4,
        "the table stays narrow"
    );
    let missing = graph.gather(table, outside, 0).and_then(|it| graph.name(it, "words"))?;
    assert_refused(
        values::<f32>(&graph, missing),
        "in \"words\": index 3 is out of range for an axis of 3",
    );
    Ok(())
}

#[test]
fn rows_are_reduced_and_ranked() -> Outcome {
    let mut graph = Graph::new();
    let x = constant(&mut graph, &[3, -1, 3, 0, 9, -4], &[2, 3]);
    let none = graph.slice(x, 1, 0..0)?;
    let results = [
        graph.reduce(Min, x, &[0])?,
        graph.reduce(Max, none, &[1])?,
        graph.cumulate(Multiply, x, 1)?,
    ];
    let wanted: [&[i32]; 3] = [&[0, -1, -4], &[i32::MIN; 2], &[3, -3, -9, 0, 0, 0]];
    for (result, wanted) in results.into_iter().zip(wanted) {
        assert_eq!(values::<i32>(&graph, result)?, wanted);
    }
    let (largest, smallest) = (graph.largest_indices(x, 1, 2)?, graph.smallest_indices(x, 0, 1)?);
    assert_eq!(
        (values::<i64>(&graph, largest)?, values::<i64>(&graph, smallest)?),
        (vec![0, 2, 1, 0], vec![1, 0, 1])
    );
    Ok(())
}

#[test]
fn borders_pools_and_resizing_by_hand() -> Outcome {
    let mut graph = Graph::new();
    let (bytes, nine) = (constant(&mut graph, &[1u8, 2, 3], &[3]), graph.number(Dtype::U8, 9)?);
    let borders = [
        (Border::Constant(nine), [9, 9, 9, 1, 2, 3, 9]),
        (Border::Edge, [1, 1, 1, 1, 2, 3, 3]),
        (Border::Reflect, [2, 3, 2, 1, 2, 3, 2]),
        (Border::Wrap, [1, 2, 3, 1, 2, 3, 1]),
    ];
    for (border, wanted) in borders {
        let padded = graph.pad(bytes, &[(3, 1)], border)?;
        assert_eq!(values::<u8>(&graph, padded)?, wanted);
    }
    let x = constant(&mut graph, &[2f32, 4.0, 6.0, 8.0], &[1, 1, 4]);
    let window = Window::new().stride(&[2]).padding(Padding::Explicit(&[(1, 1)])).ceil_mode(true);
    let results = [
        graph.max_pool(x, &[3], &window)?,
        graph.average_pool(x, &[3], &window)?,
        graph.average_pool(x, &[3], &window.clone().count_include_pad(false))?,
        // A third window would start in the padding.
        graph.max_pool(x, &[2], &window.padding(Padding::Explicit(&[(0, 2)])))?,
        graph.resize(x, &[1, 1, 8], Interpolation::Linear)?,
        graph.resize(x, &[1, 1, 2], Interpolation::Nearest)?,
    ];
    let wanted: [&[f32]; 6] = [
        &[4.0, 8.0, 8.0],
        &[2.0, 6.0, 4.0],
        &[3.0, 6.0, 8.0],
        &[4.0, 8.0],
        &[2.0, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.0],
        &[4.0, 8.0],
    ];
    for (result, wanted) in results.into_iter().zip(wanted) {
        assert_eq!(values::<f32>(&graph, result)?, wanted);
    }
    Ok(())
}

#[test]
fn dynamic_quantisation_is_within_half_a_step() -> Outcome {
    let (mut graph, floats) = (Graph::new(), random(&[300, 301], 1));
    let x = graph.constant(floats.clone());
    let quantized = graph.quantize_dynamically(x)?;
    let (back, step) = (graph.dequantize(quantized)?, values::<f32>(&graph, quantized.scale)?[0]);
    assert!((step - 2.0 / 255.0).abs() < 1e-6);
    assert!(
        values::<f32>(&graph, back)?
            .iter()
            .zip(floats.as_slice())
            .all(|(back, x)| (back - x).abs() <= 0.501 * step)
    );
    Ok(())
}
