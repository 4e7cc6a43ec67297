//! ndarray's ten products that go to a BLAS, against the same in integers, which do not.

extern crate unsnag_blas;

use ndarray::linalg::{general_mat_mul, general_mat_vec_mul};
use ndarray::{Array2, LinalgScalar, s};

fn products<T: LinalgScalar + From<i8> + Into<f64>>() -> Vec<f64> {
    let [two, three] = [2, 3].map(T::from);
    let a = Array2::from_shape_fn((70, 90), |(i, j)| T::from(((i * 3 + j * j) % 7) as i8 - 3));
    let (mut square, mut column) = (a.dot(&a.t()), a.dot(&a.row(5)));
    general_mat_mul(two, &a.slice(s![..40, ..70]).t(), &a.slice(s![30.., 20..]), three, &mut square);
    general_mat_vec_mul(two, &square.t(), &a.column(1), three, &mut column);
    let dot = a.column(2).dot(&a.column(3));
    square.into_iter().chain(column).chain([dot]).map(T::into).collect()
}

fn main() {
    assert_eq!(products::<f32>(), products::<i32>());
    assert_eq!(products::<f64>(), products::<i32>());
}
