//! Sessions, bad input and the command. The Python tests compare the ops with ONNX's cases and with ONNX Runtime.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;

use unsnag::CancelToken;
use unsnag_onnx::{Array, ArrayView, Device, Dtype, Error, RunOptions, Session, Trace};
use unsnag_testkit::onnx::{Attribute, Message, graph, model, node, port, tensor, tensor_of};
use unsnag_testkit::{cases, trials};

type Outcome<T = ()> = Result<T, Error>;

fn plain(op: &str, inputs: &str, outputs: &str) -> Message {
    node(op, inputs, outputs, vec![])
}

/// Looks tokens up in this table of 100 by 64, and mixes each with the table again.
fn embedder_with(table: Message) -> Message {
    let nodes = [
        plain("Gather", "table tokens", "words"),
        plain("Transpose", "table", "turned"),
        plain("MatMul", "words turned", "scores"),
    ];
    model(
        graph(
            &[port("tokens", Dtype::I64, Some(&["batch", "length"]))],
            &[table],
            &nodes,
            "scores words",
        ),
        18,
    )
}

fn table() -> Array {
    Array::from_fn(&[100, 64], |at| (at % 13) as f32 / 7.0).unwrap()
}

fn embedder() -> Message {
    embedder_with(tensor("table", &table()))
}

fn scores(session: &Session, tokens: &[i64], options: &RunOptions<'_>) -> Outcome<Vec<f32>> {
    let outputs =
        session.run_with(&[("tokens", ArrayView::new(tokens, &[1, tokens.len()])?)], options)?;
    Ok(outputs[0].as_slice()?.to_vec())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Outcome<T>, causes: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
}

fn load(
    inputs: &[Message],
    tensors: &[Message],
    nodes: &[Message],
    outputs: &str,
) -> Outcome<Session> {
    Session::load_bytes(&model(graph(inputs, tensors, nodes, outputs), 18).0)
}

#[test]
fn threads_share_a_session_at_any_lengths() -> Outcome {
    let (session, tokens) = (Session::load_bytes(&embedder().0)?, Vec::from_iter(0..100));
    assert_eq!(session.inputs()[0].to_string(), "tokens: i64 [batch, length]");
    let whole = scores(&session, &tokens, &RunOptions::new())?;
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..100).for_each(|len| {
                    assert!(
                        scores(&session, &tokens[..len], &RunOptions::new()).unwrap()
                            == whole[..100 * len]
                    )
                })
            });
        }
    });
    Ok(())
}

#[test]
fn run_can_be_traced_cancelled_and_limited() -> Outcome {
    let device = Device::builder().threads(2).memory_limit(4 << 20).build()?;
    let (session, trace, token) = (
        Session::builder().device(&device).load_bytes(&embedder().0)?,
        Trace::new(),
        CancelToken::new(),
    );
    assert_eq!(
        scores(&session, &[1], &RunOptions::new().outputs(&["words"]).trace(&trace))?.len(),
        64
    );
    assert!(trace.to_string().contains("gather") && !trace.to_string().contains("matmul"));
    token.cancel();
    assert!(
        unsnag::with_cancel(&token, || scores(&session, &[1, 2], &RunOptions::new()))
            .unwrap_err()
            .is_cancelled()
    );
    assert!(scores(&session, &[0; 10_000], &RunOptions::new()).unwrap_err().is_out_of_memory());
    // The plans that it keeps would fill the limit, if it did not let them go.
    (1..2000).try_for_each(|len| {
        scores(&session, &vec![0; len % 1000], &RunOptions::new().outputs(&["words"])).map(drop)
    })
}

