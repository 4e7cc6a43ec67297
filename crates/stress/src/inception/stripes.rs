//! The images that are made up.

use rand::Rng;
use rand::rngs::SmallRng;

use super::COLOURS;

pub const CLASSES: usize = 4;

/// Coloured stripes that run in one of four directions, which is the class.
pub fn draw(image: &mut [f32], width: usize, random: &mut SmallRng) -> usize {
    let (class, period) = (random.random_range(0..CLASSES), random.random_range(8..24));
    let colour: [f32; COLOURS] = std::array::from_fn(|_| random.random_range(0.5..1.5));
    let (down, across) = [(0, 1), (1, 0), (1, 1), (period - 1, 1)][class];
    let wave = |at: usize| libm::sinf(std::f32::consts::TAU * at as f32 / period as f32);
    let line: Vec<f32> =
        (0..width + period).flat_map(|at| colour.map(|it| it * wave(at))).collect();
    for (y, row) in image.chunks_mut(width * COLOURS).enumerate() {
        match across {
            0 => row.as_chunks_mut().0.fill(colour.map(|it| it * wave(y))),
            _ => row.copy_from_slice(&line[y * down % period * COLOURS..][..row.len()]),
        }
    }
    class
}
