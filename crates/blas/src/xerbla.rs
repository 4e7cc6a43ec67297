//! Reports a bad argument to the program's own handler, or else on stderr.
//!
//! The handlers are looked up and not defined here, so that preloading this library does not
//! replace those of the BLAS that serves the program's other routines. A C++ handler may throw,
//! which is why the symbols let an exception through.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;

#[cfg_attr(not(unix), expect(unused_variables))]
fn find(symbol: &CStr) -> Option<*mut c_void> {
    #[cfg(unix)]
    // SAFETY: a `CStr` ends in a NUL, and `RTLD_DEFAULT` is a handle that the C library defines.
    return Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) })
        .filter(|found| !found.is_null());
    #[cfg(not(unix))]
    None
}

fn print(name: &CStr, position: c_int) {
    let name = name.to_string_lossy();
    crate::warn(format_args!("argument {position} of {} is not valid", name.trim_end()));
}

pub fn fortran(name: &CStr, position: c_int) {
    type Xerbla = unsafe extern "C-unwind" fn(*const c_char, *const c_int, usize);
    let Some(handler) = find(c"xerbla_") else { return print(name, position) };
    // SAFETY: this is the signature that BLAS gives the symbol, with the string's length last.
    unsafe {
        transmute::<*mut c_void, Xerbla>(handler)(name.as_ptr(), &position, name.count_bytes())
    }
}

/// `position` is that in the column-major call, which for a row-major one has these pairs swapped.
pub fn cblas(name: &CStr, position: c_int, row_major_swaps: Option<&[[c_int; 2]]>) {
    type Xerbla = unsafe extern "C-unwind" fn(c_int, *const c_char, *const c_char, ...);
    let swap = row_major_swaps.into_iter().flatten().find(|pair| pair.contains(&position));
    let as_written = swap.map_or(position, |[one, other]| one + other - position);
    let Some(handler) = find(c"cblas_xerbla") else { return print(name, as_written) };
    // The reference's handler, and its tester's, swap the positions back when this flag is set.
    let flag = find(c"RowMajorStrg").map(<*mut c_void>::cast::<c_int>);
    // SAFETY: these are the type and the signature that CBLAS gives the symbols.
    unsafe {
        flag.inspect(|flag| flag.write(row_major_swaps.is_some().into()));
        let position = if flag.is_some() { position } else { as_written };
        transmute::<*mut c_void, Xerbla>(handler)(position, name.as_ptr(), c"".as_ptr());
        flag.inspect(|flag| flag.write(0));
    }
}
