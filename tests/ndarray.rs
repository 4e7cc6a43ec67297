//! Conversions to and from `ndarray` keep the elements where they are.

use ndarray_0_17::{Array, Array2, ArrayD, ArrayViewD, ArrayViewMutD, s};
use unsnag::{Error, Matmul, Serial, Tensor, View, ViewMut};

fn counting() -> Array2<f32> {
    Array::from_shape_fn((4, 6), |(row, column)| (6 * row + column) as f32)
}

#[test]
fn views_convert_both_ways_with_any_strides() {
    let array = counting();
    let row = array.row(1);
    for part in [
        array.view(),
        array.t(),
        array.slice(s![..;-1, 1..;2]),
        array.slice(s![2..2;-1, ..]),
        row.broadcast((3, 6)).unwrap(),
    ] {
        let view = View::try_from(part).unwrap();
        assert!(view.iter().eq(part.iter().copied()));
        let back = ArrayViewD::from(view);
        assert_eq!(back, part.into_dyn());
        assert!(part.is_empty() || back.as_ptr() == part.as_ptr());
    }
}

#[test]
fn kernels_write_into_arrays() {
    let (a, mut out) = (counting(), Array2::zeros((8, 4)));
    let product = Matmul::new(View::try_from(&a).unwrap(), View::try_from(a.t()).unwrap());
    product.run(&Serial, ViewMut::try_from(out.slice_mut(s![..;-2, ..])).unwrap()).unwrap();
    assert_eq!(out.slice(s![..;-2, ..]), a.dot(&a.t()));

    ArrayViewMutD::from(ViewMut::try_from(out.slice_mut(s![..;-2, ..])).unwrap()).fill(0.0);
    assert_eq!(out, Array2::<f32>::zeros((8, 4)));
}

#[test]
fn owned_arrays_keep_their_memory() {
    let array = counting().slice_move(s![1..3, ..]);
    let (first, wanted) = (array.as_ptr(), array.clone().into_dyn());
    let tensor = Tensor::try_from(array).unwrap();
    assert_eq!(tensor.as_slice().as_ptr(), first);
    let back = ArrayD::from(tensor);
    assert_eq!((back.as_ptr(), back), (first, wanted));

    assert!(matches!(Tensor::try_from(counting().reversed_axes()), Err(Error::Strides(_))));
    assert_eq!(ArrayD::from(Tensor::<f64>::zeros(&[0, 3]).unwrap()).shape(), [0, 3]);
}
