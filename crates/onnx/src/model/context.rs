//! What holds for the nodes of one function, or of the model.

use std::collections::HashMap;

use crate::error::{Result, invalid};
use crate::file::proto;

/// Those that have ops, each with the newest version whose meanings are known.
pub const DOMAINS: [(&str, i64); 2] = [("", 29), ("com.microsoft", 1)];
/// Of subgraphs and functions within each other.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Of each of the [`DOMAINS`].
    pub versions: [Option<i64>; 2],
    /// The caller's attributes, or else the function's defaults.
    pub arguments: Option<&'a HashMap<&'a str, &'a proto::Attribute>>,
    /// Goes before the names of nodes.
    pub prefix: &'a str,
    pub depth: usize,
}

impl Context<'_> {
    pub fn of_model(opsets: &[proto::Opset]) -> Self {
        Self { versions: [None; 2], arguments: None, prefix: "", depth: 0 }.importing(opsets)
    }

    pub(super) fn importing(self, opsets: &[proto::Opset]) -> Self {
        let version = |at: usize| {
            opsets.iter().find(|it| domain(&it.domain) == DOMAINS[at].0).map(|it| it.version)
        };
        Self { versions: [0, 1].map(|at| version(at).or(self.versions[at])), ..self }
    }

    pub fn deeper(self) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            invalid!("the model's functions and subgraphs are nested more than {MAX_DEPTH} deep");
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// The caller's attribute in place of one that refers to it.
    pub(super) fn substituted(&self, attribute: proto::Attribute) -> Option<proto::Attribute> {
        if attribute.reference.is_empty() {
            return Some(attribute);
        }
        let given = *self.arguments?.get(attribute.reference.as_str())?;
        Some(proto::Attribute { name: attribute.name, reference: String::new(), ..given.clone() })
    }
}

pub fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}
