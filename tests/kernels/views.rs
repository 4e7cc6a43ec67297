//! Views against plain index arithmetic.

use unsnag::{Error, Layout, Tensor, View, ViewMut};
use unsnag_testkit::cases;

/// Each element holds its own position.
fn counting() -> Vec<f64> {
    (0..200).map(f64::from).collect()
}

fn positions(offset: usize, axes: &[(usize, isize)]) -> Vec<isize> {
    axes.iter().fold(vec![offset as isize], |outer, &(len, stride)| {
        outer.iter().flat_map(|start| (0..len as isize).map(move |i| start + i * stride)).collect()
    })
}

#[test]
fn view_is_accepted_exactly_when_it_is_in_bounds() {
    cases(3000, |dice| {
        let (offset, rank) = (dice.up_to(219), dice.up_to(4));
        let axes = Vec::from_iter((0..rank).map(|_| (dice.up_to(4), dice.up_to(59) as isize - 30)));
        let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
        let (mut data, wanted) = (counting(), positions(offset, &axes));
        let view = View::strided(&data, offset, &shape, &strides);
        let got = view.ok().map(|view| Vec::from_iter(view.iter().map(|x| x as isize)));
        assert_eq!(got.as_ref(), wanted.iter().all(|at| (0..200).contains(at)).then_some(&wanted));

        if let Ok(mut view) = ViewMut::strided(&mut data, offset, &shape, &strides) {
            view.fill(-1.0);
            let filled = data.iter().filter(|&&x| x == -1.0).count();
            assert_eq!(filled, wanted.len(), "an output overlaps itself");
        }
    });
}

#[test]
fn reshape_keeps_the_order_or_refuses() {
    let shapes: [&[usize]; 6] = [&[24], &[6, 4], &[2, 12], &[4, 1, 3, 2], &[2, 2, 3, 2], &[3, 8]];
    let data = counting();
    cases(3000, |dice| {
        let view = View::new(&data[..24], &[2, 3, 4]).unwrap().permute(&dice.shuffled(3)).unwrap();
        let view = if dice.one_in(2) { view.flip(0).unwrap() } else { view };
        match view.reshape(dice.pick(&shapes)) {
            Ok(reshaped) => assert_eq!(reshaped.to_vec(), view.to_vec()),
            Err(_) => assert!(!view.layout().is_row_major()),
        }
    });
}

#[test]
fn parts_of_a_view_have_the_right_elements() -> Result<(), Error> {
    let data = counting();
    let view = View::new(&data[..12], &[3, 4])?;
    assert_eq!(view.slice(1, 1..3)?.to_vec()?, [1.0, 2.0, 5.0, 6.0, 9.0, 10.0]);
    assert_eq!(view.flip(0)?.index_axis(1, 3)?.to_vec()?, [11.0, 7.0, 3.0]);
    assert_eq!(
        view.index_axis(0, 1)?.slice(0, 0..2)?.broadcast(&[2, 2])?.to_vec()?,
        [4.0, 5.0, 4.0, 5.0]
    );
    assert_eq!(view.slice(0, 3..3)?.as_slice(), Some(&[][..]));
    assert_eq!((view.get(&[2, 3]), view.get(&[3, 0]), view.get(&[0])), (Some(11.0), None, None));
    assert_eq!((view.as_slice(), view.t().as_slice()), (Some(&data[..12]), None));
    assert!(
        view.slice(1, 2..5).is_err()
            && view.index_axis(2, 0).is_err()
            && view.permute(&[0, 0]).is_err()
    );
    Ok(())
}

#[test]
fn sizes_near_the_limits_are_errors() {
    let too_large = |layout| matches!(layout, Err(Error::TooLarge(_)));
    assert!(too_large(Layout::row_major(&[1; 65])));
    assert!(too_large(Layout::row_major(&[usize::MAX, 2, 0])));
    assert!(too_large(Layout::strided(&[3], &[isize::MAX])));
    assert!(too_large(Layout::strided(&[2, 2], &[isize::MAX, 1])));
    assert!(too_large(Layout::strided(&[2], &[isize::MIN])));
    assert!(View::strided(&[0f32; 4], usize::MAX, &[2], &[1]).is_err());
    assert!(matches!(Tensor::<f64>::zeros(&[1 << 55]), Err(Error::OutOfMemory { .. })));
    assert!(Tensor::from_vec(vec![0f32; 5], &[2, 3]).is_err());
}

#[test]
fn tensor_gives_back_exactly_its_elements() -> Result<(), Error> {
    for len in [0, 5, 1 << 20] {
        let tensor = Tensor::from_fn(&[len], |i| i as f32)?;
        assert!(tensor.clone().reshape(&[1, len])?.into_vec().into_iter().eq(tensor.view().iter()));
    }
    Ok(())
}
