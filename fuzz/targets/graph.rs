//! A planned and fused graph equals its ops run one by one, within the planned bytes.

#![no_main]

use allocation_counter::measure;
use unsnag::{Isa, Serial};
use unsnag_backend::Device;
use unsnag_fuzz::trials::Dice;
use unsnag_fuzz::trials::graph::{Case, graph};

/// For a plan's own lists, which its memory does not count. An op and its gradient are several steps.
const BYTES_PER_OP: usize = 4096;

libfuzzer_sys::fuzz_target!(|bytes| {
    unsnag_fuzz::run(bytes, graph);
    unsnag_fuzz::run(bytes, keeps_to_its_plan);
});

/// On one thread, since allocations are counted by thread.
fn keeps_to_its_plan(dice: &mut Dice<'_>) {
    let case = Case::draw(dice);
    let device = Device::builder().executor(Serial).build().unwrap();
    let built = case.build(&device);
    let (inputs, lists) = (case.inputs(&built), BYTES_PER_OP * (built.values.len() + 1));
    let memory = device.estimate(&built.graph, &built.outputs).unwrap();

    let mut plan = None;
    let held = measure(|| plan = device.compile(&built.graph, &built.outputs).ok()).bytes_current;
    let mut plan = plan.unwrap();
    assert_eq!(plan.memory(), memory);
    let unspent = (memory.arena + memory.constants + lists) as i64 - held;
    assert!(unspent >= 0, "{held} for {memory:?}");

    // Packed filters take the rest of their planned bytes in the first run.
    for rest in [memory.constants.min(unspent as usize), 0] {
        let peak = measure(|| _ = plan.run(&inputs).unwrap()).bytes_max as usize;
        // matrixmultiply allocates for itself.
        if Isa::current() != Isa::Portable {
            assert!(peak <= memory.scratch + rest + BYTES_PER_OP, "{peak} for {memory:?}");
        }
    }
}
