//! tcontract, on column-major operands.

use std::cell::LazyCell;
use std::ffi::{CStr, c_char};
use std::slice::{from_raw_parts, from_raw_parts_mut};

use tcontract::api::{CSpec, DType, Labels, LayoutSpec, OperandSpec, Problem};
use tcontract::{Plan, PlanConfig};
use tcontract_exec::Exec;
use unsnag::Pool;

thread_local! {
    static TEAM: LazyCell<tcontract_exec::Pool<'static>> = LazyCell::new(|| {
        let team = threadteam::Pool::builder().threads(Pool::global().threads()).build();
        tcontract_exec::Pool::owned(team.unwrap())
    });
}

/// The problem for column-major operands, and their lengths.
fn problem(dtype: DType, labels: &CStr, mut extents: *const usize) -> (Problem, [usize; 3]) {
    let terms =
        labels.to_str().unwrap().split(',').map(|term| term.bytes().map(i64::from).collect());
    let terms: [Vec<i64>; 3] = terms.collect::<Vec<_>>().try_into().unwrap();
    let [(a, a_len), (b, b_len), (c, c_len)] = terms.each_ref().map(|term| {
        // SAFETY: `contraction.py` passes an extent for each label.
        let shape = unsafe { from_raw_parts(extents, term.len()) };
        extents = extents.wrapping_add(term.len());
        let len = |axes: usize| shape[..axes].iter().product::<usize>();
        let strides: Vec<_> = (0..shape.len()).map(|axis| len(axis) as isize).collect();
        (OperandSpec::new(LayoutSpec::new(shape, &strides, 0).unwrap()), len(shape.len()))
    });
    let labels = Labels::new(&terms[0], &terms[1], &terms[2]);
    (Problem::from_labels(dtype, a, b, CSpec::Absent, c, &labels).unwrap(), [a_len, b_len, c_len])
}

macro_rules! tcontract {
    ($name:ident, $real:ty, $dtype:ident) => {
        /// # Safety
        /// The labels are three terms with commas between, and the operands are as they say.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            labels: *const c_char,
            extents: *const usize,
            a: *const $real,
            b: *const $real,
            c: *mut $real,
        ) {
            // SAFETY: the caller's promise.
            let (problem, lens) =
                problem(DType::$dtype, unsafe { CStr::from_ptr(labels) }, extents);
            // SAFETY: the caller's promise.
            let (a, b, c) = unsafe {
                (
                    from_raw_parts(a, lens[0]),
                    from_raw_parts(b, lens[1]),
                    from_raw_parts_mut(c, lens[2]),
                )
            };
            let plan = Plan::<$real>::new(&problem, &PlanConfig::default()).unwrap();
            TEAM.with(|team| {
                let mut exec = Exec::new(team, team.size()).unwrap();
                plan.execute_slices(&mut exec, 1.0, (a, 0), (b, 0), (c, 0)).unwrap();
            });
        }
    };
}
tcontract!(tcontract_float32, f32, F32);
tcontract!(tcontract_float64, f64, F64);
