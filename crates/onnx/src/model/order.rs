//! An order of nodes in which each comes after those that it reads from.

use std::collections::HashMap;

use crate::error::{Result, invalid};
use crate::file::proto;

/// Nodes that are in such an order keep it.
pub fn sorted(nodes: Vec<proto::Node>) -> Result<Vec<proto::Node>> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        New,
        Open,
        Done,
    }
    let mut makers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        makers.extend(
            node.outputs.iter().filter(|name| !name.is_empty()).map(|name| (name.as_str(), index)),
        );
    }
    let (mut states, mut order) = (vec![State::New; nodes.len()], Vec::with_capacity(nodes.len()));
    // Each entry says whether the node's inputs are done.
    let mut stack = Vec::from_iter((0..nodes.len()).rev().map(|index| (index, false)));
    while let Some((index, is_ready)) = stack.pop() {
        match states[index] {
            State::Done => {}
            State::Open if is_ready => {
                states[index] = State::Done;
                order.push(index);
            }
            State::Open => {
                invalid!("the graph has a cycle through node {:?}", super::name_of(&nodes[index]))
            }
            State::New => {
                states[index] = State::Open;
                stack.push((index, true));
                for_each_name(&nodes[index], &mut |name| {
                    stack.extend(makers.get(name).map(|&maker| (maker, false)))
                });
            }
        }
    }
    let mut nodes = Vec::from_iter(nodes.into_iter().map(Some));
    Ok(order.into_iter().filter_map(|index| nodes[index].take()).collect())
}

/// The names that a node reads, and those that its subgraphs read from outside themselves.
fn for_each_name(node: &proto::Node, visit: &mut dyn FnMut(&str)) {
    node.inputs.iter().for_each(|name| visit(name));
    for graph in node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()) {
        let made = graph.nodes.iter().flat_map(|node| &node.outputs);
        let given = graph
            .initializers
            .iter()
            .map(|it| &it.name)
            .chain(graph.inputs.iter().map(|it| &it.name));
        let own: std::collections::HashSet<_> = made.chain(given).map(String::as_str).collect();
        let mut visit = |name: &str| _ = (!own.contains(name)).then(|| visit(name));
        graph.nodes.iter().for_each(|node| for_each_name(node, &mut visit));
        graph.outputs.iter().for_each(|output| visit(&output.name));
    }
}
