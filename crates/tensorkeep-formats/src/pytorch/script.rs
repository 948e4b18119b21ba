//! TorchScript's classes. Only their source code says which attributes are parameters and buffers.

use hashbrown::HashMap;
use tensorkeep_core::base::{Budget, Result};

use super::{
    members::{Key, Members},
    records::Records,
};
use crate::containers::pickle::{Id, Pickle};

/// For each module class, the place of each name among its parameters and then its buffers.
pub(super) type ScriptClasses = HashMap<String, HashMap<String, usize>>;

/// The memory that a name takes in those maps, beside its text.
const NAME_COST: u64 = 128;

pub(super) fn classes(archive: &impl Records, root: &str, budget: &Budget) -> Result<ScriptClasses> {
    let mut classes = ScriptClasses::new();
    for name in archive.names() {
        let Some(module) = name.strip_prefix(root).and_then(|path| path.strip_prefix("code/")?.strip_suffix(".py"))
        else {
            continue;
        };
        let code = archive.read(name)?.unwrap_or_default();
        let mut current = None;
        for line in String::from_utf8_lossy(&code).lines() {
            if let Some(class) = line.strip_prefix("class ") {
                let name = class.strip_suffix("(Module):").map(|class| format!("{}.{class}", module.replace('/', ".")));
                budget.spend(name.as_ref().map_or(0, String::len) as u64 + NAME_COST)?;
                current = name.map(|name| classes.entry(name).or_default());
            } else if let (Some(names), Some(("  __parameters__" | "  __buffers__", list))) =
                (&mut current, line.split_once(" = "))
            {
                for name in list.split('"').skip(1).step_by(2) {
                    budget.spend(name.len() as u64 + NAME_COST)?;
                    names.insert(name.into(), names.len());
                }
            }
        }
    }
    Ok(classes)
}

/// A list or dict, without the call around it by which TorchScript notes its type.
pub(super) fn untagged(pickle: &Pickle, id: Id) -> Id {
    let tagged = pickle.call(id).filter(|(function, _)| function.starts_with("torch.jit._pickle."));
    tagged.and_then(|(_, call)| call.args.first().copied()).unwrap_or(id)
}

/// If these are the members of a script module, names only what its `state_dict()` names, in that order.
pub(super) fn keep_to_state_dict(members: &mut Members<'_>, pickle: &Pickle, classes: &ScriptClasses) {
    let Some(ranks) = members.class.and_then(|class| classes.get(class)) else { return };
    let rank = |key: &Key| if let Key::Object(key) = *key { ranks.get(pickle.word(key)?).copied() } else { None };
    for member in &mut members.list {
        member.named = rank(&member.key).is_some()
            || pickle.call(member.value).is_some_and(|(class, _)| classes.contains_key(class));
    }
    members.list.sort_by_key(|member| rank(&member.key).unwrap_or(usize::MAX));
    members.is_module = true;
}
