//! Models that seldom make sense. Each must be refused or run, and never panic.

use unsnag::CurrentPool;
use unsnag_onnx::{Array, ArrayView, Device, Dtype, Session};

use crate::Dice;
use crate::onnx::{self, Attribute, Message};

const DTYPES: [Dtype; 8] = [
    Dtype::F32,
    Dtype::I64,
    Dtype::U8,
    Dtype::Bool,
    Dtype::I32,
    Dtype::I8,
    Dtype::F16,
    Dtype::Bf16,
];

fn number(dice: &mut Dice<'_>) -> i64 {
    match dice.one_in(12) {
        true => dice.pick(&[i64::MAX, i64::MIN, i32::MAX.into(), -(1 << 31), 1 << 62, 300, -300]),
        false => dice.pick(&[1, 0, 1, 2, -1, 3, 0, 4, -2]),
    }
}

fn float(dice: &mut Dice<'_>) -> f32 {
    dice.pick(&[1.0, 0.5, 2.0, 0.0, -1.0, 1e30, f32::NAN, f32::NEG_INFINITY])
}

/// Mostly of the case's own type and shape, since most ops want their inputs alike.
fn array(dice: &mut Dice<'_>, (usual, like): (Dtype, &[usize])) -> Array {
    let extent = |dice: &mut Dice<'_>| dice.pick(&[2, 1, 3, 4, 2, 0, 8]);
    let (dtype, shape) = match dice.up_to(7) {
        0..3 => (usual, like.to_vec()),
        3 => (dice.pick(&[usual, Dtype::I64, Dtype::F32]), vec![]),
        4 => {
            (dice.pick(&[Dtype::I64, usual]), vec![dice.pick(&[1, like.len(), 2 * like.len(), 2])])
        }
        5 => (
            dice.pick(&[usual, Dtype::I64]),
            Vec::from_iter(like.iter().map(|&len| if dice.one_in(3) { extent(dice) } else { len })),
        ),
        _ => (dice.pick(&DTYPES), Vec::from_iter((0..dice.up_to(5)).map(|_| extent(dice)))),
    };
    let (ints, floats) = ([(); 4].map(|()| number(dice)), [(); 3].map(|()| float(dice)));
    let wide = if dtype.is_float() {
        Array::from_fn(&shape, |at| floats[at % 3])
    } else {
        Array::from_fn(&shape, |at| ints[at % 4])
    };
    wide.and_then(|it| it.view().cast(dtype)).unwrap()
}

fn attribute(
    dice: &mut Dice<'_>,
    rule: &str,
    like: (Dtype, &[usize]),
    known: &[String],
) -> Attribute {
    let len = dice.pick(&[
        like.1.len().saturating_sub(2),
        like.1.len(),
        2 * like.1.len().saturating_sub(2),
        1,
    ]);
    match rule {
        "f" => Attribute::Float(float(dice)),
        "i" => Attribute::Int(number(dice)),
        "T" => Attribute::Int(onnx::number_of(dice.pick(&DTYPES))),
        "F" => Attribute::Floats((0..len).map(|_| float(dice)).collect()),
        "I" => Attribute::Ints((0..len).map(|_| number(dice)).collect()),
        "t" => Attribute::Tensor(onnx::tensor("", &array(dice, like))),
        "g" => Attribute::Graph(onnx::graph(&[], &[], &[], &known[dice.up_to(known.len() - 1)])),
        "s" | "S" => {
            Attribute::Text(dice.pick(&["...ij,...jk", "ii->i", "i,i,i", "", "->"]).into())
        }
        choices => {
            let choice = dice.pick(&Vec::from_iter(choices.split('|')));
            choice.parse().map_or(Attribute::Text(choice.into()), Attribute::Int)
        }
    }
}

/// A model of a few of the supported ops, and its inputs.
fn draw(dice: &mut Dice<'_>) -> (Message, Vec<(String, Array)>) {
    let ops = Vec::from_iter(unsnag_onnx::signatures());
    let shape =
        Vec::from_iter((0..dice.pick(&[4, 2, 3, 1, 0, 5])).map(|_| dice.pick(&[2, 2, 4, 1, 3, 0])));
    let like = (dice.pick(&[&DTYPES[..], &[Dtype::F32; 8]].concat()), &shape[..]);
    let (mut known, mut inputs, mut tensors, mut nodes, mut outputs) =
        (Vec::<String>::new(), Vec::new(), Vec::new(), Vec::new(), String::new());
    for index in 0..dice.pick(&[1, 1, 2, 4]) {
        let ((op, [least, most], attributes), mut names) =
            (&ops[dice.up_to(ops.len() - 1)], String::new());
        for position in 0..least + dice.up_to((most - least).min(4)) {
            let mut name = format!("t{}", known.len());
            match dice.up_to(5) {
                0 if !known.is_empty() => {
                    name.clone_from(&known[known.len() - 1 - dice.up_to(1).min(known.len() - 1)])
                }
                1 if position >= *least => name = "_".into(),
                1..4 => inputs.push((name.clone(), array(dice, like))),
                _ => tensors.push(onnx::tensor(&name, &array(dice, like))),
            }
            names += &format!(" {name}");
            known.extend((name != "_").then_some(name));
        }
        let mut own = Vec::new();
        for (name, rule) in attributes.split_whitespace().filter_map(|it| it.split_once([':', '=']))
        {
            if rule.ends_with('!') || dice.one_in(3) {
                own.push((name, attribute(dice, rule.trim_end_matches('!'), like, &known)));
            }
        }
        outputs = (0..dice.pick(&[1, 1, 1, 1, 2, 3])).map(|at| format!("n{index}o{at} ")).collect();
        nodes.push(onnx::node(op, &names, &outputs, own));
        known.extend(outputs.split_whitespace().map(String::from));
    }
    let ports =
        Vec::from_iter(inputs.iter().map(|(name, array)| onnx::port(name, array.dtype(), None)));
    (
        onnx::model(
            onnx::graph(&ports, &tensors, &nodes, &outputs),
            dice.pick(&[24, 11, 13, 18, 10]),
        ),
        inputs,
    )
}

/// Says whether the model ran.
fn try_model(bytes: &[u8], inputs: &[(&str, ArrayView<'_>)]) -> bool {
    let device = Device::builder().executor(CurrentPool).memory_limit(16 << 20).build().unwrap();
    let Ok(session) = Session::builder().device(&device).load_bytes(bytes) else { return false };
    let Ok(first) = session.run(inputs) else { return false };
    // The second run has a cached plan, and meets the leftovers of the first.
    let second = session.run(inputs).unwrap();
    for ((port, first), second) in session.outputs().iter().zip(&first).zip(&second) {
        assert!(
            port.dtype == first.dtype()
                && first.shape() == second.shape()
                && first.as_bytes() == second.as_bytes()
        );
    }
    true
}

/// A random model, in one case of four with some of its bytes changed. Says whether it ran.
pub fn model(dice: &mut Dice<'_>) -> bool {
    let (Message(mut bytes), inputs) = draw(dice);
    for _ in 0..dice.pick(&[0, 0, 0, 2]) {
        let at = dice.up_to(bytes.len() - 1);
        bytes[at] = dice.up_to(255) as u8;
    }
    try_model(
        &bytes,
        &Vec::from_iter(inputs.iter().map(|(name, array)| (name.as_str(), array.view()))),
    )
}

/// Any bytes as a model with no inputs.
pub fn file(bytes: &[u8]) {
    try_model(bytes, &[]);
}
