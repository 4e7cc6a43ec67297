//! `UNSNAG_VERBOSE` is read once, so this binary runs itself again with it.

use std::process::Command;

use unsnag::{Padding, Tensor};

#[test]
#[ignore = "the other test here runs it"]
fn one_call_of_each_kind() {
    let ones = |shape: &[usize]| Tensor::from_fn(shape, |_| 1.0f32).unwrap();
    unsnag::matmul(&ones(&[300, 400]), &ones(&[400, 500])).unwrap();
    unsnag::contract(&ones(&[3, 4, 5]), &ones(&[5, 6]), &[(2, 0)]).unwrap();
    unsnag::einsum("ij->i", &[ones(&[7, 9]).view()]).unwrap();
    unsnag::conv(&ones(&[1, 3, 8, 8]), &ones(&[4, 3, 3, 3]), Padding::SameUpper).unwrap();
}

#[test]
fn each_call_prints_one_line_if_asked() {
    let printed = |setting: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "one_call_of_each_kind"]).env("UNSNAG_VERBOSE", setting);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert_eq!([printed(""), printed("0")], ["", ""]);
    let text = printed("1");
    let expected = [
        ["matmul f32", "m=300 n=500 k=400: not small (too many rows or columns); blocked"],
        ["contract f32", "k=5"],
        ["sum f32", "k=9"],
        ["conv in 1 patches (the output's channels are not adjacent)", "k=27"],
    ];
    assert_eq!(text.lines().count(), expected.len(), "{text}");
    for (line, [call, route]) in text.lines().zip(expected) {
        assert!(line.starts_with(&format!("unsnag: {call}")) && line.contains(route), "{line}");
    }
}
