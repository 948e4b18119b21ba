//! From a model to the tensors of its graph, of all its subgraphs and of its functions.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{DType, ErrorKind, Result},
    io::{Folder, Window},
    tensor::{Storage, Tensor},
};

use super::{
    attribute::Content,
    graph::{Constant, Graph, Node, Operation},
    layers,
    protobuf::{Field, Parser, Span},
    tensor::{self, ExternalFiles, TensorProto},
};
use crate::{Contents, Format, Opening, Value, common::cost};

/// A constant that is no weight is a shape, an axis or a factor if it has up to this many elements, and else a table.
const SMALL_CONSTANT: usize = 64;

/// `folder` is the one that the file is in, where external data may be.
pub(crate) fn read(file: &Window, folder: Option<&dyn Folder>, opening: &Opening) -> Result<Contents> {
    let Reader { files, mut checkpoint, tables, literals, .. } = Reader::read(file, folder, opening)?;
    let stored = file.len().saturating_add(files.stored_len());
    opening.check_expansion(checkpoint.tensors(), stored)?;
    if !tables.is_empty() {
        checkpoint.values.push_entry("constants", Value::Map(tables));
    }
    checkpoint.origin.graph_literals = Some(literals);
    checkpoint.set_format(Format::Onnx);
    Ok(checkpoint)
}

/// The paths of the files that a model keeps its data in. None of them is opened.
pub(crate) fn external_files(file: &Window, opening: &Opening) -> Result<HashSet<String>> {
    Ok(Reader::read(file, None, opening)?.files.locations)
}

struct Reader<'a> {
    parser: Parser,
    files: ExternalFiles<'a>,
    opening: &'a Opening,
    checkpoint: Contents,
    /// Of all the graphs.
    nodes: Vec<Node>,
    /// The inputs of quantized operations, in the graphs read so far.
    quantized: HashSet<String>,
    /// The large constants that are no weights, and the tensors of strings.
    tables: Vec<(String, Value)>,
    /// The small constants that are no weights, and the bytes of all text.
    literals: Vec<Tensor>,
    /// The names of the tables and the literals.
    constant_names: HashSet<String>,
}

impl<'a> Reader<'a> {
    fn read(file: &Window, folder: Option<&'a dyn Folder>, opening: &'a Opening) -> Result<Self> {
        let mut reader = Self {
            parser: Parser::new(file, &opening.index),
            files: ExternalFiles::new(folder),
            opening,
            checkpoint: Contents::new(),
            nodes: Vec::new(),
            quantized: HashSet::new(),
            tables: Vec::new(),
            literals: Vec::new(),
            constant_names: HashSet::new(),
        };
        reader.read_model()?;
        Ok(reader)
    }

    fn read_model(&mut self) -> Result<()> {
        let (mut model, mut graph, mut functions) = (self.parser.whole_file(), None, Vec::new());
        while let Some(field) = self.parser.next_field(&mut model)? {
            match field {
                (7, Field::Span(span)) => graph = Some(span),
                (14, Field::Span(span)) => {
                    let (key, value) = self.parser.pair(span)?;
                    self.checkpoint.metadata.insert(key, value);
                }
                (25, Field::Span(span)) => self.parser.push(&mut functions, span)?,
                _ => {}
            }
        }
        let graph = Graph::parse(&mut self.parser, graph.ok_or(ErrorKind::Truncated { missing: None })?)?;
        self.read_graph(graph, None, 1)?;

        // A function has names of its own, so its nodes say nothing of the graph's tensors.
        layers::mark_layouts(&mut self.checkpoint, &self.nodes);
        self.checkpoint.origin.likely_names =
            layers::likely_names(&self.checkpoint, &self.nodes, &self.opening.index)?.into();
        for function in functions {
            let (name, body) = Graph::parse_function(&mut self.parser, function)?;
            self.read_graph(body, Some(&name), 1)?;
        }
        Ok(())
    }

