//! The library's advice, as Python spells it.

use std::fmt::Display;

use serde_json::Value;
use tensorkeep::{
    Error, Remedy, Rules, Warning,
    text::{Escaped, Wording},
};

pub(crate) const PYTHON: Wording = Wording {
    allow_partial: "allow_partial=True",
    allow_unused: "allow_unused=True",
    infer_rules: "infer_rules=True",
    keep_rotary_rows: "keep_rotary_rows=True",
    skip_wrong_shapes: "skip_wrong_shapes=True",
    cast_to_module: "cast=True",
    no_rules: "Rules()",
    calls,
    warning,
};

pub(crate) fn error(error: &Error) -> String {
    with_arguments(error, error.remedies())
}

pub(crate) fn warnings(warnings: &[Warning]) -> Vec<String> {
    warnings.iter().map(warning).collect()
}

fn warning(warning: &Warning) -> String {
    if let Warning::IdleRule { json: Some(json), .. } = warning
        && let Ok(rule) = serde_json::from_str(json)
    {
        return format!("the rule {} matched nothing", Escaped(call(&rule)));
    }
    with_arguments(warning, warning.remedy())
}

/// The alternate form of `message` leaves its remedies out.
fn with_arguments(message: &dyn Display, remedies: impl IntoIterator<Item = Remedy>) -> String {
    remedies.into_iter().fold(format!("{message:#}"), |text, remedy| format!("{text}; {}", as_argument(remedy)))
}

fn as_argument(remedy: Remedy) -> String {
    match remedy {
        Remedy::SkipChecksums => "to read it anyway, pass `checksums=False`".into(),
        Remedy::RaiseLimit(name) => format!("if you trust it, pass `limits={{\"{name}\": N}}`"),
        Remedy::AllTensors => "to keep them, open it with `all_tensors=True`".into(),
        Remedy::Allow(kind) => format!("to go ahead anyway, pass `allow=\"{kind}\"`"),
        Remedy::Overwrite => "to replace it, pass `overwrite=True`".into(),
        Remedy::Shard => "for a folder of shards, pass `max_shard_size`".into(),
        Remedy::Values(true) => "to save the values too, pass `values=True`".into(),
        Remedy::Values(false) => "to leave the values out, pass `values=False`".into(),
        Remedy::Include => "to copy it, pass `include`".into(),
        Remedy::SetConfig => "to change a key, pass `config={KEY: value}`".into(),
        Remedy::KeepStructure => "to keep the rest of the file, pass `keep_structure=True`".into(),
        Remedy::Drop => "leave it out, as `Rules.drop` does".into(),
        Remedy::Cast(_, to) => format!("cast them to {to}, as `Rules.cast` does"),
        Remedy::Dequantize => "dequantize it first, with `Rules.dequantize`".into(),
        Remedy::AdapterRules => {
            "if the base uses other names, pass rules that rename it to the adapter's as `through`".into()
        }
        Remedy::Merge => "merge the adapter into the base instead, with `Rules.lora`".into(),
        Remedy::Fit => "get the rules from `tensorkeep.fit`, with a .bpk of your model as the target".into(),
        other => other.to_string(),
    }
}

pub(crate) fn calls(rules: &Rules) -> Vec<String> {
    match serde_json::to_value(rules) {
        Ok(Value::Array(rules)) => rules.iter().map(|rule| format!(".{}", call(rule))).collect(),
        // An adapter that was opened from memory has no path to give.
        _ => vec![".…".into()],
    }
}

/// A rule's data is a map from its method's name to the arguments.
fn call(rule: &Value) -> String {
    let Some((method, given)) = rule.as_object().and_then(|rule| rule.iter().next()) else { return literal(rule) };
    let is_pattern = |fields: &serde_json::Map<_, _>| fields.contains_key("regex") || fields.contains_key("exact");
    let Some(fields) = given.as_object().filter(|fields| !is_pattern(fields)) else {
        return format!("{method}({})", literal(given));
    };
    let positional: &[&str] = match method.as_str() {
        "cast" => &["to", "matching"],
        "rename" => &["from", "to"],
        "split" | "join" => &["from", "axis", "to"],
        "permute" => &["matching", "axes"],
        "reshape" => &["matching", "shape"],
        "convention" => &["matching", "is"],
        "tie" => &["name", "to"],
        _ => &["matching", "adapter"],
    };
    let mut arguments: Vec<_> = positional.iter().filter_map(|key| fields.get(*key)).map(literal).collect();
    for (key, value) in fields.iter().filter(|(key, _)| !positional.contains(&key.as_str())) {
        match key.as_str() {
            "floats_only" => {}
            "from" => arguments.push(format!("only_from={}", literal(value))),
            _ => arguments.push(format!("{key}={}", literal(value))),
        }
    }
    if method == "cast" && !fields.contains_key("floats_only") {
        arguments.push("floats_only=False".into());
    }
    format!("{method}({})", arguments.join(", "))
}

fn literal(value: &Value) -> String {
    let joined = |items: Vec<String>| items.join(", ");
    match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::String(text) if is_better_raw(text) => format!("r\"{text}\""),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(literal).collect())),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{}: {}", Value::from(&**key), literal(value)));
            format!("{{{}}}", joined(fields.collect()))
        }
        // JSON's numbers and strings are Python's too.
        other => other.to_string(),
    }
}

fn is_better_raw(text: &str) -> bool {
    text.contains('\\') && !text.ends_with('\\') && text.chars().all(|c| c.is_ascii_graphic() && c != '"')
}
