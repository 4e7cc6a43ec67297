//! The shapes to race on.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, bail};

const STANDARD: &str = "64x64x64 128x128x128 256x256x256 1024x1024x1024 2048x2048x2048 256x500x500 \
    256x500x500:NT 500x500x256:TN 256x500x784 256x10x500 1x4096x4096 16x4096x4096 64x64x65536 \
    1024x1024x1024:f64";
const MAX_FLOPS: f64 = 100e9;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    F32,
    F64,
    C32,
    C64,
}

/// A row-major `m × n` product over `k` terms.
#[derive(Clone, Copy)]
pub struct Shape {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// Whether A and B are stored transposed.
    pub transposed: [bool; 2],
    pub element: Type,
}

impl Shape {
    pub fn flops(&self) -> f64 {
        let per_term = if matches!(self.element, Type::C32 | Type::C64) { 8 } else { 2 };
        (per_term * self.m * self.n * self.k) as f64
    }

    /// The row and column strides of A and of B.
    pub fn strides(&self) -> [[usize; 2]; 2] {
        let of = |rows, columns, transposed| if transposed { [1, rows] } else { [columns, 1] };
        [of(self.m, self.k, self.transposed[0]), of(self.k, self.n, self.transposed[1])]
    }
}

pub fn standard() -> Vec<Shape> {
    STANDARD.split_whitespace().map(|shape| shape.parse().unwrap()).collect()
}

/// Every seventh row, from the first, unless it is too large.
pub fn deepbench(path: &Path) -> anyhow::Result<Vec<Shape>> {
    let table = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    let mut shapes = Vec::new();
    for line in table.lines().skip(1).step_by(7) {
        let numbers: Vec<usize> =
            line.split('\t').skip(1).map(str::parse).collect::<Result<_, _>>()?;
        let [m, n, k, a, b] = numbers[..] else { bail!("not a row of DeepBench: {line}") };
        // The table is column-major, and the same memory in row-major is the transposed product.
        shapes.push(Shape { m: n, n: m, k, transposed: [b == 1, a == 1], element: Type::F32 });
    }
    shapes.retain(|shape| shape.flops() <= MAX_FLOPS);
    Ok(shapes)
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut parts = text.split(':');
        let sizes: Vec<usize> =
            parts.next().unwrap_or("").split('x').map(str::parse).collect::<Result<_, _>>()?;
        let [m, n, k] = sizes[..] else { bail!("a shape needs three sizes") };
        let mut shape = Self { m, n, k, transposed: [false; 2], element: Type::F32 };
        for part in parts {
            match part {
                "NT" | "TN" | "TT" => {
                    shape.transposed = [part.starts_with('T'), part.ends_with('T')]
                }
                "f64" => shape.element = Type::F64,
                "c32" => shape.element = Type::C32,
                "c64" => shape.element = Type::C64,
                _ => bail!("{part} is not NT, TN, TT, f64, c32 or c64"),
            }
        }
        Ok(shape)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = ["", " NT", " TN", " TT"]
            [2 * usize::from(self.transposed[0]) + usize::from(self.transposed[1])];
        let element = ["", " f64", " c32", " c64"][self.element as usize];
        write!(f, "{}×{}×{}{layout}{element}", self.m, self.n, self.k)
    }
}
