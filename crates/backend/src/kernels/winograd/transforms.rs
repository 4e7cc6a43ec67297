//! From a filter or an input to the 36 points, and from those to the outputs.

use super::{SIDE, TILE, Vector};
use crate::kernels::math::LANES;

/// Applies a function to each column of a square of vectors, and then to each row of the result.
#[inline(always)]
pub fn transform<'a, const FROM: usize, const TO: usize>(
    read: impl Fn(usize, usize) -> &'a Vector,
    function: impl Fn([f32; FROM]) -> [f32; TO] + Copy,
    mut write: impl FnMut(usize, usize, Vector),
) {
    let mut halfway = [[[0.0; LANES]; TO]; FROM];
    for (column, halfway) in halfway.iter_mut().enumerate() {
        *halfway = in_each_lane(
            #[inline(always)]
            |row| read(row, column),
            function,
        );
    }
    #[expect(clippy::needless_range_loop, reason = "it is the inner index")]
    for row in 0..TO {
        let results = in_each_lane(
            #[inline(always)]
            |column| &halfway[column][row],
            function,
        );
        for (column, result) in results.into_iter().enumerate() {
            write(row, column, result);
        }
    }
}

#[inline(always)]
fn in_each_lane<'a, const FROM: usize, const TO: usize>(
    read: impl Fn(usize) -> &'a Vector,
    function: impl Fn([f32; FROM]) -> [f32; TO],
) -> [Vector; TO] {
    let (mut vectors, mut results) = ([[0.0; LANES]; FROM], [[0.0; LANES]; TO]);
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = *read(index);
    }
    for lane in 0..LANES {
        let mut arguments = [0.0; FROM];
        for (argument, vector) in arguments.iter_mut().zip(&vectors) {
            *argument = vector[lane];
        }
        for (result, value) in results.iter_mut().zip(function(arguments)) {
            result[lane] = value;
        }
    }
    results
}

#[inline(always)]
pub fn filter_points([a, b, c]: [f32; 3]) -> [f32; SIDE] {
    let (near, far) = (a + c, a + 4.0 * c);
    [
        a / 4.0,
        (near + b) / -6.0,
        (near - b) / -6.0,
        (far + 2.0 * b) / 24.0,
        (far - 2.0 * b) / 24.0,
        c,
    ]
}

#[inline(always)]
pub fn input_points([a, b, c, d, e, f]: [f32; SIDE]) -> [f32; SIDE] {
    let (near, far) = ([e - 4.0 * c, d - 4.0 * b], [e - c, 2.0 * (d - b)]);
    let ends = [4.0 * (a - c) + far[0], (f - d) - 2.0 * far[1]];
    [ends[0], near[0] + near[1], near[0] - near[1], far[0] + far[1], far[0] - far[1], ends[1]]
}

#[inline(always)]
pub fn outputs([a, b, c, d, e, f]: [f32; SIDE]) -> [f32; TILE] {
    let (even, odd) = ([b + c, d + e], [b - c, d - e]);
    [
        a + even[0] + even[1],
        odd[0] + 2.0 * odd[1],
        even[0] + 4.0 * even[1],
        odd[0] + 8.0 * odd[1] + f,
    ]
}
