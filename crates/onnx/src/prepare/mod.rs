//! What is done once for all shapes: folding constants, and packing weights.

mod fold;
mod pack;
mod pairs;

use unsnag_backend::{Device, Workspace};

use crate::Summary;
use crate::error::Result;
use crate::model::Model;
use crate::node::{Body, Id, Node};
use crate::translate::{Item, Runner, Translator};
pub use pack::blocks;
use pack::integers;

pub struct Prepared {
    pub summary: Summary,
    pub inputs: Vec<Id>,
    pub body: Body,
    /// The constants that nodes still need.
    pub items: Vec<Item>,
    pub uses: Vec<u32>,
}

impl Prepared {
    pub fn new(
        Model { summary, inputs, mut body, tensors }: Model,
        device: &Device,
    ) -> Result<Self> {
        let dtypes = Vec::from_iter(tensors.iter().map(|tensor| tensor.dtype));
        let items =
            tensors.into_iter().map(|tensor| tensor.constant.map_or(Ok(Item::Missing), Item::of));
        let runner = Runner {
            device,
            executor: device.executor(),
            workspace: &mut Workspace::new(),
            trace: None,
        };
        let mut translator = Translator::new(items.collect::<Result<_>>()?, Vec::new(), runner);

        // Quantised weights must stay so until the products that can take them have been found.
        fold::fold(&mut body, &mut translator, &dtypes, |node| node.op.name != "DequantizeLinear")?;
        pairs::rewire(&mut body, &translator.items, &dtypes)?;
        fold::fold(&mut body, &mut translator, &dtypes, |_| true)?;
        let mut items = translator.items;
        pack::pack(&mut body, &mut items, device.executor())?;
        let uses = prune(&mut body, &mut items);
        Ok(Self { summary, inputs, body, items, uses })
    }
}

/// Drops the nodes and the constants that no output needs, and counts the uses of the rest.
fn prune(body: &mut Body, items: &mut [Item]) -> Vec<u32> {
    let mut is_needed = body.needed_for(body.outputs.iter().copied(), items.len()).into_iter();
    body.nodes.retain(|_| is_needed.next() == Some(true));
    prune_constants(body, items)
}

fn prune_constants(body: &Body, items: &mut [Item]) -> Vec<u32> {
    let uses = body.uses(items.len());
    items.iter_mut().zip(&uses).filter(|it| *it.1 == 0).for_each(|it| *it.0 = Item::Missing);
    uses
}

/// Visits those of subgraphs too, in order.
fn for_each_node(body: &mut Body, visit: &mut dyn FnMut(&mut Node) -> Result<()>) -> Result<()> {
    for node in &mut body.nodes {
        visit(node)?;
        node.bodies_mut().try_for_each(|body| for_each_node(body, visit))?;
    }
    Ok(())
}