    /// `scope` is the name of a subgraph or a function. Those that lie side by side may use the same names.
    fn read_graph(&mut self, graph: Graph, scope: Option<&str>, depth: usize) -> Result<()> {
        self.opening.limits.check_nesting(depth)?;
        for node in graph.nodes {
            if node.operation == Some(Operation::Quantized) {
                self.quantized.extend(node.inputs);
            } else {
                self.parser.push(&mut self.nodes, node)?;
            }
        }
        for span in graph.initializers {
            let proto = TensorProto::parse(&mut self.parser, span)?;
            let name = proto.name.clone();
            match proto.into_value(&self.parser, &mut self.files)? {
                Value::Tensor(tensor) => self.add_weight(*tensor, &name, scope)?,
                strings => self.add_text(span, Some(strings), &name, scope)?,
            }
        }
        for span in graph.sparse_initializers {
            let tensor = tensor::sparse(&mut self.parser, span)?;
            let name = tensor.name.clone();
            self.add_weight(tensor, &name, scope)?;
        }
        for constant in graph.constants {
            self.add_constant(constant, scope)?;
        }
        for (name, span) in graph.subgraphs {
            let subgraph = Graph::parse(&mut self.parser, span)?;
            self.read_graph(subgraph, Some(&name), depth + 1)?;
        }
        Ok(())
    }

    fn add_constant(&mut self, constant: Constant, scope: Option<&str>) -> Result<()> {
        let Constant { name, content, may_be_weight } = constant;
        let tensor = match content {
            Content::Numbers(tensor) => *tensor,
            Content::Sparse(span) => tensor::sparse(&mut self.parser, span)?,
            Content::Text(span) => return self.add_text(span, None, &name, scope),
            Content::Dense(span) => {
                let mut proto = TensorProto::parse(&mut self.parser, span)?;
                proto.name.clone_from(&name);
                match proto.into_value(&self.parser, &mut self.files)? {
                    Value::Tensor(tensor) => *tensor,
                    strings => return self.add_text(span, Some(strings), &name, scope),
                }
            }
        };
        if may_be_weight && (looks_like_weight(&tensor) || self.quantized.contains(&name)) {
            return self.add_weight(tensor, &name, scope);
        }
        let name = self.claim_constant_name(&name, scope)?;
        if tensor.element_count() <= SMALL_CONSTANT {
            return self.add_literal(tensor, &name);
        }
        self.opening.index.spend(cost::tensor(&tensor))?;
        self.parser.push(&mut self.tables, (name, Value::Tensor(tensor.into())))
    }

    fn add_weight(&mut self, tensor: Tensor, name: &str, scope: Option<&str>) -> Result<()> {
        // The graph itself may use a name only once.
        let name = match scope {
            Some(scope) => self.free_name(name, scope, |name| self.checkpoint.contains(name))?,
            None => name.into(),
        };
        self.opening.add(&mut self.checkpoint, tensor.named(name))
    }

    /// `message` is what holds the text, and `strings` its value if it is a tensor.
    fn add_text(&mut self, message: Span, strings: Option<Value>, name: &str, scope: Option<&str>) -> Result<()> {
        let name = self.claim_constant_name(name, scope)?;
        self.add_literal(Tensor::bytes_of(Storage::stored(self.parser.window(message)?, None))?, &name)?;
        match strings {
            Some(strings) => self.parser.push(&mut self.tables, (name, strings)),
            None => Ok(()),
        }
    }

    fn add_literal(&mut self, tensor: Tensor, name: &str) -> Result<()> {
        let tensor = tensor.named(self.parser.joined(&["constants", name])?);
        self.opening.index.spend(cost::tensor(&tensor))?;
        self.parser.push(&mut self.literals, tensor)
    }

    fn claim_constant_name(&mut self, name: &str, scope: Option<&str>) -> Result<String> {
        let name = self.free_name(name, scope.unwrap_or("graph"), |name| self.constant_names.contains(name))?;
        self.constant_names.insert(self.parser.joined(&[&name])?);
        Ok(name)
    }

    /// `name`, or if that is taken, the name under its scope. Scopes can be namesakes too, and then a number follows.
    fn free_name(&self, name: &str, scope: &str, is_taken: impl Fn(&str) -> bool) -> Result<String> {
        if !is_taken(name) {
            return Ok(name.into());
        }
        let mut candidate = self.parser.joined(&[scope, name])?;
        let mut number = 0_u64;
        while is_taken(&candidate) {
            number += 1;
            candidate = self.parser.joined(&[scope, name, &number.to_string()])?;
        }
        Ok(candidate)
    }
}

/// Weights are floats or narrow codes. A graph's own shapes, indexes and masks have the types below, and its factors
/// have no axis.
fn looks_like_weight(tensor: &Tensor) -> bool {
    !tensor.shape().is_empty() && !matches!(tensor.dtype(), DType::I64 | DType::I32 | DType::Bool)
}
