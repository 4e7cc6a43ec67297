//! ONNX's backend cases for Conv and ConvTranspose. They are outside data, in `onnx_cases.jsonl` in
//! the directory `UNSNAG_TEST_DATA`, so run this with `--ignored`.

use serde_json::Value as Json;
use unsnag::{Padding, Tensor};
use unsnag_backend::{Device, Error, Graph, Window};

fn sizes(json: &Json) -> Option<Vec<usize>> {
    serde_json::from_value(json.clone()).ok()
}

fn tensor(json: &Json) -> Tensor<f32> {
    Tensor::from_vec(
        serde_json::from_value(json["data"].clone()).unwrap(),
        &sizes(&json["shape"]).unwrap(),
    )
    .unwrap()
}

fn window(attributes: &Json, axes: usize) -> Window {
    let setting = |name: &str| sizes(&attributes[name]).unwrap_or(vec![1; axes]);
    let pads = sizes(&attributes["pads"]).unwrap_or(vec![0; 2 * axes]);
    let ends: Vec<_> = (0..axes).map(|axis| (pads[axis], pads[axes + axis])).collect();
    let padding = match attributes["auto_pad"].as_str() {
        Some("SAME_UPPER") => Padding::SameUpper,
        Some("SAME_LOWER") => Padding::SameLower,
        _ => Padding::Explicit(&ends),
    };
    let groups = attributes["group"].as_u64().unwrap_or(1) as usize;
    Window::new()
        .stride(&setting("strides"))
        .dilation(&setting("dilations"))
        .groups(groups)
        .padding(padding)
}

#[test]
#[ignore = "needs outside data"]
fn convolutions_give_what_onnx_expects() -> Result<(), Error> {
    let directory = std::env::var("UNSNAG_TEST_DATA").expect("UNSNAG_TEST_DATA is set");
    let text = std::fs::read_to_string(format!("{directory}/onnx_cases.jsonl")).unwrap();
    let cases = text.lines().map(|line| serde_json::from_str::<Json>(line).unwrap());
    let cases: Vec<_> =
        cases.filter(|case| case["op"].as_str().is_some_and(|op| op.starts_with("Conv"))).collect();
    assert!(cases.len() > 40);
    for case in cases {
        let (mut graph, wanted) = (Graph::new(), tensor(&case["output"]));
        let inputs: Vec<_> = case["inputs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| graph.constant(tensor(it)))
            .collect();
        let (channels, space) = (wanted.shape()[1], &wanted.shape()[2..]);
        let window = window(&case["attrs"], space.len());
        let mut result = match case["op"] == "Conv" {
            true => graph.conv(inputs[0], inputs[1], &window)?,
            false => graph.conv_transposed(inputs[0], inputs[1], &window, space)?,
        };
        if let Some(&bias) = inputs.get(2) {
            let bias = graph.reshape(bias, &[&[channels], &vec![1; space.len()][..]].concat())?;
            result = graph.add(result, bias)?;
        }
        let mut plan = Device::builder().threads(2).build()?.compile(&graph, &[result])?;
        let got = &plan.run(&[])?[0];
        let is_near =
            |(got, wanted): (f32, &f32)| (got - wanted).abs() <= 1e-5 * (1.0 + wanted.abs());
        assert!(
            got.shape() == wanted.shape() && got.iter().zip(wanted.as_slice()).all(is_near),
            "{}",
            case["name"]
        );
    }
    Ok(())
}
