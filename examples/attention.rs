//! One block of multi-head attention. No tensor is ever reshaped or transposed for a product.

use unsnag::{Contract, CurrentPool, Error, Tensor, einsum};

const BATCH: usize = 4;
const POSITIONS: usize = 256;
const WIDTH: usize = 512;
const HEADS: usize = 8;
const DEPTH: usize = WIDTH / HEADS;

fn made_up(shape: &[usize], seed: usize) -> Result<Tensor<f32>, Error> {
    Tensor::from_fn(shape, |i| ((i * 31 + seed) as f32).sin() / (WIDTH as f32).sqrt())
}

fn softmax(row: &mut [f32]) {
    let largest = row.iter().copied().fold(f32::MIN, f32::max);
    row.iter_mut().for_each(|score| *score = (*score - largest).exp());
    let total: f32 = row.iter().sum();
    row.iter_mut().for_each(|score| *score /= total);
}

fn main() -> Result<(), Error> {
    let input = made_up(&[BATCH, POSITIONS, WIDTH], 0)?;
    let project = |seed| {
        let weights = made_up(&[WIDTH, HEADS, DEPTH], seed)?;
        einsum("bpw,whd->bphd", &[input.view(), weights.view()])
    };
    let (queries, keys, values) = (project(1)?, project(2)?, project(3)?);

    // The builder fuses the scale, and writes into memory that is ours.
    let mut scores = Tensor::zeros(&[BATCH, HEADS, POSITIONS, POSITIONS])?;
    Contract::new(&queries, "bqhd".chars(), &keys, "bkhd".chars(), "bhqk".chars())?
        .alpha(1.0 / (DEPTH as f32).sqrt())
        .run(&CurrentPool, &mut scores)?;
    unsnag::for_each_chunk_mut(scores.as_mut_slice(), POSITIONS, |_, row| softmax(row));

    // With three operands, einsum finds the cheapest order.
    let mixing = made_up(&[HEADS, DEPTH, WIDTH], 4)?;
    let output = einsum("bhqk,bkhd,hdw->bqw", &[scores.view(), values.view(), mixing.view()])?;
    println!("shape {:?}, starting {:?}", output.shape(), &output.as_slice()[..3]);
    Ok(())
}
