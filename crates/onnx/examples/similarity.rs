//! Says how alike sentences are in meaning, with `onnx/model.onnx` and `tokenizer.json` of `Xenova/all-MiniLM-L6-v2`.
//!
//!     cargo run --release -p unsnag-onnx --example similarity -- model.onnx tokenizer.json [SENTENCE...]

use std::error::Error;

use tokenizers::{Encoding, PaddingParams, Tokenizer};
use unsnag_onnx::{Array, Session};

const EXAMPLES: [&str; 4] = [
    "A man is playing a guitar.",
    "Someone makes music on stage.",
    "The stock market fell today.",
    "A musician strums some chords.",
];

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model, tokenizer, given @ ..] = &arguments[..] else {
        return Err("give a model, a tokenizer and any sentences".into());
    };
    let sentences = if given.is_empty() {
        EXAMPLES.to_vec()
    } else {
        given.iter().map(String::as_str).collect()
    };
    let (session, mut tokenizer) = (Session::load(model)?, Tokenizer::from_file(tokenizer)?);

    let encodings = tokenizer
        .with_padding(Some(PaddingParams::default()))
        .encode_batch(sentences.clone(), true)?;
    let len = encodings[0].len();
    let array = |part: fn(&Encoding) -> &[u32]| {
        Array::from_fn(&[sentences.len(), len], |at| {
            i64::from(part(&encodings[at / len])[at % len])
        })
    };
    let (ids, mask, types) = (
        array(Encoding::get_ids)?,
        array(Encoding::get_attention_mask)?,
        array(Encoding::get_type_ids)?,
    );
    let outputs = session.run(&[
        ("input_ids", ids.view()),
        ("attention_mask", mask.view()),
        ("token_type_ids", types.view()),
    ])?;

    // A sentence's vector is the sum of those of its real tokens. Only its direction counts.
    let (width, mut vectors) = (outputs[0].shape()[2], Vec::new());
    for (tokens, encoding) in outputs[0].as_slice::<f32>()?.chunks(len * width).zip(&encodings) {
        let real =
            || tokens.chunks(width).zip(encoding.get_attention_mask()).filter(|it| *it.1 == 1);
        vectors.push(Vec::<f32>::from_iter(
            (0..width).map(|at| real().map(|(token, _)| token[at]).sum()),
        ));
    }
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    for (sentence, vector) in sentences.iter().zip(&vectors) {
        let cosine =
            dot(&vectors[0], vector) / (dot(&vectors[0], &vectors[0]) * dot(vector, vector)).sqrt();
        println!("{cosine:6.3}  {sentence}");
    }
    Ok(())
}
