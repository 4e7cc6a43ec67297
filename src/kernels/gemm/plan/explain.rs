//! A route in words, as `UNSNAG_VERBOSE` prints it.

use std::fmt::{self, Display, Formatter};

use super::{
    Access, AccessB, Blocked, Direct, InRegions, Kernel, Method, Route, Split, Staged, Tiles, route,
};
use crate::kernels::gemm::product::{Level, Product};

impl Display for Route<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { product, machine, method, why_not_small } = self;
        if product.level == Level::Call {
            let kind = if product.is_complex() { "complex " } else { "" };
            write!(f, "{kind}f{} {} ", 8 * product.real_bytes, machine.isa)?;
        }
        self.write_shape(f)?;
        if let Some(why) = why_not_small {
            write!(f, "not small ({why}); ")?;
        }
        let mut then = |words: fmt::Arguments<'_>, inner: &Product| {
            write!(f, "{words} {}", route(&mut inner.clone(), *machine))
        };
        match method {
            Method::Empty => write!(f, "empty"),
            Method::Small(_) => write!(f, "small (the factors fit the nearest caches)"),
            Method::Regions(InRegions::Depthwise { .. }) => {
                write!(f, "regions, depthwise (each group is one column)")
            }
            Method::Regions(InRegions::Tiled(blocks)) => {
                let (tiles, depth) = (&blocks.tiles, blocks.depth);
                write!(f, "regions (channels are adjacent), {tiles}, passes of {depth} terms")
            }
            Method::Squares(squares) => then(
                format_args!("squares (A and B have different terms adjacent); the squares are"),
                squares.pieces(product).last().expect("the squares come last"),
            ),
            Method::Split(split @ Split { parts }) => then(
                format_args!("split in {parts} (very many terms, and few outputs); a part is"),
                &split.steps(product)[0],
            ),
            Method::Staged(staged @ Staged { boxes, why, .. }) => then(
                format_args!("staged in {} boxes ({why}); the first is", boxes.len()),
                &staged.get(product, machine, 0).product,
            ),
            Method::Direct(Direct { follows_terms, .. }) => {
                let along = if *follows_terms { "the terms" } else { "an axis of C" };
                write!(f, "direct (too little is reused for tiles), with vectors along {along}")
            }
            Method::Blocked(blocked) => write!(f, "blocked, {blocked}"),
        }
    }
}

impl Route<'_> {
    /// In elements, and as the method has it.
    fn write_shape(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Product { batch, m, n, k, is_transposed, unit, parts, .. } = self.product;
        let ([m, n], is_transposed, unit) = match &self.method {
            Method::Small(small) => (small.rows_and_columns(self.product), small.is_transposed, 1),
            Method::Blocked(_) => ([m, n], *is_transposed, *unit as usize),
            _ => ([m, n], *is_transposed, 1),
        };
        if batch.len() != 1 {
            write!(f, "batch={} ", batch.len())?;
        }
        let turned = if is_transposed { " as the transpose" } else { "" };
        write!(
            f,
            "m={} n={} k={}{turned}: ",
            m.len(),
            n.len() / unit,
            k.len().div_ceil(*parts) / unit
        )
    }
}

impl Display for Tiles {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.kernel {
            Kernel::Tile => write!(f, "{}x{} tiles", self.size.rows, self.size.width),
            Kernel::Dots => {
                write!(f, "dots kernel (few columns, and a sum that repays adding up lanes)")
            }
            Kernel::Axpy => write!(f, "axpy kernel (so few rows that memory sets the pace)"),
        }
    }
}

impl Display for Blocked {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { tiles, depth, why: [why_a, why_b, why_c], .. } = self;
        let a = if self.a == Access::InPlace { "in place" } else { "packed" };
        let c = if self.c == Access::InPlace { "in place" } else { "in a stage" };
        let b = match self.b {
            AccessB::Packed => "packed",
            AccessB::Prepacked => "prepacked",
            AccessB::InPlace | AccessB::Compact(_) => "in place",
            AccessB::Streamed => "streamed",
        };
        write!(f, "{tiles}, passes of {depth} terms; ")?;
        write!(f, "A {a} ({why_a}); B {b} ({why_b}); C {c} ({why_c})")
    }
}
