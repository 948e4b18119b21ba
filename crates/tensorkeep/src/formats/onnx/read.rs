//! From a model to the tensors of its graph and of all its subgraphs.

use super::{
    graph::{Graph, Node},
    layers,
    protobuf::{Field, Parser, Span},
    tensor::{self, ExternalFiles, TensorProto},
};
use crate::{
    base::{ErrorKind, Result},
    checkpoint::{Checkpoint, Value},
    formats::{Format, Opening},
    io::{Folder, Window},
    tensor::Tensor,
};

/// Constants up to this many elements are a graph's own shapes, axes and factors. Larger ones may be weights.
const SMALL_CONSTANT: u64 = 64;

/// `folder` is the one that the file is in, where external data may be.
pub(crate) fn read(file: &Window, folder: Option<&dyn Folder>, opening: &Opening) -> Result<Checkpoint> {
    let mut reader = Reader {
        parser: Parser::new(file, &opening.index),
        files: ExternalFiles::new(folder),
        opening,
        checkpoint: Checkpoint::new(),
        nodes: Vec::new(),
        constants: Vec::new(),
    };
    reader.read_model()?;

    let Reader { files, mut checkpoint, nodes, constants, .. } = reader;
    opening.check_expansion(checkpoint.tensors(), file.len().saturating_add(files.stored_len()))?;
    if !constants.is_empty() {
        checkpoint.values.push_entry("constants", Value::Map(constants));
    }
    layers::mark_layouts(&mut checkpoint, &nodes);
    checkpoint.origin.likely_names = layers::likely_names(&checkpoint, &nodes, &opening.index)?.into();
    checkpoint.set_format(Format::Onnx);
    Ok(checkpoint)
}

struct Reader<'a> {
    parser: Parser,
    files: ExternalFiles<'a>,
    opening: &'a Opening,
    checkpoint: Checkpoint,
    /// Of all the graphs.
    nodes: Vec<Node>,
    constants: Vec<(String, Value)>,
}

impl Reader<'_> {
    fn read_model(&mut self) -> Result<()> {
        let (mut model, mut graph) = (self.parser.whole_file(), None);
        while let Some(field) = self.parser.next_field(&mut model)? {
            match field {
                (7, Field::Span(span)) => graph = Some(span),
                (14, Field::Span(span)) => {
                    let (key, value) = self.parser.pair(span)?;
                    self.checkpoint.metadata.insert(key, value);
                }
                _ => {}
            }
        }
        self.read_graph(graph.ok_or(ErrorKind::Truncated { missing: None })?, "graph", 1)
    }

    fn read_graph(&mut self, message: Span, name: &str, depth: usize) -> Result<()> {
        self.opening.limits.check_nesting(depth)?;
        let graph = Graph::parse(&mut self.parser, message)?;
        // Graphs that lie side by side may use the same names.
        let qualifier = (depth > 1).then_some(name);
        for span in graph.initializers {
            let proto = TensorProto::parse(&mut self.parser, span)?;
            let own_name = proto.name.clone();
            match proto.into_value(&self.parser, &mut self.files)? {
                Value::Tensor(tensor) => self.add(tensor.named(own_name), qualifier)?,
                strings => self.parser.push(&mut self.constants, (own_name, strings))?,
            }
        }
        for span in graph.sparse_initializers {
            let tensor = tensor::sparse(&mut self.parser, span)?;
            self.add(tensor, qualifier)?;
        }
        for (output, span) in graph.constants {
            let proto = TensorProto::parse(&mut self.parser, span)?;
            if proto.element_count() > SMALL_CONSTANT {
                let value = proto.into_value(&self.parser, &mut self.files)?;
                self.parser.push(&mut self.constants, (output, value))?;
            }
        }
        for node in graph.nodes {
            self.parser.push(&mut self.nodes, node)?;
        }
        for (name, span) in graph.subgraphs {
            self.read_graph(span, &name, depth + 1)?;
        }
        Ok(())
    }

    /// Adds a tensor under its own name, or if that is taken, under the `qualifier` of its subgraph.
    fn add(&mut self, mut tensor: Tensor, qualifier: Option<&str>) -> Result<()> {
        if let Some(qualifier) = qualifier
            && self.checkpoint.contains(tensor.name())
        {
            tensor.name = self.parser.joined(&[qualifier, tensor.name()])?.into();
        }
        self.opening.add(&mut self.checkpoint, tensor)
    }
}
