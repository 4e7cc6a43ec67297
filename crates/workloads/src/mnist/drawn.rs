//! Digits drawn from strokes, with jitter and noise, so that a run needs no download.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::data::{CLASSES, Digits, PIXELS, SIDE};

const COUNT: usize = 10_000;

/// Each digit as one line through points of a grid that is 5 wide and 9 high, from the top left.
const STROKES: [&[[u8; 2]]; CLASSES] = [
    &[[2, 0], [0, 2], [0, 6], [2, 8], [4, 6], [4, 2], [2, 0]],
    &[[1, 1], [2, 0], [2, 8]],
    &[[0, 2], [1, 0], [3, 0], [4, 2], [0, 8], [4, 8]],
    &[[0, 0], [4, 1], [2, 4], [4, 5], [3, 8], [0, 8]],
    &[[3, 8], [3, 0], [0, 5], [4, 5]],
    &[[4, 0], [1, 0], [0, 4], [3, 4], [4, 6], [3, 8], [0, 8]],
    &[[3, 0], [0, 4], [0, 7], [2, 8], [4, 7], [3, 4], [0, 5]],
    &[[0, 0], [4, 0], [1, 8]],
    &[[2, 0], [0, 2], [4, 6], [2, 8], [0, 6], [4, 2], [2, 0]],
    &[[4, 3], [1, 4], [0, 2], [2, 0], [4, 1], [3, 8]],
];

/// Always the same digits, as a data set would be.
pub fn draw_digits() -> Digits {
    let mut random = SmallRng::seed_from_u64(0);
    let labels: Vec<u8> = (0..COUNT).map(|index| (index % CLASSES) as u8).collect();
    let image = |&label: &u8| draw(STROKES[usize::from(label)], &mut random);
    Digits { pixels: labels.iter().flat_map(image).collect(), labels }
}

fn draw(stroke: &[[u8; 2]], random: &mut SmallRng) -> [u8; PIXELS] {
    let mut around = |middle: f32, spread: f32| middle + random.random_range(-spread..spread);
    let centre = [around(13.5, 1.5), around(13.5, 1.5)];
    let scale = [around(2.7, 0.5), around(2.2, 0.25)];
    let (slant, radius) = (around(0.0, 0.25), around(1.3, 0.4));
    let mut place = |point: &[u8; 2]| {
        let x = around(f32::from(point[0]) - 2.0, 0.4) * scale[0];
        let y = around(f32::from(point[1]) - 4.0, 0.4) * scale[1];
        [centre[0] + x - slant * y, centre[1] + y]
    };
    let points: Vec<[f32; 2]> = stroke.iter().map(&mut place).collect();
    std::array::from_fn(|pixel| {
        let at = [(pixel % SIDE) as f32, (pixel / SIDE) as f32];
        let distances = points.windows(2).map(|ends| distance_squared(at, ends[0], ends[1]));
        let nearest = distances.fold(f32::MAX, f32::min);
        let ink = (radius + 0.5 - nearest.sqrt()).clamp(0.0, 1.0);
        (255.0 * around(ink, 0.1)) as u8
    })
}

/// From a point to a line segment.
fn distance_squared(point: [f32; 2], from: [f32; 2], to: [f32; 2]) -> f32 {
    let [[x, y], [dx, dy]] = [point, to].map(|[x, y]| [x - from[0], y - from[1]]);
    let along = ((x * dx + y * dy) / (dx * dx + dy * dy)).clamp(0.0, 1.0);
    let [x, y] = [x - along * dx, y - along * dy];
    x * x + y * y
}
