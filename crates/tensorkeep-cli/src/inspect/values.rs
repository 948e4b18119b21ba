//! The tree of values as short lines.

use tensorkeep::Value;

/// A branch that takes more characters than this gets a line for each of its members.
const LONGEST_INLINE: usize = 90;
/// Below this depth, a branch keeps to one line however much of it is cut.
const DEEPEST_PATH: usize = 2;

pub(super) fn lines(values: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    if !values.is_empty() {
        add_lines(values, &mut Vec::new(), &mut lines);
    }
    lines
}

fn add_lines<'a>(value: &'a Value, path: &mut Vec<&'a str>, lines: &mut Vec<String>) {
    let mut text = String::new();
    inline(value, &mut text);
    let opens = path.is_empty() || (text.len() > LONGEST_INLINE && path.len() < DEEPEST_PATH);
    let label = if path.is_empty() { String::new() } else { path.join(".") + ": " };
    match value {
        Value::Object { class, content } if opens && matches!(**content, Value::Map(_)) => {
            lines.push(label + class);
            add_lines(content, path, lines);
        }
        Value::Map(entries) if opens => {
            for (key, child) in entries {
                path.push(key);
                add_lines(child, path, lines);
                path.pop();
            }
        }
        _ => lines.push(label + &text),
    }
}

/// Stops adding members once the text is longer than any line.
fn inline(value: &Value, text: &mut String) {
    match value {
        Value::Bool(value) => *text += &value.to_string(),
        Value::Int(value) => *text += &value.to_string(),
        Value::Float(value) => *text += &format!("{value:?}"),
        Value::Text(value) => *text += &format!("\"{value}\""),
        Value::Bytes(bytes) => *text += &format!("<{} bytes>", bytes.len()),
        Value::Tensor(tensor) => *text += &format!("<{} {:?}>", tensor.dtype(), tensor.shape()),
        Value::List(items) => members(['[', ']'], items.iter().map(|item| (None, item)), text),
        Value::Map(entries) => members(['{', '}'], entries.iter().map(|(key, value)| (Some(key), value)), text),
        Value::Object { class, content } => {
            text.extend([class, " "]);
            inline(content, text);
        }
        _ => *text += "null",
    }
}

fn members<'a>(
    [open, close]: [char; 2],
    members: impl Iterator<Item = (Option<&'a String>, &'a Value)>,
    text: &mut String,
) {
    text.push(open);
    for (index, (key, value)) in members.enumerate() {
        if text.len() > 4 * LONGEST_INLINE {
            return;
        }
        text.extend((index > 0).then_some(", "));
        text.extend(key.into_iter().flat_map(|key| [key, ": "]));
        inline(value, text);
    }
    text.push(close);
}
