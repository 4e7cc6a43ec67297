//! A planned and fused graph equals its ops run one by one, within the planned bytes.

#![no_main]

use allocation_counter::measure;
use unsnag::Serial;
use unsnag_backend::Device;
use unsnag_testkit::Dice;
use unsnag_testkit::trials::graph::{Case, graph};

libfuzzer_sys::fuzz_target!(|bytes| {
    unsnag_fuzz::run(bytes, graph);
    unsnag_fuzz::run(bytes, keeps_to_its_plan);
});

/// On one thread, since allocations are counted by thread.
fn keeps_to_its_plan(dice: &mut Dice<'_>) {
    let case = Case::draw(dice);
    let device = Device::builder().executor(Serial).build().unwrap();
    let built = case.build(&device);
    let inputs = case.inputs(&built);
    let memory = device.estimate(&built.graph, &built.outputs).unwrap();

    let mut plan = None;
    let compiled = measure(|| plan = device.compile(&built.graph, &built.outputs).ok());
    let mut plan = plan.unwrap();
    assert_eq!(plan.memory(), memory);
    let own = (memory.total() - memory.parameters) as i64;
    assert!(compiled.bytes_max as i64 <= own, "{compiled:?} for {memory:?}");

    // Packed filters take the rest of their planned bytes in the first run.
    let ran = measure(|| (0..2).for_each(|_| _ = plan.run(&inputs).unwrap()));
    let peak = compiled.bytes_current + ran.bytes_max as i64;
    assert!(peak <= own - memory.compiling as i64, "{peak} for {memory:?}");
}