#[test]
fn shapes_and_branches_may_depend_on_data() -> Outcome {
    let branch = |op| Attribute::Graph(graph(&[], &[], &[plain(op, "places", "own")], "own"));
    let choice = node(
        "If",
        "flag",
        "y",
        vec![("then_branch", branch("Neg")), ("else_branch", branch("Shape"))],
    );
    let nodes = [choice, plain("NonZero", "positive", "places"), plain("Relu", "x", "positive")];
    let session = load(
        &[port("x", Dtype::F32, Some(&["3"])), port("flag", Dtype::Bool, Some(&[]))],
        &[],
        &nodes,
        "y",
    )?;
    let cases: [([f32; 3], bool, &[i64]); 3] = [
        ([0.0, 1.0, 1.0], true, &[-1, -2]),
        ([1.0, -1.0, 0.0], true, &[0]),
        ([1.0; 3], false, &[1, 3]),
    ];
    for (x, flag, wanted) in cases {
        let outputs = session
            .run(&[("x", ArrayView::new(&x, &[3])?), ("flag", ArrayView::new(&[flag], &[])?)])?;
        assert_eq!(outputs[0].as_slice::<i64>()?, wanted);
    }
    Ok(())
}

#[test]
fn wrong_feed_names_the_input_what_was_expected_and_what_came() -> Outcome {
    let (session, tokens) =
        (Session::load_bytes(&embedder().0)?, ArrayView::new(&[0i64, 100], &[1, 2])?);
    let floats = ArrayView::new(&[0f32; 2], &[1, 2])?;
    assert_refused(
        session.run(&[("tokens", floats)]),
        &["input \"tokens\" must be i64 [batch, length], but was given f32 [1, 2]"],
    );
    assert_refused(session.run(&[("tokens", ArrayView::new(&[0i64], &[1])?)]), &["given i64 [1]"]);
    assert_refused(
        session.run(&[("token", tokens.clone())]),
        &["no input \"token\"", "[\"tokens\"]"],
    );
    assert_refused(session.run(&[]), &["not given: tokens: i64"]);
    assert_refused(session.run(&[("tokens", tokens)]), &["\"words\"", "index 100 is out of range"]);

    let ports = ["a", "b"].map(|name| port(name, Dtype::F32, Some(&["length"])));
    let feeds =
        [("a", ArrayView::new(&[0f32; 2], &[2])?), ("b", ArrayView::new(&[0f32; 3], &[3])?)];
    let sum = load(&ports, &[], &[plain("Add", "a b", "sum")], "sum")?.run(&feeds);
    assert_refused(
        sum,
        &["axis \"length\" is 2 in input \"a\", but 3 in input \"b\"", "Add node \"sum\""],
    );
    Ok(())
}

fn unsupported() -> Message {
    let nodes = [
        plain("GridSample", "x x", "warped"),
        plain("GridSample", "warped x", "again"),
        node("Relu", "x", "leaky", vec![("slope", Attribute::Float(0.1))]),
        node("Cast", "x", "wide", vec![("to", Attribute::Int(11))]),
        node("Pad", "x pads", "padded", vec![("mode", Attribute::Text("mirror".into()))]),
        plain("MatMul", "pads pads", "dot"),
    ];
    let pads = tensor("pads", &Array::new(&[1i64, 1], &[2]).unwrap());
    model(graph(&[port("x", Dtype::F32, Some(&["n"]))], &[pads], &nodes, "leaky"), 18)
}

#[test]
fn all_that_is_unsupported_is_in_one_message() {
    let causes = [
        "the op \"GridSample\", in \"warped\", \"again\"",
        "the attribute \"slope\" of Relu, in \"leaky\"",
        "the type f64, in \"wide\"",
        "Pad with mode = \"mirror\", in \"padded\"",
        "MatMul of i64, in \"dot\"",
    ];
    assert_refused(Session::load_bytes(&unsupported().0), &causes);
    let future =
        model(graph(&[port("x", Dtype::F32, None)], &[], &[plain("Relu", "x", "y")], "y"), 99);
    assert_refused(Session::load_bytes(&future.0), &["opset 99"]);
}

