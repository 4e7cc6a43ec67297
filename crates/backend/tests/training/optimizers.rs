//! Each optimizer against its formula, and their state in files.

use unsnag::{Tensor, View};
use unsnag_backend::{Checkpoint, Device, Graph, Optimizer, Parameter, Plan, Value};

use crate::{Outcome, assert_refused, device};

const START: [f32; 3] = [-0.5, 0.5, 1.5];

/// It minimises the sum of the squares of two parameters that start alike.
struct Bowl {
    device: Device,
    weights: [Parameter; 2],
    factor: Value,
    plan: Plan,
}

impl Bowl {
    fn new(optimizer: impl FnOnce(Value) -> Optimizer) -> Outcome<Self> {
        let (device, mut graph) = (device(1), Graph::new());
        let weights = ["v", "w"].map(|name| {
            device.parameter(name, Tensor::from_fn(&[3], |at| START[at]).unwrap()).unwrap()
        });
        let (factor, both) =
            (graph.input("factor", &[])?, weights.each_ref().map(|it| graph.parameter(it)));
        let all = graph.concat(&both, 0)?;
        let loss = graph.matmul(all, all)?;
        let step = graph.minimize(loss, optimizer(factor))?;
        let plan = device.compile(&graph, &[step])?;
        Ok(Self { device, weights, factor, plan })
    }

    fn steps(&mut self, factors: &[f32]) -> Outcome<Vec<f32>> {
        for factor in factors {
            self.plan.run(&[(self.factor, View::new(&[*factor], &[])?)])?;
        }
        Ok(self.weights[1].to_tensor()?.as_slice().to_vec())
    }
}

#[test]
fn steps_follow_their_formulas_with_a_schedule_decay_and_clipping() -> Outcome {
    const FACTORS: [f32; 5] = [1.0, 0.5, 2.0, 0.0, 0.25];
    // From the step's number, the slope and the state, the direction.
    type Direction = fn(i32, f64, &mut [f64; 2]) -> f64;
    let methods: [(Optimizer, Direction); 3] = [
        (Optimizer::sgd(0.1), |_, slope, _| slope),
        (Optimizer::momentum(0.1, 0.75), |_, slope, [velocity, _]| {
            *velocity = 0.75 * *velocity + slope;
            *velocity
        }),
        (Optimizer::adamw(0.1, 0.0), |step, slope, [mean, square]| {
            (*mean, *square) = (0.9 * *mean + 0.1 * slope, 0.999 * *square + 0.001 * slope * slope);
            *mean
                / (1.0 - 0.9f64.powi(step))
                / ((*square / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8)
        }),
    ];
    for ((optimizer, direction), (decay, most)) in
        methods.into_iter().flat_map(|it| [(it, (0.0, 99.0)), (it, (0.5, 3.5))])
    {
        let mut bowl = Bowl::new(|factor| {
            optimizer.weight_decay(decay).clip_norm(most).scale_rate_by(factor)
        })?;
        let (mut wanted, mut states) = (START.map(f64::from), [[0.0; 2]; 3]);
        for (step, factor) in (1..).zip(FACTORS) {
            let norm = (2.0 * wanted.iter().map(|it| 4.0 * it * it).sum::<f64>()).sqrt();
            let (rate, scale) = (0.1 * f64::from(factor), (f64::from(most) / norm).min(1.0));
            for (weight, state) in wanted.iter_mut().zip(&mut states) {
                *weight -= rate
                    * (f64::from(decay) * *weight + direction(step, 2.0 * *weight * scale, state));
            }
        }
        let got = bowl.steps(&FACTORS)?;
        assert!(
            got.iter().zip(wanted).all(|(&got, wanted)| (f64::from(got) - wanted).abs() < 1e-5),
            "{optimizer:?}: {got:?}, not {wanted:?}"
        );
    }
    Ok(())
}

#[test]
fn bad_settings_and_rates_are_refused_and_change_nothing() -> Outcome {
    let mut bowl = Bowl::new(|factor| Optimizer::adam(1.0).scale_rate_by(factor))?;
    assert_refused(bowl.steps(&[f32::NAN]), "must be finite, not NaN");
    assert_eq!(bowl.steps(&[])?, START);
    let mut clipped = Bowl::new(|_| Optimizer::sgd(0.1).clip_norm(1.0))?;
    clipped.weights[0].set(View::new(&[f32::INFINITY; 3], &[3])?)?;
    assert_refused(clipped.steps(&[1.0]), "norm that is clipped must be finite");
    assert_eq!(clipped.steps(&[])?, START);
    for (optimizer, cause) in [
        (Optimizer::momentum(0.1, 1.0), "momentum"),
        (Optimizer::adamw(0.1, -1.0), "weight decay"),
        (Optimizer::sgd(0.1).clip_norm(0.0), "norm to clip to"),
        (Optimizer::sgd(0.1).scale_rate_by(bowl.factor), "another graph"),
    ] {
        assert_refused(Bowl::new(|_| optimizer).map(drop), cause);
    }
    Ok(())
}

/// It was written when velocities were first saved, after four steps, and must never be written again.
#[test]
fn stored_velocities_resume_with_the_same_bits() -> Outcome {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/momentum.safetensors");
    let new = || Bowl::new(|_| Optimizer::momentum(0.125, 0.5));
    let (mut whole, mut resumed, again) = (new()?, new()?, tempfile::NamedTempFile::new().unwrap());
    let _sum = whole.device.temporary("w", Tensor::zeros(&[7])?)?;
    whole.steps(&[1.0; 4])?;
    whole.device.save(&again)?;
    assert_eq!(std::fs::read(again).unwrap(), std::fs::read(path).unwrap());
    assert!(Checkpoint::open(path)?.names().eq(["v", "v.sgd.velocity", "w", "w.sgd.velocity"]));
    resumed.device.load(path)?;
    assert_eq!(resumed.steps(&[1.0; 3])?, whole.steps(&[1.0; 3])?);
    Ok(())
}

#[test]
fn parameter_with_the_name_of_a_velocity_is_saved_unless_that_one_is_in_use() -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (optimizer, clashes) in
        [(Optimizer::adam(0.1), false), (Optimizer::momentum(0.1, 0.9), true)]
    {
        let bowl = Bowl::new(|_| optimizer)?;
        let _namesake = bowl.device.parameter("w.sgd.velocity", Tensor::zeros(&[9])?)?;
        let outcome = bowl.device.save(&file).and_then(|()| bowl.device.load(&file));
        if clashes { assert_refused(outcome, "another's velocity") } else { outcome? }
    }
    Ok(())
}

#[test]
fn stop_gradient_freezes_a_parameter_and_cuts_a_path() -> Outcome {
    let (device, mut graph) = (device(1), Graph::new());
    let [frozen, trained] = ["frozen", "trained"]
        .map(|name| device.parameter(name, Tensor::from_fn(&[2], |_| 3.0).unwrap()).unwrap());
    let [a, b] = [&frozen, &trained].map(|it| graph.parameter(it));
    let (a, same) = (graph.stop_gradient(a)?, graph.stop_gradient(b)?);
    let loss = graph.add(a, same).and_then(|sum| graph.matmul(sum, b))?;
    let step = graph.minimize(loss, Optimizer::sgd(0.5).weight_decay(1.0))?;
    assert_eq!(device.compile(&graph, &[step])?.run(&[])?[0].get(&[]), Some(36.0));
    assert_eq!(
        [frozen.to_tensor()?.as_slice(), trained.to_tensor()?.as_slice()],
        [[3.0; 2], [-1.5; 2]]
    );
    Ok(())
}
