//! Writes ONNX models, sound or not, as protobuf fields with the numbers of `onnx.proto`.

use prost::encoding::{bytes, float, int64};
use unsnag_onnx::{Array, Dtype};

/// The fields of one message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    /// Adds a string, some bytes or another message.
    pub fn with(mut self, tag: u32, field: impl AsRef<[u8]>) -> Self {
        bytes::encode(tag, &field.as_ref().to_vec(), &mut self.0);
        self
    }

    /// Adds each of them.
    pub fn with_each(self, tag: u32, fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        fields.into_iter().fold(self, |message, field| message.with(tag, field))
    }

    /// Adds integers.
    pub fn with_ints(mut self, tag: u32, numbers: &[i64]) -> Self {
        int64::encode_repeated(tag, numbers, &mut self.0);
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// ONNX's number for a type.
pub fn number_of(dtype: Dtype) -> i64 {
    let all = [
        (Dtype::F32, 1),
        (Dtype::U8, 2),
        (Dtype::I8, 3),
        (Dtype::I32, 6),
        (Dtype::I64, 7),
        (Dtype::Bool, 9),
        (Dtype::F16, 10),
    ];
    all.into_iter().find(|it| it.0 == dtype).map_or(16, |it| it.1)
}

/// A tensor with no data yet.
pub fn tensor_of(name: &str, dtype: Dtype, dims: &[i64]) -> Message {
    Message::default().with_ints(1, dims).with_ints(2, &[number_of(dtype)]).with(8, name)
}

/// A tensor with these elements.
pub fn tensor(name: &str, array: &Array) -> Message {
    tensor_of(name, array.dtype(), &Vec::from_iter(array.shape().iter().map(|&len| len as i64)))
        .with(9, array.as_bytes())
}

/// An input or an output. Each axis is a number or a name.
pub fn port(name: &str, dtype: Dtype, axes: Option<&[&str]>) -> Message {
    let dim = |axis: &&str| {
        axis.parse()
            .map_or(Message::default().with(2, axis), |len| Message::default().with_ints(1, &[len]))
    };
    let shape = axes.map(|axes| Message::default().with_each(1, axes.iter().map(dim)));
    let tensor = Message::default().with_ints(1, &[number_of(dtype)]).with_each(2, shape);
    Message::default().with(1, name).with(2, Message::default().with(1, tensor))
}

/// The value of an attribute.
#[expect(missing_docs)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Message),
    Graph(Message),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
}

/// A node, whose inputs and outputs have spaces between them. A `_` leaves one out.
pub fn node(op: &str, inputs: &str, outputs: &str, attributes: Vec<(&str, Attribute)>) -> Message {
    let attribute = |(name, value): (&str, Attribute)| {
        let mut named = Message::default().with(1, name);
        let (kind, message) = match value {
            Attribute::Float(number) => {
                float::encode(2, &number, &mut named.0);
                (1, named)
            }
            Attribute::Int(number) => (2, named.with_ints(3, &[number])),
            Attribute::Text(text) => (3, named.with(4, text)),
            Attribute::Tensor(tensor) => (4, named.with(5, tensor)),
            Attribute::Graph(graph) => (5, named.with(6, graph)),
            Attribute::Floats(all) => {
                (6, named.with(7, Vec::from_iter(all.iter().flat_map(|it| it.to_le_bytes()))))
            }
            Attribute::Ints(all) => (7, named.with_ints(8, &all)),
        };
        message.with_ints(20, &[kind])
    };
    let [inputs, outputs] =
        [inputs, outputs].map(|names| names.split_whitespace().map(|name| name.trim_matches('_')));
    let ((domain, op), linked) = (
        op.rsplit_once('.').unwrap_or(("", op)),
        Message::default().with_each(1, inputs).with_each(2, outputs),
    );
    linked.with(4, op).with(7, domain).with_each(5, attributes.into_iter().map(attribute))
}

/// A graph whose outputs, with spaces between them, have no declared type.
pub fn graph(inputs: &[Message], tensors: &[Message], nodes: &[Message], outputs: &str) -> Message {
    let outputs = outputs.split_whitespace().map(|name| Message::default().with(1, name));
    Message::default()
        .with_each(1, nodes)
        .with_each(5, tensors)
        .with_each(11, inputs)
        .with_each(12, outputs)
}

/// A model of this opset, and of Microsoft's first.
pub fn model(graph: Message, opset: i64) -> Message {
    let opsets = [("", opset), ("com.microsoft", 1)]
        .map(|(domain, it)| Message::default().with(1, domain).with_ints(2, &[it]));
    Message::default().with_ints(1, &[10]).with(7, graph).with_each(8, opsets)
}
