//! Prints a hash of the result of a parallel job in each crate. Each job must reach the pool.

use std::error::Error;
use std::fmt::Debug;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Cursor;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use faer::Mat;
use faer::linalg::solvers::Solve;
use image::{ImageFormat, Rgb, Rgb32FImage};
use ndarray::parallel::prelude::*;
use ndarray::{Array1, Array2, Axis, Zip};
use tokenizers::models::bpe::{BPE, BpeTrainer};
use tokenizers::pre_tokenizers::whitespace::Whitespace;
use tokenizers::{Tokenizer, models::TrainerWrapper};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn noise(seed: usize) -> usize {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) as usize % 1000
}

/// Trains a vocabulary, and encodes a batch with it.
fn tokenizers() -> Outcome<impl Debug> {
    let line = |seed: usize| {
        Vec::from_iter((0..12).map(|word| format!("{:x}", noise(seed * 12 + word).pow(2))))
    };
    let lines = Vec::from_iter((0..2000).map(|seed| line(seed).join(" ")));
    let mut tokenizer = Tokenizer::new(BPE::default());
    tokenizer.with_pre_tokenizer(Some(Whitespace));
    let trainer = BpeTrainer::builder().vocab_size(400).show_progress(false).build();
    tokenizer.train(&mut TrainerWrapper::from(trainer), lines.iter())?;
    let encodings = tokenizer.encode_batch(lines, false)?;
    Ok(Vec::from_iter(encodings.iter().map(|it| it.get_ids().to_vec())))
}

/// OpenEXR's codec builds pools of its own, and spawns its blocks there.
fn image() -> Outcome<impl Debug> {
    let pixel = |x: u32, y: u32| Rgb([x as f32, y as f32, noise((x * y) as usize) as f32]);
    let (drawn, mut file) = (Rgb32FImage::from_par_fn(300, 300, pixel), Cursor::new(Vec::new()));
    drawn.write_to(&mut file, ImageFormat::OpenExr)?;
    let mut read = image::load_from_memory(file.get_ref())?.into_rgb32f();
    assert!(read == drawn);
    read.par_pixels_mut().for_each(|pixel| pixel.0.reverse());
    Ok(read.into_raw())
}

fn ndarray() -> Outcome<impl Debug> {
    let mut values =
        Array2::from_shape_fn((400, 300), |(row, column)| noise(row * 300 + column) as f64);
    values.par_mapv_inplace(f64::sqrt);
    let mut sums = Array1::zeros(400);
    Zip::from(&mut sums).and(values.rows()).par_for_each(|sum, row| *sum = row.sum());
    let norms: Vec<f64> = values.axis_iter(Axis(1)).into_par_iter().map(|it| it.dot(&it)).collect();
    Ok((sums.to_vec(), norms))
}

fn faer() -> Outcome<impl Debug> {
    let matrix = Mat::from_fn(300, 300, |row, column| noise(row * 300 + column) as f64);
    let product = &matrix * matrix.transpose();
    let solution = matrix.partial_piv_lu().solve(&product);
    assert!((&solution - matrix.transpose()).norm_max() < 1e-3);
    Ok(solution)
}

/// The global pool is held up at first, so a job that ends meanwhile has not used it.
fn run<T: Debug + Send>(name: &str, job: fn() -> Outcome<T>) -> Outcome<()> {
    let gate = Arc::new(Barrier::new(rayon::current_num_threads() + 1));
    let theirs = Arc::clone(&gate);
    rayon::spawn_broadcast(move |_| _ = (theirs.wait(), theirs.wait()));
    gate.wait();
    let has_ended = AtomicBool::new(false);
    let result = std::thread::scope(|scope| {
        let job = scope.spawn(|| (job(), has_ended.store(true, SeqCst)).0);
        std::thread::sleep(Duration::from_secs(1));
        let is_serial = has_ended.load(SeqCst);
        gate.wait();
        assert!(!is_serial, "{name} did not use the pool");
        job.join().expect("the job panicked")
    })?;
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(format!("{result:?}"));
    println!("{name} {hash:016x}");
    Ok(())
}

fn main() -> Outcome<()> {
    run("tokenizers", tokenizers)?;
    run("image", image)?;
    run("ndarray", ndarray)?;
    run("faer", faer)
}