#[test]
fn damaged_files_say_what_they_are() {
    let (folder, Message(whole)) = (tempfile::tempdir().unwrap(), embedder());
    let load = |bytes: &[u8]| {
        fs::write(folder.path().join("m.onnx"), bytes).unwrap();
        Session::load(folder.path().join("m.onnx"))
    };
    // The last 19 bytes are an opset that the model does not use.
    for len in
        (1..200).chain((200..whole.len()).step_by(997)).chain(whole.len() - 99..whole.len() - 19)
    {
        assert_refused(load(&whole[..len]), &["cut short"]);
    }
    assert_refused(load(b""), &["m.onnx", "empty"]);
    assert_refused(
        load(b"version https://git-lfs.github.com/spec/v1\r\noid sha256:0\r\nsize 90\r\n"),
        &["Git LFS pointer"],
    );
    assert_refused(load(b"\xef\xbb\xbf\n<!DOCTYPE html>"), &["web page"]);
    assert!(matches!(
        Session::load(folder.path().join("none")),
        Err(Error::File { kind: std::io::ErrorKind::NotFound, .. })
    ));
    assert!(matches!(Session::load(folder.path()), Err(Error::File { .. })));
}

#[test]
fn senseless_graphs_are_quick_errors() {
    assert_refused(
        load(&[], &[], &[plain("Neg", "b", "a"), plain("Neg", "a", "b")], "b"),
        &["cycle"],
    );
    assert_refused(load(&[], &[], &[plain("Neg", "nothing", "a")], "a"), &["\"nothing\""]);
    for dims in [&[1 << 62, 1 << 62][..], &[-1], &[1; 100]] {
        assert_refused(
            load(&[], &[tensor_of("w", Dtype::F32, dims)], &[], "w"),
            &["impossible shape"],
        );
    }
    assert_refused(load(&[], &[tensor_of("w", Dtype::F32, &[1 << 40])], &[], "w"), &["but has 0"]);
    let huge = [tensor("shape", &Array::new(&[i64::from(i32::MAX); 2], &[2]).unwrap())];
    assert_refused(
        load(&[], &huge, &[plain("ConstantOfShape", "shape", "y")], "y").and_then(|it| it.run(&[])),
        &["memory"],
    );

    let flag = [port("flag", Dtype::Bool, None)];
    let nest = |inner, _| {
        let branches = vec![
            ("then_branch", Attribute::Graph(inner)),
            ("else_branch", Attribute::Graph(graph(&[], &[], &[], "flag"))),
        ];
        graph(&[], &[], &[node("If", "flag", "y", branches)], "y")
    };
    let nested = |depth: usize| {
        model((0..depth).fold(graph(&[], &[], &[], "flag"), nest).with_each(11, &flag), 18)
    };
    assert!(Session::load_bytes(&nested(20).0).is_ok());
    assert_refused(Session::load_bytes(&nested(2000).0), &["nested too deeply"]);

    // Each function calls the next twice, and the last the first.
    for (count, cause) in [(1, "more than 32 deep"), (30, "expand to more than")] {
        let function = |index: usize| {
            let next = if count > 1 && index + 1 == count {
                "Neg".into()
            } else {
                format!("own.f{}", (index + 1) % count)
            };
            let named = Message::default()
                .with(1, format!("f{index}"))
                .with(10, "own")
                .with(4, "x")
                .with(5, "z");
            named.with_each(7, [plain(&next, "x", "y"), plain(&next, "y", "z")])
        };
        let calling = model(
            graph(&[port("x", Dtype::F32, None)], &[], &[plain("own.f0", "x", "y")], "y"),
            18,
        );
        assert_refused(
            Session::load_bytes(&calling.with_each(25, (0..count).map(function)).0),
            &[cause],
        );
    }
}

fn with_external(folder: &Path, location: &str) -> Outcome<Session> {
    let entries = [("location", location), ("offset", "3")]
        .map(|(key, value)| Message::default().with(1, key).with(2, value));
    let model = embedder_with(
        tensor_of("table", Dtype::F32, &[100, 64]).with_each(13, entries).with_ints(14, &[1]),
    );
    assert_refused(Session::load_bytes(&model.0), &["load it by its path"]);
    fs::write(folder.join("m.onnx"), model).unwrap();
    Session::load(folder.join("m.onnx"))
}

