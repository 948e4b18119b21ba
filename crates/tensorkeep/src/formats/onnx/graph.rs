//! ONNX's `GraphProto` and `NodeProto`, as far as they concern the weights.

use super::protobuf::{Field, Parser, Span};
use crate::base::Result;

/// The operations whose inputs say something of a weight. The others are not kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    /// A product of two matrices, with a bias as a third input if it is a `Gemm`.
    Product,
    Convolution,
    Add,
    Transpose,
}

#[derive(Default)]
pub(super) struct Node {
    pub(super) operation: Option<Operation>,
    pub(super) name: String,
    pub(super) inputs: Vec<String>,
    /// The first output.
    pub(super) output: String,
    /// Whether a product transposes its first and its second input.
    pub(super) transposes: [bool; 2],
    /// The Python list of the modules around it, which `torch.onnx.export` has recorded since 2.5.
    pub(super) name_scopes: String,
}

/// A graph whose tensors and subgraphs are still to be parsed.
#[derive(Default)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) initializers: Vec<Span>,
    pub(super) sparse_initializers: Vec<Span>,
    /// The tensors in nodes' attributes, each with the name of its node's output.
    pub(super) constants: Vec<(String, Span)>,
    /// The branches and bodies of nodes, each with a name made of its node's output and its attribute.
    pub(super) subgraphs: Vec<(String, Span)>,
}

#[derive(Default)]
struct Attribute {
    name: String,
    int: u64,
    tensor: Option<Span>,
    graphs: Vec<Span>,
}

impl Graph {
    pub(super) fn parse(parser: &mut Parser, mut message: Span) -> Result<Self> {
        let mut graph = Self::default();
        while let Some(field) = parser.next_field(&mut message)? {
            match field {
                (1, Field::Span(span)) => graph.parse_node(parser, span)?,
                (5, Field::Span(span)) => parser.push(&mut graph.initializers, span)?,
                (15, Field::Span(span)) => parser.push(&mut graph.sparse_initializers, span)?,
                _ => {}
            }
        }
        Ok(graph)
    }

    fn parse_node(&mut self, parser: &mut Parser, mut message: Span) -> Result<()> {
        let mut node = Node::default();
        while let Some(field) = parser.next_field(&mut message)? {
            match field {
                (1, Field::Span(span)) => {
                    let input = parser.text(span)?;
                    parser.push(&mut node.inputs, input)?;
                }
                (2, Field::Span(span)) if node.output.is_empty() => node.output = parser.text(span)?,
                (3, Field::Span(span)) => node.name = parser.text(span)?,
                (4, Field::Span(span)) => node.operation = Operation::named(&parser.text(span)?),
                (5, Field::Span(span)) => {
                    let attribute = Attribute::parse(parser, span)?;
                    self.note(parser, &mut node, attribute)?;
                }
                (9, Field::Span(span)) if node.operation.is_some() => {
                    let (key, value) = parser.pair(span)?;
                    if key == "pkg.torch.onnx.name_scopes" {
                        node.name_scopes = value;
                    }
                }
                _ => {}
            }
        }
        if node.operation.is_some() {
            parser.push(&mut self.nodes, node)?;
        }
        Ok(())
    }

    fn note(&mut self, parser: &Parser, node: &mut Node, attribute: Attribute) -> Result<()> {
        match attribute.name.as_str() {
            "transA" => node.transposes[0] = attribute.int != 0,
            "transB" => node.transposes[1] = attribute.int != 0,
            _ => {}
        }
        if let Some(tensor) = attribute.tensor {
            parser.push(&mut self.constants, (parser.joined(&[&node.output])?, tensor))?;
        }
        for graph in attribute.graphs {
            parser.push(&mut self.subgraphs, (parser.joined(&[&node.output, &attribute.name])?, graph))?;
        }
        Ok(())
    }
}

impl Operation {
    fn named(op_type: &str) -> Option<Self> {
        match op_type {
            // `FusedMatMul` and `FusedGemm` are from ONNX Runtime's optimizer.
            "MatMul" | "Gemm" | "FusedMatMul" | "FusedGemm" => Some(Self::Product),
            "Conv" | "ConvTranspose" => Some(Self::Convolution),
            "Add" => Some(Self::Add),
            "Transpose" => Some(Self::Transpose),
            _ => None,
        }
    }
}

impl Attribute {
    fn parse(parser: &mut Parser, mut message: Span) -> Result<Self> {
        let mut attribute = Self::default();
        while let Some(field) = parser.next_field(&mut message)? {
            match field {
                (1, Field::Span(span)) => attribute.name = parser.text(span)?,
                (3, Field::Int(int)) => attribute.int = int,
                (5, Field::Span(span)) => attribute.tensor = Some(span),
                (6 | 11, Field::Span(span)) => parser.push(&mut attribute.graphs, span)?,
                _ => {}
            }
        }
        Ok(attribute)
    }
}
