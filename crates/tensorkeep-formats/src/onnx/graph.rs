//! ONNX's `GraphProto`, `FunctionProto` and `NodeProto`, as far as they concern the weights.

use tensorkeep_core::base::Result;

use super::{
    attribute::{Attribute, Content},
    protobuf::{Field, Parser, Span},
};

/// The operations whose inputs say something of a weight. The others are not kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    /// A product of two matrices, with a bias as a third input if it is a `Gemm`.
    Product,
    Convolution,
    Add,
    Transpose,
    /// One that takes quantized codes, with their scales and zero points.
    Quantized,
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
    pub(super) constants: Vec<Constant>,
    /// The branches and bodies of nodes, each with a name made of its node's output and its attribute.
    pub(super) subgraphs: Vec<(String, Span)>,
}

/// The data in an attribute.
pub(super) struct Constant {
    /// A `Constant` node's output. For another node, the attribute's name follows that.
    pub(super) name: String,
    pub(super) content: Content,
    /// False for what only sets up an operation, such as the value that `ConstantOfShape` fills with.
    pub(super) may_be_weight: bool,
}

/// What a node's attributes are.
#[derive(Clone, Copy, PartialEq)]
enum Attributes {
    /// The output of a `Constant`.
    Output,
    /// The settings of one of ONNX's own operations.
    Settings,
    /// Anything: the arguments of a function, or the coefficients of a classical model.
    Arguments,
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

    /// A function's name, and its body as a graph.
    pub(super) fn parse_function(parser: &mut Parser, mut message: Span) -> Result<(String, Self)> {
        let (mut function, mut graph, mut defaults) = (Node::default(), Self::default(), Vec::new());
        while let Some(field) = parser.next_field(&mut message)? {
            match field {
                (1, Field::Span(span)) => function.output = parser.text(span)?,
                (7, Field::Span(span)) => graph.parse_node(parser, span)?,
                (11, Field::Span(span)) => parser.push(&mut defaults, span)?,
                _ => {}
            }
        }
        for default in defaults {
            graph.parse_attribute(parser, default, &mut function, Attributes::Arguments)?;
        }
        Ok((function.output, graph))
    }

    fn parse_node(&mut self, parser: &mut Parser, mut message: Span) -> Result<()> {
        let mut node = Node::default();
        let (mut op_type, mut domain, mut attributes) = (String::new(), String::new(), Vec::new());
        while let Some(field) = parser.next_field(&mut message)? {
            match field {
                (1, Field::Span(span)) => {
                    let input = parser.text(span)?;
                    parser.push(&mut node.inputs, input)?;
                }
                (2, Field::Span(span)) if node.output.is_empty() => node.output = parser.text(span)?,
                (3, Field::Span(span)) => node.name = parser.text(span)?,
                (4, Field::Span(span)) => {
                    op_type = parser.text(span)?;
                    node.operation = Operation::named(&op_type);
                }
                (5, Field::Span(span)) => parser.push(&mut attributes, span)?,
                (7, Field::Span(span)) => domain = parser.text(span)?,
                (9, Field::Span(span)) if node.operation.is_some() => {
                    let (key, value) = parser.pair(span)?;
                    if key == "pkg.torch.onnx.name_scopes" {
                        node.name_scopes = value;
                    }
                }
                _ => {}
            }
        }
        let kind = match (op_type.as_str(), domain.as_str()) {
            ("Constant", _) => Attributes::Output,
            (_, "" | "ai.onnx") => Attributes::Settings,
            _ => Attributes::Arguments,
        };
        for attribute in attributes {
            self.parse_attribute(parser, attribute, &mut node, kind)?;
        }
        if node.operation.is_some() {
            parser.push(&mut self.nodes, node)?;
        }
        Ok(())
    }

    fn parse_attribute(&mut self, parser: &mut Parser, message: Span, node: &mut Node, kind: Attributes) -> Result<()> {
        let mut attribute = Attribute::parse(parser, message)?;
        match attribute.name.as_str() {
            "transA" => node.transposes[0] = attribute.int != 0,
            "transB" => node.transposes[1] = attribute.int != 0,
            _ => {}
        }
        let path = parser.joined(&[&node.output, &attribute.name])?;
        for &graph in &attribute.graphs {
            parser.push(&mut self.subgraphs, (parser.joined(&[&path])?, graph))?;
        }

        let name = if kind == Attributes::Output { &node.output } else { &path };
        let may_be_weight = kind != Attributes::Settings;
        let mut add = |content| {
            parser.push(&mut self.constants, Constant { name: parser.joined(&[name])?, content, may_be_weight })
        };
        for tensor in attribute.tensors.drain(..) {
            add(tensor)?;
        }
        if kind != Attributes::Settings
            && let Some(data) = attribute.into_plain_data(message)?
        {
            add(data)?;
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
            "QuantizeLinear" | "DequantizeLinear" | "QLinearConv" | "QLinearMatMul" | "ConvInteger"
            | "MatMulInteger" => Some(Self::Quantized),
            _ => None,
        }
    }
}
