//! AMX in software. It panics where the CPU would fault.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::{Amx, ROW_BYTES, ROWS, Shapes, Terms};

pub struct Model {
    shapes: Shapes,
    registers: [[[u32; ROW_BYTES / 4]; ROWS]; 8],
}

/// The pairs of words that one sum adds.
type Pairs<'a> = &'a [[u32; 2]];

/// Each factor is signed or not.
fn add_bytes(sum: u32, pairs: Pairs<'_>, is_signed: [bool; 2]) -> u32 {
    let products = pairs.iter().flat_map(|words| {
        let term = move |side: usize, at: usize| match words[side].to_le_bytes()[at] {
            byte if is_signed[side] => i32::from(byte as i8),
            byte => i32::from(byte),
        };
        (0..4).map(move |at| term(0, at) * term(1, at))
    });
    products.fold(sum, u32::wrapping_add_signed)
}

/// The even terms and the odd ones make a chain each. Denormals count as zeros, going in and coming out.
fn add_bf16(sum: u32, pairs: Pairs<'_>) -> u32 {
    let flush = |value: f32| if value.is_subnormal() { 0f32.copysign(value) } else { value };
    let chain = |shift: u32| {
        let term = |word: u32| flush(f32::from_bits(word >> shift << 16));
        pairs.iter().fold(0.0, |sum, &[a, b]| flush(term(a).mul_add(term(b), sum)))
    };
    flush(flush(f32::from_bits(sum)) + flush(chain(0) + chain(16))).to_bits()
}

impl Model {
    /// The rows of a register, and the words in each.
    fn shape(&self, register: usize) -> [usize; 2] {
        let (rows, bytes) = (self.shapes.rows[register], self.shapes.row_bytes[register]);
        assert!(rows > 0 && bytes > 0, "register {register} has no shape");
        [rows.into(), usize::from(bytes) / 4]
    }

    fn multiply(&mut self, [c, a, b]: [usize; 3], add: impl Fn(u32, Pairs<'_>) -> u32) {
        let ([rows, columns], [depth, _]) = (self.shape(c), self.shape(b));
        assert_eq!([self.shape(a), self.shape(b)], [[rows, depth], [depth, columns]]);
        assert!(a != b && b != c && c != a);
        for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |it| (row, it))) {
            let pair = |at: usize| [self.registers[a][row][at], self.registers[b][at][column]];
            let pairs: [_; ROWS] = std::array::from_fn(pair);
            let sum = &mut self.registers[c][row][column];
            *sum = add(*sum, &pairs[..depth]);
        }
    }
}

impl Amx for Model {
    unsafe fn new(shapes: &Shapes) -> Self {
        assert_eq!(u128::from_le_bytes(shapes.head), 1);
        for (&rows, &bytes) in shapes.rows.iter().zip(&shapes.row_bytes) {
            assert!(usize::from(rows) <= ROWS && usize::from(bytes) <= ROW_BYTES);
            assert_eq!(rows == 0, bytes == 0);
        }
        Self { shapes: *shapes, registers: Default::default() }
    }

    unsafe fn load<const TO: usize>(&mut self, from: *const u8, step: usize) {
        let [rows, words] = self.shape(TO);
        for (index, row) in self.registers[TO][..rows].iter_mut().enumerate() {
            // SAFETY: the caller promises that each row is readable.
            let bytes = unsafe { std::slice::from_raw_parts(from.add(index * step), 4 * words) };
            cast_slice_mut(&mut row[..words]).copy_from_slice(bytes);
        }
    }

    unsafe fn store<const FROM: usize>(&mut self, to: *mut u8, step: usize) {
        let [rows, words] = self.shape(FROM);
        for (index, row) in self.registers[FROM][..rows].iter().enumerate() {
            let bytes: &[u8] = cast_slice(&row[..words]);
            // SAFETY: the caller promises that each row is writable.
            unsafe { to.add(index * step).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
    }

    unsafe fn add<const C: usize, const A: usize, const B: usize>(&mut self, terms: Terms) {
        self.multiply([C, A, B], |sum, pairs| match terms {
            Terms::Bytes => add_bytes(sum, pairs, [true, false]),
            Terms::Bf16 => add_bf16(sum, pairs),
        });
    }
}

#[test]
fn model_gives_what_a_real_cpu_gave() {
    let cases = include_str!("amx_cases.jsonl").lines();
    assert_eq!(cases.clone().count(), 27);
    for (index, line) in cases.enumerate() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let [config, a, b, mut c, result] = ["config", "a", "b", "c", "result"]
            .map(|it| hex::decode(case[it].as_str().unwrap()).unwrap());
        let [a_step, c_step] =
            ["a_row_bytes", "c_row_bytes"].map(|it| case[it].as_u64().unwrap() as usize);
        let instruction = case["instruction"].as_str().unwrap();
        // SAFETY: each operand has the rows that the case's shapes say, with no gaps.
        unsafe {
            let mut amx = Model::new(&cast::<[u8; 64], _>(config.try_into().unwrap()));
            amx.load::<0>(c.as_ptr(), c_step);
            amx.load::<1>(a.as_ptr(), a_step);
            amx.load::<2>(b.as_ptr(), c_step);
            match instruction {
                "tdpbf16ps" => amx.add::<0, 1, 2>(Terms::Bf16),
                "tdpbsud" => amx.add::<0, 1, 2>(Terms::Bytes),
                _ => {
                    let is_signed = [4, 5].map(|letter| instruction.as_bytes()[letter] == b's');
                    amx.multiply([0, 1, 2], |sum, pairs| add_bytes(sum, pairs, is_signed));
                }
            }
            amx.store::<0>(c.as_mut_ptr(), c_step);
        }
        for (&got, &wanted) in c.as_chunks().0.iter().zip(result.as_chunks().0) {
            let are_nan = [got, wanted].iter().all(|&it| f32::from_le_bytes(it).is_nan());
            assert!(
                got == wanted || are_nan && instruction == "tdpbf16ps",
                "case {index}: {got:?}, not {wanted:?}"
            );
        }
    }
}
