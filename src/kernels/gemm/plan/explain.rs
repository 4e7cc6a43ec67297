//! A route in words, as `UNSNAG_VERBOSE` prints it.

use std::fmt::{self, Display, Formatter};

use super::{
    Access, AccessB, Blocked, Chunks, Direct, InRegions, Method, Reading, Route, Split, Staged,
    Tiles, route,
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
            Method::Regions(InRegions { tiles, depth, .. }) => {
                write!(f, "regions (channels are adjacent), {tiles}, passes of {depth} terms")
            }
            Method::Squares(squares) => then(
                format_args!("squares (A and B have different terms adjacent); the squares are"),
                squares.pieces(product).first().expect("the squares come first"),
            ),
            Method::Split(split @ Split { why, .. }) => then(
                format_args!("split in {} ({why}); the first parts are", split.parts()),
                &split.outlines(&split.get(product, 0)).next().expect("it has parts"),
            ),
            Method::Staged(staged @ Staged { why, .. }) => {
                let staging = staged.for_threads(product, machine, 1);
                then(
                    format_args!(
                        "staged ({why}); on one thread, the first of {} boxes is",
                        staging.boxes.len()
                    ),
                    &staging.get(machine, 0).product,
                )
            }
            Method::Direct(direct) => {
                write!(f, "direct (too little is reused for tiles), {direct}")
            }
            Method::Blocked(blocked) => write!(f, "blocked, {blocked}"),
        }
    }
}

impl Route<'_> {
    /// In elements, and as the method has it.
    fn write_shape(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Product { batch, m, n, k, is_transposed, unit, .. } = self.product;
        let ([m, n], is_transposed, unit) = match &self.method {
            Method::Small(small) => (small.rows_and_columns(self.product), small.is_transposed, 1),
            Method::Blocked(_) => ([m, n], *is_transposed, *unit as usize),
            _ => ([m, n], *is_transposed, 1),
        };
        if batch.len() != 1 {
            write!(f, "batch={} ", batch.len())?;
        }
        let turned = if is_transposed { " as the transpose" } else { "" };
        write!(f, "m={} n={} k={}{turned}: ", m.len(), n.len() / unit, k.len())
    }
}

impl Display for Tiles {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} tiles", self.size.rows, self.size.width)
    }
}

impl Display for Direct {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Chunks { ref lanes, ref rows, a, b, .. } = self.chunks;
        let [a, b] = [a, b].map(|reading| match reading {
            Reading::Shared => "shared by the lanes",
            Reading::InPlace => "in place",
            Reading::Transposed => "transposed in registers",
            Reading::Packed => "packed",
        });
        let [a, b] = if self.is_transposed { [b, a] } else { [a, b] };
        let c = match self.c {
            Access::InPlace if self.streams => "in place, past the caches",
            Access::InPlace => "in place",
            Access::Packed => "in a stage",
        };
        write!(f, "chunks of {}x{}; A {a}; B {b}; C {c}", rows.size(), lanes.size())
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
            AccessB::Coded => "coded",
        };
        if self.is_mirrored {
            write!(f, "half and mirrored (it is a Gram matrix), ")?;
        }
        write!(f, "{tiles}, passes of {depth} terms; ")?;
        write!(f, "A {a} ({why_a}); B {b} ({why_b}); C {c} ({why_c})")
    }
}
