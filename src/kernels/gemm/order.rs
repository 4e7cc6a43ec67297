//! The order of summation, which every route follows. `docs/bits.md` has it as scalar code.

/// So many terms make a block, which is one chain of fused multiply-adds from zero.
pub const BLOCK: usize = 256;
/// So many sums of blocks are added in order to make a group, and so many groups to make the next level.
pub const FAN: usize = 64;
/// The most terms that a micro-kernel is given for one element. The split route adds up groups.
pub const GROUP: usize = BLOCK * FAN;
