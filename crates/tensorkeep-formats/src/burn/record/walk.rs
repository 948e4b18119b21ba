//! From a record's tree to tensors and values, under the names that Burn 0.22 gives them.

use core::{fmt::Display, ops::Range};

use tensorkeep_core::{
    base::{Budget, Convention, DType, ParamId, Result, malformed, unsupported},
    io::Window,
    tensor::{Storage, Tensor},
};

use super::{
    numbers::{Kind, Numbers},
    tokens::Scalar,
    tree::Node,
};
use crate::{Contents, Format, Opening, Value, burn::params, common::ranges::tensor_at};

pub(crate) fn read(file: &Window, opening: &Opening) -> Result<Contents> {
    let budget = &opening.index;
    let root = Node::parse(file, &opening.limits, budget)?;
    let (metadata, item) =
        root.field("metadata").zip(root.field("item")).ok_or_else(|| malformed!("its Burn record has no `item`"))?;

    let mut walk = Walk { opening, metadata, budget, checkpoint: Contents::new(), values: Vec::new() };
    walk.node(item, "", None)?;
    let Walk { mut checkpoint, values, .. } = walk;
    if !values.is_empty() {
        checkpoint.values = Value::Map(values);
    }
    if let Some(version) = metadata.text_field("version") {
        checkpoint.metadata.extend([("producer".into(), "burn".into()), ("version".into(), version.into())]);
    }
    checkpoint.set_format(Format::BurnRecord);
    checkpoint.convention = Some(Convention::Burn);
    params::tie_by_id(&mut checkpoint);
    Ok(checkpoint)
}

struct Walk<'a> {
    opening: &'a Opening,
    metadata: &'a Node,
    budget: &'a Budget,
    checkpoint: Contents,
    /// By their whole paths, as a burnpack has its scalars.
    values: Vec<(String, Value)>,
}

impl Walk<'_> {
    /// `id` is that of the parameter which the node is, or is the optimizer's state for.
    fn node(&mut self, node: &Node, path: &str, id: Option<ParamId>) -> Result<()> {
        if let Some((id, data)) = node.text_field("id").zip(node.field("param")) {
            let tensor = self.tensor(data).unwrap_or_else(|| Err(malformed!("this parameter holds no tensor")));
            let tensor = tensor.and_then(|tensor| unless_in_doubt(tensor, data));
            return self.add(tensor, path, parse_id(id));
        }
        if let Some(tensor) = self.tensor(node) {
            return self.add(tensor, path, id);
        }
        match node {
            // Burn writes null for every constant.
            Node::Scalar(Scalar::Null) => Ok(()),
            Node::Scalar(Scalar::Bool(value)) => self.keep(path, Value::Bool(*value)),
            Node::Scalar(Scalar::Int(value)) => self.keep(path, Value::Int(*value)),
            Node::Scalar(Scalar::Float(value)) => self.keep(path, Value::Float(*value)),
            Node::Text(text) => self.keep(path, Value::Text(text.clone())),
            Node::Bytes(bytes) => {
                self.budget.spend(bytes.len())?;
                self.keep(path, Value::Bytes(bytes.to_vec()?))
            }
            Node::Numbers(numbers) => (numbers.starting_at(0)?.enumerate())
                .try_for_each(|(index, scalar)| self.child(&Node::Scalar(scalar?), path, index, id)),
            Node::List(items) => {
                items.iter().enumerate().try_for_each(|(index, item)| self.child(item, path, index, id))
            }
            Node::Map(fields) => fields.iter().try_for_each(|(key, field)| match optimizer_state(key, field) {
                Some((id, rank, state)) => {
                    let path = self.join(path, id.map_or_else(|| key.clone(), |id| id.to_string()))?;
                    self.child(&Node::Scalar(Scalar::Int(rank.into())), &path, "__rank", id)?;
                    self.node(state, &path, id)
                }
                None => self.child(field, path, key, id),
            }),
        }
    }

    fn child(&mut self, node: &Node, parent: &str, key: impl Display, id: Option<ParamId>) -> Result<()> {
        let path = self.join(parent, key)?;
        self.node(node, &path, id)
    }

    fn join(&mut self, parent: &str, key: impl Display) -> Result<String> {
        let path = if parent.is_empty() { key.to_string() } else { format!("{parent}.{key}") };
        self.budget.spend(path.len() as u64).map(|()| path)
    }

    fn keep(&mut self, path: &str, value: Value) -> Result<()> {
        self.budget.spend(size_of::<(String, Value)>() as u64)?;
        self.values.push((if path.is_empty() { "value" } else { path }.into(), value));
        Ok(())
    }

    fn add(&mut self, tensor: Result<Tensor>, path: &str, id: Option<ParamId>) -> Result<()> {
        let name = if path.is_empty() { "tensor" } else { path };
        let tensor = tensor.map_err(|error| error.at_tensor(name))?;
        self.opening.add(&mut self.checkpoint, Tensor { id, ..tensor.named(name) })
    }

    /// None unless the node has the fields of a tensor. A module may have fields of the same names, but no numbers.
    fn tensor(&self, node: &Node) -> Option<Result<Tensor>> {
        let shape = node.shape()?;
        let typed = |data: &Window, dtype: &Node| params::tensor(data, (0, data.len()), &dtype.to_cbor(), &shape);
        match (node.field("bytes").zip(node.field("dtype")), node.field("value")) {
            (Some((Node::Bytes(data), dtype)), _) => Some(typed(data, dtype)),
            (Some((Node::Numbers(bytes), dtype)), _) => Some(typed(&bytes.to_window(DType::U8), dtype)),
            (None, Some(Node::Numbers(values))) => Some(self.implied_dtype(values).and_then(|dtype| {
                let data = values.to_window(dtype);
                tensor_at(&data, (0, data.len()), dtype, &shape)
            })),
            _ => None,
        }
    }

    /// Before 0.14 a tensor had no type of its own, and the metadata named one Rust type for floats and one for ints.
    fn implied_dtype(&self, values: &Numbers) -> Result<DType> {
        let named = |field| {
            let name = self.metadata.text_field(field).and_then(|path| path.rsplit("::").next());
            let dtype = name.and_then(|name| name.parse::<DType>().ok());
            dtype
                .filter(|dtype| (8..=64).contains(&dtype.bits()))
                .ok_or_else(|| unsupported!("the record's {field} type is unknown: `{}`", name.unwrap_or_default()))
        };
        match values.kind {
            Kind::Bool => Ok(DType::Bool),
            Kind::Empty | Kind::Float => named("float"),
            // The bits of 16-bit floats look like this, and are far more common than integer parameters.
            Kind::Unsigned if named("float")?.bits() == 16 => named("float"),
            Kind::Unsigned | Kind::Signed => named("int"),
        }
    }
}

