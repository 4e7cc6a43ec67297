//! Fused attention, against its definition.

use unsnag::{Tensor, View};
use unsnag_backend::{ArrayView, Attention, Device, Dtype, Graph};
use unsnag_testkit::cases;

use crate::{Outcome, assert_refused, constant, distance, random, values};

#[test]
fn attention_follows_its_definition() {
    cases(60, |dice| {
        let ([batch, shared, group], [width, out]) =
            ([(); 3].map(|()| 1 + dice.up_to(1)), [(); 2].map(|()| 1 + dice.up_to(40)));
        let ([queries, keys], heads) =
            ([(); 2].map(|()| dice.pick(&[1, 5, 17, 150, 300])), shared * group);
        let q = random(&[batch, heads, queries, width], 1);
        let (k, v) =
            (random(&[batch, shared, keys, width], 2), random(&[batch, shared, keys, out], 3));
        let (is_causal, rows, share) =
            (dice.one_in(2), dice.pick(&[1, queries]), dice.pick(&[2.0, 0.5, -0.9]));
        let is_seen =
            Vec::from_iter(random(&[batch, rows, keys], 4).as_slice().iter().map(|&it| it < share));

        let mut wanted = Vec::new();
        for (line, query) in q.as_slice().chunks(width).enumerate() {
            let (item, row, first) =
                (line / queries / heads, line % queries, line / queries / group * keys);
            let sees = |&key: &usize| {
                is_seen[(item * rows + row % rows) * keys + key]
                    && (!is_causal || key + queries <= row + keys)
            };
            let score = |key: usize| {
                query
                    .iter()
                    .zip(&k.as_slice()[(first + key) * width..])
                    .map(|(a, b)| a * b)
                    .sum::<f32>()
            };
            let weights = Vec::from_iter(
                (0..keys).filter(sees).map(|key| (key, (score(key) / (width as f32).sqrt()).exp())),
            );
            let total = weights.iter().map(|it| it.1).sum::<f32>();
            let mean = |at: usize| {
                weights
                    .iter()
                    .map(|(key, weight)| weight / total * v.as_slice()[(first + key) * out + at])
                    .sum::<f32>()
            };
            wanted.extend((0..out).map(mean));
        }
        let mut graph = Graph::new();
        let (operands, mask) = (
            [q, k, v].map(|it| graph.constant(it)),
            constant(&mut graph, &is_seen, &[batch, 1, rows, keys]),
        );
        let settings = if share < 1.0 { Attention::new().mask(mask) } else { Attention::new() };
        let mixed = graph
            .attention(operands, &if is_causal { settings.causal() } else { settings })
            .unwrap();
        let got = values::<f32>(&graph, mixed).unwrap();
        assert!(got.iter().zip(&wanted).all(|(got, wanted)| (got - wanted).abs() < 1e-5));
    });
}

#[test]
fn padding_at_either_end_changes_no_bit() -> Outcome {
    let all = [1, 2, 3].map(|seed| random(&[2, 700, 24], seed));
    let attend = |tokens: std::ops::Range<usize>, is_causal: bool| {
        let mut graph = Graph::new();
        let operands = all
            .clone()
            .map(|it| graph.constant(it))
            .map(|it| graph.slice(it, 1, tokens.clone()).unwrap());
        let mask = Vec::from_iter(
            tokens.clone().map(|at| if (37..400).contains(&at) { 0.0 } else { f32::MIN }),
        );
        let settings = Attention::new().mask(constant(&mut graph, &mask, &[mask.len()]));
        let mixed =
            graph.attention(operands, &if is_causal { settings.causal() } else { settings })?;
        let real = graph.slice(mixed, 1, 37 - tokens.start..400 - tokens.start)?;
        values::<f32>(&graph, real)
    };
    for is_causal in [false, true] {
        assert!(attend(37..400, is_causal)? == attend(0..700, is_causal)?);
    }
    Ok(())
}

#[test]
fn memory_grows_with_the_length_and_not_its_square() -> Outcome {
    let bytes = |len: usize| {
        let mut graph = Graph::new();
        let x = graph.input("x", &[4, len, 64])?;
        let mixed = graph.attention([x; 3], &Attention::new().causal())?;
        Device::builder()
            .threads(2)
            .build()?
            .estimate(&graph, &[mixed])
            .map(|memory| memory.total())
    };
    assert!(bytes(40_000)? <= 11 * bytes(4000)?);
    Ok(())
}

#[test]
fn cache_gives_the_bits_of_the_whole_sequence_from_one_plan() -> Outcome {
    const LEN: usize = 300;
    let (queries, shared) = (random(&[4, LEN, 16], 1), random(&[2, LEN, 16], 2));
    let mut graph = Graph::new();
    let operands = [&queries, &shared, &shared].map(|it| graph.constant(it.clone()));
    let whole = graph.attention(operands, &Attention::new().causal())?;
    let whole = Tensor::from_vec(values::<f32>(&graph, whole)?, queries.shape())?;

    let (device, mut graph) = (Device::builder().build()?, Graph::new());
    let (cache, position) =
        (device.key_value_cache(shared.shape())?, graph.typed_input("at", Dtype::I64, &[])?);
    let (q, kv) = (graph.input("q", &[4, 3, 16])?, graph.input("kv", &[2, 3, 16])?);
    let mixed =
        graph.cached_attention([q, kv, kv], &Attention::new().causal(), &cache, position)?;
    let mut plan = device.compile(&graph, &[mixed])?;
    fn part(all: &Tensor<f32>, start: usize) -> View<'_, f32> {
        all.view().slice(1, start..start + 3).unwrap()
    }
    let mut step = |start: usize, at: i64| -> Outcome<Vec<f32>> {
        let at = [at];
        let inputs = [
            (q, part(&queries, start).into()),
            (kv, part(&shared, start).into()),
            (position, ArrayView::new(&at, &[])?),
        ];
        Ok(plan.run_arrays(&inputs, None)?[0].typed()?.to_vec()?)
    };
    assert_refused(step(0, 1), "position 1");
    // The last step goes back, as when a guess is taken back.
    for start in (0..LEN).step_by(3).chain([100]) {
        assert_eq!(step(start, start as i64)?, part(&whole, start).to_vec()?);
        if cache.tokens() == LEN {
            assert_refused(step(0, LEN as i64), "do not fit");
        }
    }
    assert_eq!(cache.tokens(), 103);
    assert_refused(
        Device::builder().memory_limit(1000).build()?.key_value_cache(&[100, 2]),
        "memory limit",
    );
    Ok(())
}

#[test]
fn layer_and_rms_normalisation_follow_their_definitions() -> Outcome {
    let (mut graph, rows, scales) = (Graph::new(), random(&[70, 333], 1), random(&[333], 2));
    let (x, scale) = (graph.constant(rows.clone()), graph.constant(scales.clone()));
    for (result, centres) in [
        (graph.layer_norm(x, scale, Some(scale), 0.1)?, 1.0),
        (graph.rms_norm(x, scale, 0.1)?, 0.0),
    ] {
        let mut wanted = Vec::new();
        for row in rows.as_slice().chunks(333) {
            let mean = centres * row.iter().sum::<f32>() / 333.0;
            let deviation =
                (row.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / 333.0 + 0.1).sqrt();
            wanted.extend(
                row.iter()
                    .zip(scales.as_slice())
                    .map(|(x, scale)| ((x - mean) / deviation + centres) * scale),
            );
        }
        assert!(distance(&values(&graph, result)?, &wanted) < 1e-6);
    }
    Ok(())
}
