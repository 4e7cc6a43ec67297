//! What ops compute, and that compiling does not change it.

use unsnag::{Padding, Tensor, View};
use unsnag_backend::{Device, Error, Graph, Optimizer, Trace, Value, Window};

type Outcome<T = ()> = Result<T, Error>;

fn wavy(shape: &[usize]) -> Tensor<f32> {
    Tensor::from_fn(shape, |i| (i as f32 * 0.7).sin()).unwrap()
}

fn device() -> Device {
    Device::builder().threads(3).build().unwrap()
}

fn evaluate(
    graph: &Graph,
    outputs: &[Value],
    inputs: &[(Value, View<'_, f32>)],
) -> Outcome<Vec<Vec<f32>>> {
    Ok(device()
        .compile(graph, outputs)?
        .run(inputs)?
        .iter()
        .map(|it| it.to_vec().unwrap())
        .collect())
}

#[test]
fn small_cases_by_hand() -> Outcome {
    let mut graph = Graph::new();
    let x = graph.constant(Tensor::from_vec(vec![1.0, 5.0, 2.0, -3.0, -4.0, -3.0], &[1, 2, 3])?);
    let (same, turned) = (Window::new().padding(Padding::SameUpper), graph.permute(x, &[0, 2, 1])?);
    let part = graph.slice(x, 2, 1..3)?;
    let outputs = [
        graph.max_pool(x, &[2], &same)?,
        graph.average_pool(x, &[2], &same)?,
        graph.max(x, &[0, 2])?,
        graph.concat(&[part, x], 2)?,
        graph.einsum("bij,bji->i", &[x, turned])?,
        graph.moments(x)?.mean,
    ];
    let wanted: [&[f32]; 6] = [
        &[5.0, 5.0, 2.0, -3.0, -3.0, -3.0],
        &[3.0, 3.5, 1.0, -3.5, -3.5, -1.5],
        &[5.0, -3.0],
        &[5.0, 2.0, 1.0, 5.0, 2.0, -4.0, -3.0, -3.0, -4.0, -3.0],
        &[30.0, 34.0],
        &[8.0 * (1.0 / 3.0), -10.0 * (1.0 / 3.0)],
    ];
    assert_eq!(evaluate(&graph, &outputs, &[])?, wanted);
    Ok(())
}

/// It has many ties, and is large enough to be cut into pieces.
#[test]
fn max_copes_with_no_rows_and_with_nan() -> Outcome {
    let mut graph = Graph::new();
    let none = graph.constant(Tensor::zeros(&[0, 3])?);
    let x = graph.constant(Tensor::from_vec(vec![1.0, f32::NAN, 2.0], &[3])?);
    let (empty, largest) = (graph.max(none, &[1])?, graph.max(x, &[0])?);
    let gradient = graph.gradients(largest, &[x])?[0];
    assert_eq!(evaluate(&graph, &[empty, gradient], &[])?, [vec![], vec![0.0, 1.0, 0.0]]);
    Ok(())
}

#[test]
fn max_pool_gives_each_gradient_to_the_first_largest() -> Outcome {
    let (shape @ [images, channels, height, width], mut graph) = ([2, 70, 61, 9], Graph::new());
    let data = Tensor::from_fn(&shape, |i| (i * i % 7) as f32)?;
    let x = graph.constant(data.clone());
    let pooled = graph.max_pool(
        x,
        &[3, 3],
        &Window::new().stride(&[2, 2]).padding(Padding::Explicit(&[(1, 1); 2])),
    )?;
    let total = graph.sum(pooled, &[0, 1, 2, 3])?;
    let mut wanted = vec![0.0; data.as_slice().len()];
    for plane in 0..images * channels {
        for (y, x) in
            (0..height).step_by(2).flat_map(|y| (0..width).step_by(2).map(move |x| (y, x)))
        {
            let near = |at: usize, len: usize| at.saturating_sub(1)..len.min(at + 2);
            let window = near(y, height)
                .flat_map(|y| near(x, width).map(move |x| (plane * height + y) * width + x));
            wanted[window.min_by_key(|&at| -data.as_slice()[at] as i32).unwrap()] += 1.0;
        }
    }
    let gradient = graph.gradients(total, &[x])?;
    assert_eq!(evaluate(&graph, &gradient, &[])?[0], wanted);
    Ok(())
}

/// A residual block with constant weights. Returns its input, and every value on the way.
fn block(graph: &mut Graph) -> Outcome<(Value, Vec<Value>)> {
    let input = graph.input("x", &[2, 20, 9, 11])?;
    let [filter, mean, scale, shift] =
        [&[20, 20, 3, 3][..], &[20], &[20], &[20]].map(|shape| graph.constant(wavy(shape)));
    let variance = graph.multiply(mean, mean)?;
    let conv = graph.conv(input, filter, &Window::new().padding(Padding::SameUpper))?;
    let normal =
        graph.batch_norm(conv, unsnag_backend::Moments { mean, variance }, scale, shift, 0.5)?;
    let active = graph.relu(normal)?;
    let sum = graph.add(active, input)?;
    let squashed = graph.tanh(sum)?;
    let flat = graph.reshape(squashed, &[2, 1980])?;
    let weights = graph.constant(wavy(&[1980, 5]));
    Ok((input, vec![graph.matmul(flat, weights)?, squashed, sum, active, normal, conv]))
}

#[test]
fn batch_norm_bias_and_activation_fold_into_a_convolution() -> Outcome {
    let (mut graph, data, trace) = (Graph::new(), wavy(&[2, 20, 9, 11]), Trace::new());
    let (input, values) = block(&mut graph)?;
    let inputs = [(input, data.view())];
    let fused = device().compile(&graph, &values[..2])?.run_traced(&inputs, &trace)?[1].to_vec()?;
    let apart = &evaluate(&graph, &values, &inputs)?[1];
    assert!(fused.iter().zip(apart).all(|(fused, apart)| (fused - apart).abs() < 1e-4));

    let table = trace.to_string();
    let mut ops: Vec<_> = table.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    ops.sort();
    assert_eq!(ops, ["add", "conv", "copy", "matmul", "tanh"]);
    Ok(())
}

#[test]
fn fused_batch_norm_has_the_bits_of_the_unfused_at_any_size_of_weight() -> Outcome {
    for [pixel, weight, scale] in [[1.0, 1.0, 1.0], [1e-30, 1e30, 1e20], [1e30, 1e-30, 1e-20]] {
        for (groups, is_constant) in [(1, true), (1, false), (20, true), (20, false)] {
            let (device, mut graph) = (device(), Graph::new());
            let sized = |shape: &[usize], size: f32| {
                Tensor::from_fn(shape, |i| size * (1.5 + (i as f32).sin())).unwrap()
            };
            let filter = sized(&[20, 20 / groups, 3, 3], weight);
            let filter = match is_constant {
                true => graph.constant(filter),
                false => graph.parameter(&device.parameter("filter", filter)?),
            };
            let image = graph.constant(sized(&[2, 20, 7, 7], pixel));
            let [mean, variance, scale, shift] =
                [1.0, 1.0, scale, scale].map(|size| graph.constant(sized(&[20], size)));
            let conv = graph.conv(image, filter, &Window::new().groups(groups))?;
            let moments = unsnag_backend::Moments { mean, variance };
            let normal = graph.batch_norm(conv, moments, scale, shift, 1e-5)?;

            let trace = Trace::new();
            let fused = device.compile(&graph, &[normal])?.run_traced(&[], &trace)?[0].to_vec()?;
            assert!(!trace.to_string().contains("multiply"), "{trace}");
            assert!(fused.iter().all(|value| value.is_normal()));
            assert_eq!(fused, device.compile(&graph, &[normal, conv])?.run(&[])?[0].to_vec()?);
        }
    }
    Ok(())
}

#[test]
fn trace_is_json_with_names_as_text() -> Outcome {
    let (mut graph, trace, name) = (Graph::new(), Trace::new(), "a \"quoted\"\n\\name");
    let x = graph.constant(wavy(&[300, 300]));
    let product = graph.matmul(x, x).and_then(|product| graph.name(product, name))?;
    device().compile(&graph, &[product])?.run_traced(&[], &trace)?;
    let mut bytes = Vec::new();
    trace.write_chrome(&mut bytes).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
    let spans: Vec<_> =
        json["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    assert!(
        !spans.is_empty()
            && spans.iter().all(|span| span["name"] == "matmul" && span["args"]["tensor"] == name)
    );
    Ok(())
}

#[test]
fn adam_follows_its_definition() -> Outcome {
    let (device, mut graph) = (device(), Graph::new());
    let weights = device.parameter("w", Tensor::from_vec(vec![1.5], &[1])?)?;
    let w = graph.parameter(&weights);
    let loss = graph.multiply(w, w)?;
    let step = graph.minimize(loss, Optimizer::adam(0.1))?;
    let (mut plan, mut wanted, mut mean, mut square) =
        (device.compile(&graph, &[step])?, 1.5f64, 0.0, 0.0);
    for count in 1..=20 {
        plan.run(&[])?;
        (mean, square) = (0.9 * mean + 0.2 * wanted, 0.999 * square + 0.004 * wanted * wanted);
        wanted -= 0.1 * mean
            / (1.0 - 0.9f64.powi(count))
            / ((square / (1.0 - 0.999f64.powi(count))).sqrt() + 1e-8);
        assert!((f64::from(weights.to_tensor()?.as_slice()[0]) - wanted).abs() < 1e-5);
    }
    Ok(())
}

#[test]
fn gradient_can_be_summed_in_parts_and_then_applied() -> Outcome {
    let (device, mut graph) = (device(), Graph::new());
    let stored = [
        device.parameter("w", Tensor::zeros(&[2])?)?,
        device.parameter("sum", Tensor::zeros(&[2])?)?,
    ];
    let ([w, sum], x) = (stored.each_ref().map(|it| graph.parameter(it)), graph.input("x", &[2])?);
    let (loss, zero) = (graph.matmul(w, x)?, graph.constant(Tensor::zeros(&[])?));
    let gradient = graph.gradients(loss, &[w])?[0];
    let (part, step) = (
        [graph.accumulate(sum, gradient)?],
        [graph.assign(sum, zero)?, graph.descend(w, sum, Optimizer::sgd(0.5))?],
    );
    let mut part = device.compile(&graph, &part)?;
    for value in [2.0, 4.0] {
        part.input_mut(x)?.fill(value);
        part.run(&[])?;
    }
    assert_eq!(part.run(&[]).unwrap_err().to_string(), r#"input "x" was not given"#);
    device.compile(&graph, &step)?.run(&[])?;
    assert_eq!(
        [stored[0].to_tensor()?.into_vec(), stored[1].to_tensor()?.into_vec()],
        [[-3.0; 2], [0.0; 2]]
    );
    Ok(())
}

#[test]
fn plan_over_the_limit_is_refused_and_the_device_stays_usable() -> Outcome {
    let (device, mut graph) =
        (Device::builder().threads(1).memory_limit(3 << 20).build()?, Graph::new());
    let (small, huge) =
        (graph.input("small", &[512, 1024])?, graph.input("images", &[1 << 20, 1 << 20])?);
    let message = device.compile(&graph, &[huge, small]).unwrap_err().to_string();
    let lines: Vec<_> = message.lines().collect();
    let memory = device.estimate(&graph, &[huge, small])?;
    let needed = 4398048608256 + memory.lists + memory.compiling;
    let ending = format!("({needed} bytes), but the memory limit is 3 MiB (3145728 bytes)");
    assert!(lines[0].ends_with(&ending), "{message}");
    assert_eq!(lines[2], r#"  live at the peak: "images", shape [1048576, 1048576], 4 TiB"#);

    let plan = device.compile(&graph, &[small])?;
    let memory = plan.memory();
    assert_eq!(memory.total() - memory.lists - memory.compiling, 2 << 20);
    assert!(memory.lists + memory.compiling < 8192);
    assert!(matches!(device.compile(&graph, &[small]), Err(Error::MemoryLimit { .. })));
    drop(plan);
    device.compile(&graph, &[small]).map(drop)
}

/// A product has room for one activation, which a second must not replace.
#[test]
fn relu_is_not_fused_over_the_activation_of_a_product() -> Outcome {
    let (mut graph, data, trace) = (Graph::new(), wavy(&[8, 8]), Trace::new());
    let x = graph.input("x", &[8, 8])?;
    let product = graph.matmul(x, x)?;
    let once = graph.relu(product)?;
    let twice = graph.relu(once)?;
    let inputs = [(x, data.view())];
    let got = device().compile(&graph, &[twice])?.run_traced(&inputs, &trace)?[0].to_vec()?;
    let plain = evaluate(&graph, &[product], &inputs)?.remove(0);
    assert_eq!(got, Vec::from_iter(plain.iter().map(|value| value.max(0.0))));

    let table = trace.to_string();
    let calls =
        |op| table.lines().find_map(|line| line.strip_prefix(op)?.split_whitespace().next());
    assert_eq!([calls("matmul"), calls("relu")], [Some("1"), Some("1")], "{table}");
    Ok(())
}
