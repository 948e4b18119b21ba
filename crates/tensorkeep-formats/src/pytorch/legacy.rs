//! The legacy container: five pickles, then each storage as a count of elements and their bytes.

use std::sync::Arc;

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Result, malformed, unsupported},
    io::{Cursor, Window},
    tensor::{Storage, Tensor},
};

use super::storage::{StorageId, Storages, class_name, missing, unknown_class};
use crate::{
    Opening,
    common::cost,
    containers::pickle::{self, Id, Node, Pickle},
};

const MAGIC_NUMBER: &str = "119547037146038801333356";
const PROTOCOL: i64 = 1001;

/// Whether a file that starts with this pickle is a legacy checkpoint.
pub(super) fn is_magic_number(first: &Pickle) -> bool {
    matches!(&first[first.root], Node::BigInt(digits) if &***digits == MAGIC_NUMBER)
}

/// The storages that follow the pickles, by key.
#[derive(Default)]
pub(super) struct Table {
    pub(super) storages: HashMap<Box<str>, Arc<Storage>>,
    /// Never so in this container, but a zip's storages can be put in a table too.
    pub(super) big_endian: bool,
}

pub(super) struct Sections {
    pub(super) main: Pickle,
    /// Where the main pickle starts in the file.
    pub(super) main_start: u64,
    pub(super) table: Table,
}

/// Reads on from after the magic number.
pub(super) fn read(file: &Window, input: &mut Cursor, opening: &Opening) -> Result<Sections> {
    let budget = &opening.index;
    let protocol = pickle::load(input, budget)?;
    if protocol.int(protocol.root) != Some(PROTOCOL) {
        return Err(unsupported!("it is a legacy PyTorch file of an unknown version"));
    }
    // The writer's byte order is of no account: this container is always little-endian.
    let _system = pickle::load(input, budget)?;
    let main_start = input.position();
    let main = pickle::load(input, budget)?;
    let keys = pickle::load(input, budget)?;
    let table = table(file, input.position(), &main, &keys, opening)?;
    Ok(Sections { main, main_start, table })
}

/// Each storage's length is the count before it in the file. The pickle supplies only the size of an element.
fn table(file: &Window, mut position: u64, main: &Pickle, keys: &Pickle, opening: &Opening) -> Result<Table> {
    let mut declared = HashMap::new();
    for (id, node) in main.nodes() {
        if let (&Node::Persistent(key), None) = (node, class_name(main, id)) {
            let storage = StorageId::parse(main, key)?;
            // Without the size of its elements, the storages after it can't be found.
            if let Some(class) = storage.unknown_class {
                return Err(unknown_class(class));
            }
            declared.entry(storage.key).or_insert(storage);
        }
    }
    let bad_keys = || malformed!("its list of storages doesn't match its tensors");
    let listed = keys.items(keys.root).ok_or_else(bad_keys)?.iter();
    let listed: Vec<_> =
        listed.map(|&key| declared.get(keys.word(key)?)).collect::<Option<_>>().ok_or_else(bad_keys)?;
    let byte_len = |storage: &StorageId<'_>, count: u64| count.saturating_mul(storage.dtype.width() as u64);

    listed.iter().fold(position, |position, storage| {
        file.will_read(position, 8);
        position.saturating_add(byte_len(storage, storage.count as u64)).saturating_add(8)
    });
    let mut table = Table::default();
    for (index, storage) in listed.iter().enumerate() {
        opening.index.spend(2 * cost::STORAGE + storage.key.len() as u64)?;
        if opening.lenient {
            // The counts may be the very thing that is damaged, and a storage whose count is wrong is not trusted.
            let len = byte_len(storage, storage.count as u64);
            if file.array(position).is_ok_and(|count| u64::from_le_bytes(count) == storage.count as u64) {
                let window = opening.reach(file, (position + 8).saturating_add(len))?.slice(position + 8, len)?;
                table.storages.insert(storage.key.into(), Storage::stored(window, None));
            }
            position = position.saturating_add(len).saturating_add(8);
            continue;
        }
        let stored = file
            .array(position)
            .and_then(|count| file.slice(position + 8, byte_len(storage, u64::from_le_bytes(count))));
        let window = stored.or_else(|error| {
            // The counts of the storages that are cut off are gone, but the pickle says what they should be.
            let rest = listed[index..].iter().map(|storage| byte_len(storage, storage.count as u64).saturating_add(8));
            file.require(rest.fold(position, u64::saturating_add)).and(Err(error))
        })?;
        position += 8 + window.len();
        table.storages.insert(storage.key.into(), Storage::stored(window, None));
    }
    Ok(table)
}

impl Storages for Table {
    fn resolve(&mut self, pickle: &Pickle, key: Id) -> Result<Tensor> {
        // A plain pickle has an empty table, and may have persistent ids of any form.
        if let Some(key) = pickle.word(key) {
            return Err(missing(key));
        }
        let id = StorageId::parse(pickle, key)?;
        id.over(self.storages.get(id.key).cloned(), self.big_endian)
    }
}

/// A storage that was pickled outside `torch.save`, and so is a whole legacy file of its own.
pub(super) fn embedded_storage(file: &Window, opening: &Opening) -> Result<Tensor> {
    let mut input = Cursor::new(file.clone());
    if is_magic_number(&pickle::load(&mut input, &opening.index)?) {
        let Sections { main, mut table, .. } = read(file, &mut input, opening)?;
        if let Node::Persistent(key) = main[main.root] {
            return table.resolve(&main, key);
        }
    }
    Err(malformed!("a pickled storage is not well formed"))
}