/// Before 0.14, a half-precision parameter of small integers is spelled as one of tiny floats is. Either reading would
/// be a guess, so it is only listed. An optimizer's state is always floats.
fn unless_in_doubt(parameter: Tensor, data: &Node) -> Result<Tensor> {
    /// As `F16`, these bits are all below 0.0005.
    const DOUBTFUL_BITS: Range<i128> = 1..0x1000;
    let Some(Node::Numbers(values)) = data.field("value") else { return Ok(parameter) };
    let is_half = matches!(parameter.dtype(), DType::F16 | DType::BF16);
    if !is_half || !DOUBTFUL_BITS.contains(&values.largest) {
        return Ok(parameter);
    }
    let bytes = Tensor::bytes_of(Storage::stored(values.to_window(DType::U16), None))?;
    Tensor::of_unknown_type("integers or half floats", bytes, parameter.shape)
}

/// The id, rank and state in an optimizer's entry `<id>: {V1: {Rank2: state}}`.
fn optimizer_state<'a>(key: &str, entry: &'a Node) -> Option<(Option<ParamId>, u8, &'a Node)> {
    let ("V1", ranked) = entry.variant()? else { return None };
    let (rank, state) = ranked.variant()?;
    Some((parse_id(key), rank.strip_prefix("Rank")?.parse().ok()?, state))
}

/// An id is the base32hex of 8 little-endian bytes, or in 0.14 of 6. The UUIDs before that give no id.
fn parse_id(text: &str) -> Option<ParamId> {
    let padding = match text.len() {
        13 => 1,
        10 => 2,
        _ => return None,
    };
    let digits = text.chars().try_fold(0u128, |bits, digit| Some(bits << 5 | u128::from(digit.to_digit(32)?)))?;
    let unused_bytes = 8 - text.len() * 5 / 8;
    Some(ParamId::from(((digits >> padding) as u64).swap_bytes() >> (8 * unused_bytes)))
}
