//! Edits that keep a JSON document well formed.

use arbitrary::Arbitrary;
use serde_json::Value;

/// Each edit can double the size of a document.
pub const MOST_EDITS: usize = 8;

#[derive(Arbitrary, Debug)]
pub enum Node {
    Null,
    Flag(bool),
    Float(f32),
    Small(i8),
    Large(u64),
    Text(String),
    /// Another node of the same document.
    Copy(u16),
    /// The list or map that it is, less one member.
    Without(u8),
    /// The map that it is, with another node under a new key.
    With(String, u16),
}

pub fn edit_json(json: &[u8], node: u16, to: Node) -> Option<Vec<u8>> {
    let mut root: Value = serde_json::from_slice(json).ok()?;
    let pointers = pointers(&root, String::new());
    let pointer = |number: u16| &pointers[usize::from(number) % pointers.len()];
    let replacement = match to {
        Node::Null => Value::Null,
        Node::Flag(flag) => flag.into(),
        Node::Float(number) => number.into(),
        Node::Small(number) => number.into(),
        Node::Large(number) => number.into(),
        Node::Text(text) => text.into(),
        Node::Copy(other) => root.pointer(pointer(other))?.clone(),
        Node::With(key, other) => {
            let mut map = root.pointer(pointer(node))?.as_object()?.clone();
            map.insert(key, root.pointer(pointer(other))?.clone());
            map.into()
        }
        Node::Without(member) => {
            let whole = root.pointer(pointer(node))?;
            let mut members = members(whole);
            members.remove(usize::from(member).checked_rem(members.len())?);
            let members = members.into_iter().map(|(key, value)| (key, value.clone()));
            if whole.is_array() { members.map(|(_, value)| value).collect() } else { members.collect() }
        }
    };
    *root.pointer_mut(pointer(node))? = replacement;
    serde_json::to_vec(&root).ok()
}

fn members(node: &Value) -> Vec<(String, &Value)> {
    match node {
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Value::Object(entries) => entries.iter().map(|(key, value)| (key.clone(), value)).collect(),
        _ => Vec::new(),
    }
}

/// The JSON pointer of `node`, which is `own`, and of every node below it.
fn pointers(node: &Value, own: String) -> Vec<String> {
    let below = members(node)
        .into_iter()
        .flat_map(|(key, child)| pointers(child, format!("{own}/{}", key.replace('~', "~0").replace('/', "~1"))));
    below.chain([own.clone()]).collect()
}
