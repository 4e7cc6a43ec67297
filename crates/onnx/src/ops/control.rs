//! Branches, and the ops that loading takes out of the graph.

use unsnag_backend::Value;

use super::{MANY, Op, op};
use crate::error::{Result, invalid};
use crate::translate::Call;

pub const OPS: &[Op] = &[
    op("Constant", [0, 0], |_| invalid!("it has no value"))
        .with("value:t value_float:f value_floats:F value_int:i value_ints:I"),
    op("Identity", [1, 1], |c| c.input(0)),
    op("If", [1, 1], branch).with("then_branch:g! else_branch:g!").outputs(MANY),
];

/// Only the branch that is taken enters the graph.
fn branch(c: &mut Call<'_, '_>) -> Result<Value> {
    let name = if c.known_one(0)? == Some(true) { "then_branch" } else { "else_branch" };
    let Some(body) = c.node.body(name).filter(|body| body.outputs.len() == c.node.outputs.len())
    else {
        invalid!("its {name} does not have {} outputs", c.node.outputs.len());
    };
    c.translator.nodes(&body.nodes)?;
    for (position, &id) in body.outputs.iter().enumerate() {
        c.set_item(position, c.translator.items[id].clone())?;
    }
    c.translator.value(body.outputs[0])
}