#[test]
fn external_data_is_read_from_the_models_folder_alone() -> Outcome {
    let (root, data) = (tempfile::tempdir().unwrap(), [&[0; 3], table().as_bytes()].concat());
    let folder = &root.path().join("snapshots/main");
    for path in ["snapshots/main/sub/data", "snapshots/secret", "blobs/hash"]
        .map(|path| root.path().join(path))
    {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, &data)).unwrap();
    }
    let wanted = scores(&Session::load_bytes(&embedder().0)?, &[5], &RunOptions::new())?;
    for location in ["sub/data", "./sub\\data"] {
        assert_eq!(scores(&with_external(folder, location)?, &[5], &RunOptions::new())?, wanted);
    }
    for location in [
        "../secret",
        "sub/../../secret",
        "..\\secret",
        root.path().join("snapshots/secret").to_str().unwrap(),
        "",
    ] {
        assert_refused(with_external(folder, location), &["outside the model's folder"]);
    }
    #[cfg(unix)]
    for (link, target, is_allowed) in
        [("out", "../secret", false), ("cached", "../../blobs/hash", true)]
    {
        std::os::unix::fs::symlink(target, folder.join(link)).unwrap();
        assert_eq!(with_external(folder, link).is_ok(), is_allowed);
    }
    fs::write(folder.join("pointer"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_refused(with_external(folder, "pointer"), &["Git LFS pointer"]);
    assert_refused(with_external(folder, "missing"), &["missing"]);
    Ok(())
}

#[test]
fn random_models_are_refused_or_run() {
    let ran = Cell::new(0);
    cases(20_000, |dice| ran.set(ran.get() + usize::from(trials::model::model(dice))));
    assert!(
        ran.get() > 2000 || std::env::var_os("UNSNAG_TEST_CASES").is_some(),
        "only {} ran",
        ran.get()
    );
}

#[test]
fn command_lists_and_times() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("good"), embedder())
        .and_then(|()| fs::write(folder.path().join("bad"), unsupported()))
        .unwrap();
    let cases = [
        (
            "inspect good",
            true,
            &["tokens: i64 [batch, length]", "Gather 1", "All of it is supported"][..],
        ),
        ("inspect bad", false, &["x: f32 [n]", "\"GridSample\"", "the type f64"]),
        (
            "time good --axis length=9 --runs 2 --trace trace.json",
            true,
            &["i64 [1, 9]", "matmul", "gather"],
        ),
        ("time good --shape tokens=2,3", true, &["i64 [2, 3]"]),
        ("time good --axis len=9", false, &["\"len\"", "[batch, length]"]),
    ];
    for (arguments, succeeds, parts) in cases {
        let output = Command::new(env!("CARGO_BIN_EXE_unsnag-onnx"))
            .current_dir(&folder)
            .args(arguments.split(' '))
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.success() == succeeds && parts.iter().all(|part| text.contains(part)),
            "{arguments}: {text}"
        );
    }
    assert!(fs::read_to_string(folder.path().join("trace.json")).unwrap().contains("\"scores\""));
}

#[test]
fn manual_lists_every_op() {
    let manual =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/onnx.md"))
            .unwrap();
    let words = Vec::from_iter(manual.split(|it: char| !it.is_alphanumeric()));
    let names =
        unsnag_onnx::signatures().map(|(name, ..)| name.rsplit('.').next().unwrap().to_owned());
    assert_eq!(Vec::from_iter(names.filter(|name| !words.contains(&name.as_str()))), [""; 0]);
}

#[test]
fn what_constants_make_unsupported_is_refused_at_load() -> Outcome {
    let inputs = [port("x", Dtype::F32, None), port("bytes", Dtype::U8, None)];
    let tensors = [
        tensor("yes", &Array::new(&[true], &[])?),
        tensor("none", &Array::new(&[0f32], &[])?),
        tensor("filter", &Array::zeros(Dtype::U8, &[2, 1, 17, 17])?),
    ];
    load(&inputs, &tensors, &[plain("Dropout", "x none yes", "y")], "y")?;
    let nodes = [
        plain("Dropout", "x x yes", "unknown"),
        plain("Dropout", "x half yes", "y"),
        node("ConvInteger", "bytes filter", "z", vec![("group", Attribute::Int(2))]),
    ];
    let tensors = [&tensors[..], &[tensor("half", &Array::new(&[0.5f32], &[])?)]].concat();
    assert_refused(load(&inputs, &tensors, &nodes, "y z"), &["training mode", "256 taps"]);
    Ok(())
}
