//! A group's links to its members, in any of the three ways to keep them.

use tensorkeep_core::{base::Result, io::Window};

use super::{
    btree,
    file::{File, damaged},
    fractal_heap::FractalHeap,
    object::{Kind, Object},
};

pub(super) enum Target {
    /// The address of an object's header.
    Object(u64),
    /// Another path in this file, which need not exist.
    Soft(String),
    /// An object in the file of this name.
    External(String),
}

/// The links by name, as h5py lists them.
pub(super) fn links(group: &Object<'_>) -> Result<Vec<(String, Target)>> {
    let file = group.file;
    let mut links = Vec::new();
    if let Some(mut table) = group.find(Kind::SymbolTable)? {
        links = symbol_table(file, table.address()?, table.address()?)?;
    }
    let mut messages = group.all(Kind::Link)?;
    if let Some(mut info) = group.find(Kind::LinkInfo)? {
        let [_version, flags] = info.array()?;
        let has_creation_order = flags & 1 != 0;
        info.skip(8 * u64::from(has_creation_order))?;
        if let (Some(heap), tree) = (info.optional_address()?, info.address()?) {
            let heap = FractalHeap::read(file, heap)?;
            // A record is the name's hash, and an id in the heap.
            for record in btree::records_v2(file, tree)? {
                file.push(&mut messages, heap.object(record.slice(4, 7)?)?)?;
            }
        }
    }
    for message in messages {
        file.push(&mut links, link(file, message)?)?;
    }
    links.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(links)
}

fn link(file: &File<'_>, message: Window) -> Result<(String, Target)> {
    let mut fields = file.fields(message);
    let [_version, flags] = fields.array()?;
    let kind = if flags & 0x08 != 0 { fields.u8()? } else { 0 };
    let (has_creation_order, has_character_set) = (flags & 0x04 != 0, flags & 0x10 != 0);
    fields.skip(8 * u64::from(has_creation_order) + u64::from(has_character_set))?;
    let name_len = fields.uint(1 << (flags & 3))?;
    let name = fields.text(name_len)?;
    let target = match kind {
        0 => Target::Object(fields.address()?),
        1 => {
            let len = fields.u16()?;
            Target::Soft(fields.text(len.into())?)
        }
        64 => {
            let (_len, _version) = (fields.u16()?, fields.u8()?);
            Target::External(fields.terminated_text()?)
        }
        _ => return Err(damaged("link")),
    };
    Ok((name, target))
}

/// The old way: a B-tree of nodes, whose entries give their names as offsets into a heap.
fn symbol_table(file: &File<'_>, tree: u64, heap: u64) -> Result<Vec<(String, Target)>> {
    const SOFT_LINK: u32 = 2;
    let mut heap = file.signed(heap, b"HEAP")?;
    let (_version, heap_len, _free_list) = (heap.u32()?, heap.length()?, heap.length()?);
    let heap = file.load(heap.address()?, heap_len)?;
    let text_at = |offset| file.fields(heap.slice(offset, heap_len.saturating_sub(offset))?).terminated_text();

    let mut links = Vec::new();
    btree::walk_v1(file, tree, file.length_size as u64, |_, node| {
        let mut node = file.signed(node, b"SNOD")?;
        let (_version, count) = (node.u16()?, node.u16()?);
        for _ in 0..count {
            let (name, address, kind, _reserved) = (node.length()?, node.address()?, node.u32()?, node.u32()?);
            let (soft_path, _unused) = (node.u32()?, node.skip(12)?);
            let target = match kind {
                SOFT_LINK => Target::Soft(text_at(soft_path.into())?),
                _ => Target::Object(address),
            };
            file.push(&mut links, (text_at(name)?, target))?;
        }
        Ok(())
    })?;
    Ok(links)
}
