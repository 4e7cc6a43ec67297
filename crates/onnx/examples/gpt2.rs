//! Continues a prompt with GPT-2, or another decoder with a cache, as `benches/peers/export_models.py` writes them.
//!
//!     cargo run --release -p unsnag-onnx --example gpt2 -- gpt2.onnx gpt2.tokenizer.json "The meaning of life is"

use std::error::Error;
use std::io::Write;
use std::time::Instant;

use tokenizers::Tokenizer;
use unsnag_onnx::{Array, ArrayView, Dim, Port, Session};

const NEW_TOKENS: usize = 40;

/// A batch of one, and no tokens yet.
fn empty_cache(port: &Port) -> Result<Array, unsnag_onnx::Error> {
    let extent = |(axis, dim): (usize, &Dim)| {
        if let Dim::Fixed(len) = dim { *len } else { usize::from(axis == 0) }
    };
    Ok(Array::zeros(
        port.dtype,
        &Vec::from_iter(port.shape.iter().flatten().enumerate().map(extent)),
    )?)
}

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let [model, tokenizer, prompt] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("give a model, a tokenizer and a prompt".into());
    };
    let (session, tokenizer) = (Session::load(model)?, Tokenizer::from_file(tokenizer)?);
    let mut tokens = Vec::from_iter(
        tokenizer.encode(prompt.as_str(), false)?.get_ids().iter().map(|&id| i64::from(id)),
    );
    if tokens.is_empty() {
        return Err("the prompt is empty".into());
    }
    let past = Vec::from_iter(session.inputs().iter().filter(|port| port.name.starts_with("past")));
    let mut cache = past.iter().map(|port| empty_cache(port)).collect::<Result<Vec<_>, _>>()?;

    print!("{prompt}");
    let (start, mut text, mut seen) = (Instant::now(), tokenizer.decode_stream(false), 0);
    for _ in 0..NEW_TOKENS {
        let (new, mask, positions) = (
            &tokens[seen..],
            vec![1i64; tokens.len()],
            Vec::from_iter(seen as i64..tokens.len() as i64),
        );
        let mut inputs = Vec::from_iter(
            past.iter().zip(&cache).map(|(port, array)| (port.name.as_str(), array.view())),
        );
        for (name, row) in
            [("input_ids", new), ("attention_mask", &mask), ("position_ids", &positions)]
        {
            inputs.push((name, ArrayView::new(row, &[1, row.len()])?));
        }
        let mut outputs = session.run(&inputs)?;
        (cache, seen) = (outputs.split_off(1), tokens.len());

        // The likeliest token that repeats no earlier pair, since always taking the likeliest goes in circles.
        let logits = outputs[0]
            .as_slice::<f32>()?
            .rchunks(outputs[0].shape()[2])
            .next()
            .ok_or("there are no logits")?;
        let followers = Vec::from_iter(
            tokens.windows(2).filter(|pair| pair[0] == tokens[seen - 1]).map(|pair| pair[1]),
        );
        let choices = (0..).zip(logits).filter(|(token, _)| !followers.contains(token));
        let (next, _) = choices.max_by(|a, b| a.1.total_cmp(b.1)).ok_or("no token is left")?;
        tokens.push(next);
        print!("{}", text.step(next as u32)?.unwrap_or_default());
        std::io::stdout().flush()?;
    }
    println!("\n\n{:.1} tokens a second", NEW_TOKENS as f64 / start.elapsed().as_secs_f64());
    Ok(())
}
