//! Puts the nodes of a function in place of each call.

use prost::Message;

use super::context::Context;
use super::name_of;
use super::resolve::Resolver;
use crate::error::{Result, invalid};
use crate::file::proto;
use crate::node::{Id, Node};

/// Of all the copies of functions, so that a small file cannot expand without end.
const MAX_EXPANDED_BYTES: usize = 64 << 20;

impl Resolver<'_> {
    pub(super) fn count_expansion(&mut self, bytes: usize) -> Result<()> {
        self.expanded_bytes += bytes;
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            invalid!("the model's functions expand to more than {} MiB", MAX_EXPANDED_BYTES >> 20);
        }
        Ok(())
    }

    pub(super) fn expand(
        &mut self,
        function: &proto::Function,
        call: &proto::Node,
        inputs: &[Option<Id>],
        outer: &Context<'_>,
        into: &mut Vec<Node>,
    ) -> Result<()> {
        self.count_expansion(function.encoded_len() + 64)?;
        if inputs.len() > function.inputs.len() || call.outputs.len() > function.outputs.len() {
            invalid!(
                "node {:?} has more inputs or outputs than function {:?}",
                name_of(call),
                function.name
            );
        }
        let arguments = function
            .defaults
            .iter()
            .chain(&call.attributes)
            .map(|it| (it.name.as_str(), it))
            .collect();
        let context =
            Context { arguments: Some(&arguments), ..outer.deeper()?.importing(&function.opsets) };
        let given = inputs.iter().copied().chain(std::iter::repeat(None));
        let callers = std::mem::replace(
            &mut self.scopes,
            vec![function.inputs.iter().cloned().zip(given).collect()],
        );
        self.nodes(function.nodes.clone(), &context, into)?;
        let results = function
            .outputs
            .iter()
            .map(|output| self.find(output, &function.name))
            .collect::<Result<Vec<_>>>()?;
        self.scopes = callers;
        call.outputs.iter().zip(results).try_for_each(|(name, id)| self.bind(name, id))
    }
}
