//! Prints the route that a row-major f32 matmul takes on this machine, given its m, n and k.

use unsnag::Tensor;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: no other thread has started, so none can be reading the environment.
    unsafe { std::env::set_var("UNSNAG_VERBOSE", "1") };
    let extents: Result<Vec<usize>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let Ok(&[m, n, k]) = extents.as_deref() else { return Err("usage: route M N K".into()) };
    unsnag::matmul(&Tensor::<f32>::zeros(&[m, k])?, &Tensor::zeros(&[k, n])?)?;
    Ok(())
}
