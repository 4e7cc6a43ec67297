//! Products whose factors fit the nearest caches. Blocking one would take longer than computing
//! it, so tiles run straight over the operands.

use super::machine::Machine;
use super::orient::is_column_major;
use super::{Why, require};
use crate::kernels::axes::{A, Axes, B, C};
use crate::kernels::gemm::order::BLOCK;
use crate::kernels::gemm::product::Product;
use crate::kernels::tuning::VERY_FAR_BYTES;
use crate::kernels::tuning::small::*;

pub struct Small {
    /// Whether it computes the transpose. Making that product would show in its time.
    pub is_transposed: bool,
    /// Between rows of A and of C.
    pub row_steps: [isize; 2],
    /// Between terms in A and in B.
    pub term_steps: [isize; 2],
}

impl Small {
    #[inline(always)]
    pub fn new(product: &Product, machine: &Machine) -> Result<Self, Why> {
        let (is_transposed, k) = (is_column_major(product), &product.k);
        let ([m, n], [a, b]) =
            (sides(product, is_transposed), if is_transposed { [B, A] } else { [A, B] });
        let longest = m.len().max(n.len()).saturating_mul(k.len().max(MIN_COUNTED_TERMS));
        // Beyond a block, a β needs a stage and terms that are not adjacent need a longer table.
        let is_plain = || !product.reads_c && k.step(a) == Some(1) && k.iter().count() == 1;
        require(k.len() <= BLOCK || k.len() <= MAX_TERMS && is_plain(), "too many terms")?;
        require(
            longest.saturating_mul(product.real_bytes) <= MAX_FACTOR_BYTES,
            "too many rows or columns",
        )?;
        require(!product.is_complex(), "it is complex")?;
        require(product.packed_b.is_none(), "B is prepacked")?;
        require(product.is_plain(), "a factor is narrow")?;
        let tiny = if product.finishes { TINY_ITEM_IF_FINISHED } else { TINY_ITEM };
        let is_tiny = product.batch.len() >= machine.lanes && m.len() * n.len() * k.len() <= tiny
            || product.batch.len() >= MANY_ITEMS && m.len() * k.len() <= FEW_FACTORS;
        require(!is_tiny, "it is a batch of tiny items")?;
        require([n.step(b), n.step(C)] == [Some(1); 2], "columns are not adjacent in B and C")?;
        let rows = product.batch.len() * m.len();
        let is_thin =
            2 * n.len() <= machine.lanes && (n.len() == 1 || k.len() >= THIN_TERMS * n.len());
        let has_many = rows >= machine.lanes && rows.saturating_mul(k.len()) >= MANY_THIN;
        require(!is_thin || !has_many, "too few columns to fill a vector")?;
        let is_far = rows.saturating_mul(n.len() * k.len() * product.real_bytes) > VERY_FAR_BYTES;
        let would_wait = m.len() == 1 && is_far && !machine.is_wide();
        require(!would_wait, "narrow tiles would wait for a far B that they use once")?;
        let step = |axes: &Axes, operand| axes.step(operand).ok_or("rows or terms are uneven");
        let (row_steps, term_steps) = ([step(m, a)?, step(m, C)?], [step(k, a)?, step(k, b)?]);
        Ok(Self { is_transposed, row_steps, term_steps })
    }

    #[inline]
    pub fn rows_and_columns<'a>(&self, product: &'a Product) -> [&'a Axes; 2] {
        sides(product, self.is_transposed)
    }
}

#[inline]
fn sides(Product { m, n, .. }: &Product, is_transposed: bool) -> [&Axes; 2] {
    if is_transposed { [n, m] } else { [m, n] }
}
