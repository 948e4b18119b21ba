//! A record's structure in memory, with its tensors' data left in the file.

use ciborium::Value as Cbor;
use tensorkeep_core::{
    base::{Budget, Limits, Result},
    io::Window,
};

use super::{
    numbers::Numbers,
    tokens::{Items, Scalar, Syntax, Token, Tokens},
};
use crate::burn::signature;

/// The fields under which a tensor has its data.
const DATA_FIELDS: [&str; 2] = ["bytes", "value"];

pub(super) enum Node {
    Scalar(Scalar),
    Text(String),
    Bytes(Window),
    Numbers(Numbers),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub(super) fn parse(file: &Window, limits: &Limits, budget: &Budget) -> Result<Self> {
        let head = file.slice(0, file.len().min(32))?.to_vec()?;
        let syntax = if signature::is_message_pack(&head) { Syntax::MessagePack } else { Syntax::Json };
        Parser { file, syntax, tokens: Tokens::new(file, syntax), limits, budget }.node(0, false)
    }

    pub(super) fn field(&self, name: &str) -> Option<&Self> {
        let Self::Map(fields) = self else { return None };
        fields.iter().find(|(key, _)| key == name).map(|(_, node)| node)
    }

    pub(super) fn text_field(&self, name: &str) -> Option<&str> {
        let Self::Text(text) = self.field(name)? else { return None };
        Some(text)
    }

    /// The name and content of an enum's variant.
    pub(super) fn variant(&self) -> Option<(&str, &Self)> {
        let Self::Map(fields) = self else { return None };
        let [(name, inner)] = &fields[..] else { return None };
        Some((name, inner))
    }

    pub(super) fn shape(&self) -> Option<Vec<usize>> {
        let Self::List(axes) = self.field("shape")? else { return None };
        let len = |axis: &Self| if let Self::Scalar(Scalar::Int(len)) = *axis { len.try_into().ok() } else { None };
        axes.iter().map(len).collect()
    }

    /// An element type, as a burnpack would hold it.
    pub(super) fn to_cbor(&self) -> Cbor {
        match self {
            Self::Scalar(Scalar::Int(value)) => (*value).into(),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => Cbor::Array(items.iter().map(Self::to_cbor).collect()),
            Self::Map(fields) => Cbor::Map(fields.iter().map(|(key, node)| (key[..].into(), node.to_cbor())).collect()),
            _ => Cbor::Null,
        }
    }
}

struct Parser<'a> {
    file: &'a Window,
    syntax: Syntax,
    tokens: Tokens,
    limits: &'a Limits,
    budget: &'a Budget,
}

impl Parser<'_> {
    fn node(&mut self, depth: usize, may_be_data: bool) -> Result<Node> {
        self.limits.check_nesting(depth)?;
        self.budget.spend(size_of::<(String, Node)>() as u64)?;
        match self.tokens.next()? {
            Token::Scalar(scalar) => Ok(Node::Scalar(scalar)),
            Token::Text(text) => self.tokens.text(&text, self.budget).map(Node::Text),
            Token::Bytes(bytes) => Ok(Node::Bytes(bytes)),
            Token::List(items) if may_be_data => self.numbers_or_list(items, depth),
            Token::List(items) => self.list(items, depth),
            Token::Map(items) => self.map(items, depth),
        }
    }

    fn numbers_or_list(&mut self, items: Items, depth: usize) -> Result<Node> {
        let start = self.tokens.position();
        match Numbers::scan(&mut self.tokens, self.file, self.syntax, items)? {
            Some(numbers) => Ok(Node::Numbers(numbers)),
            None => self.tokens.seek(start).and_then(|()| self.list(items, depth)),
        }
    }

    fn list(&mut self, mut items: Items, depth: usize) -> Result<Node> {
        let mut nodes = Vec::new();
        while self.tokens.has_more(&mut items)? {
            nodes.push(self.node(depth + 1, false)?);
        }
        nodes.shrink_to_fit();
        Ok(Node::List(nodes))
    }

    fn map(&mut self, mut items: Items, depth: usize) -> Result<Node> {
        let mut fields = Vec::new();
        while self.tokens.has_more(&mut items)? {
            let key = self.tokens.key(self.budget)?;
            let node = self.node(depth + 1, DATA_FIELDS.contains(&key.as_str()))?;
            fields.push((key, node));
        }
        fields.shrink_to_fit();
        Ok(Node::Map(fields))
    }
}
