//! Checks a node's attributes against the [list](crate::ops::Op::with) of its op.

use super::Tensor;
use super::context::Context;
use super::resolve::Resolver;
use crate::error::{Result, invalid};
use crate::file::{proto, tensors};
use crate::node::{Attribute, Node};

/// The letter of each of ONNX's kinds of attribute, from its number 1 on.
const KINDS: &str = "fistgFIS";

impl Resolver<'_> {
    pub(super) fn read_attributes(
        &mut self,
        node: &mut Node,
        given: Vec<proto::Attribute>,
        context: &Context<'_>,
    ) -> Result<()> {
        let (op, place) = (node.op.name, &node.name.clone());
        let listed = || {
            node.op.attributes.split_whitespace().filter_map(|entry| entry.split_once([':', '=']))
        };
        let needed = listed().filter(|(_, rule)| rule.ends_with('!'));
        if let Some((name, _)) =
            needed.into_iter().find(|(name, _)| given.iter().all(|it| it.name != *name))
        {
            self.refuse(format!("{op} without the attribute {name:?}"), place);
        }
        for attribute in given {
            let Some((name, rule)) = listed().find(|(name, _)| *name == attribute.name) else {
                self.refuse(format!("the attribute {:?} of {op}", attribute.name), place);
                continue;
            };
            let kind = usize::try_from(attribute.kind)
                .ok()
                .and_then(|kind| KINDS.get(kind.checked_sub(1)?..kind));
            let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
            let value = match (rule.trim_end_matches('!'), kind) {
                ("f", Some("f")) => Attribute::Float(attribute.float),
                ("i", Some("i")) => Attribute::Int(attribute.int),
                ("s", Some("s")) => Attribute::Text(text(&attribute.text)),
                ("F", Some("F")) => Attribute::Floats(attribute.floats),
                ("I", Some("I")) => Attribute::Ints(attribute.ints),
                ("S", Some("S")) => {
                    Attribute::Texts(attribute.texts.iter().map(|it| text(it)).collect())
                }
                ("g", Some("g")) => {
                    Attribute::Body(self.subgraph(*attribute.graph.unwrap_or_default(), context)?)
                }
                ("t", Some("t")) => {
                    let Tensor { constant, foreign, .. } =
                        self.constant(*attribute.tensor.unwrap_or_default(), context)?;
                    foreign
                        .into_iter()
                        .for_each(|(dtype, _)| self.refuse(format!("the type {dtype}"), place));
                    let Some(constant) = constant else { continue };
                    Attribute::Tensor(constant)
                }
                ("T", Some("i")) if attribute.int == 0 && !rule.ends_with('!') => continue,
                ("T", Some("i")) => match tensors::dtype(attribute.int) {
                    Ok(dtype) => Attribute::Dtype(dtype),
                    Err(dtype) => {
                        self.refuse(format!("the type {dtype}"), place);
                        continue;
                    }
                },
                (choices, Some(kind @ ("i" | "s")))
                    if choices != "T" && !KINDS.contains(choices) =>
                {
                    let (choice, value) = match kind {
                        "i" => (attribute.int.to_string(), Attribute::Int(attribute.int)),
                        _ => (text(&attribute.text), Attribute::Text(text(&attribute.text))),
                    };
                    let are_numbers = choices.starts_with(|first: char| first.is_ascii_digit());
                    if are_numbers != (kind == "i") || !choices.split('|').any(|it| it == choice) {
                        self.refuse(format!("{op} with {name} = {choice:?}"), place);
                    }
                    value
                }
                _ => invalid!(
                    "attribute {name:?} of {op} node {place:?} has the wrong kind of value"
                ),
            };
            if node.attributes.iter().any(|it| it.0 == name) {
                invalid!("{op} node {place:?} has the attribute {name:?} twice");
            }
            node.attributes.push((name, value));
        }
        Ok(())
    }
}
