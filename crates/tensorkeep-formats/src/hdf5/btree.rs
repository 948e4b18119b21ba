//! The two versions of B-tree. Nothing is looked up in one: all that it holds is listed.

use tensorkeep_core::{base::Result, io::Window};

use super::file::{Fields, File, damaged, size_for};

/// No tree of 64-bit addresses is deeper.
const DEEPEST: usize = 64;

/// Calls `visit` with the key before each child of a leaf in a version 1 tree, and with the child's address.
pub(super) fn walk_v1(
    file: &File<'_>,
    root: u64,
    key_len: u64,
    mut visit: impl FnMut(Fields<'_>, u64) -> Result<()>,
) -> Result<()> {
    let mut waiting = vec![(root, u8::MAX)];
    while let Some((address, parent_level)) = waiting.pop() {
        let mut node = file.signed(address, b"TREE")?;
        let (_kind, level, count) = (node.u8()?, node.u8()?, u64::from(node.u16()?));
        if level >= parent_level {
            return Err(damaged("B-tree"));
        }
        let (_left, _right) = (node.address()?, node.address()?);
        let entries_len = count * (key_len + file.address_size as u64);
        let mut entries = file.fields(file.load(address + node.position(), entries_len)?);
        for _ in 0..count {
            let (key, child) = (entries.skip(key_len)?, entries.address()?);
            match level {
                0 => visit(file.fields(key), child)?,
                _ => file.push(&mut waiting, (child, level))?,
            }
        }
    }
    Ok(())
}

/// The records of a version 2 tree.
pub(super) fn records_v2(file: &File<'_>, header: u64) -> Result<Vec<Window>> {
    let mut header = file.signed(header, b"BTHD")?;
    let [_version, _kind] = header.array()?;
    let (node_len, record_len, depth) = (header.u32()?.into(), header.u16()?.into(), header.u16()?.into());
    let [_split, _merge] = header.array()?;
    let (root, root_count, _total) = (header.optional_address()?, header.u16()?, header.length()?);
    header.checksum("B-tree")?;
    if record_len == 0 || depth > DEEPEST {
        return Err(damaged("B-tree"));
    }
    let sizes = CountSizes::new(file, node_len, record_len, depth);

    let mut records = Vec::new();
    let mut waiting = Vec::from_iter(root.map(|root| (root, u64::from(root_count), depth)));
    while let Some((address, count, depth)) = waiting.pop() {
        let mut node = file.signed(address, if depth == 0 { b"BTLF" } else { b"BTIN" })?;
        let [_version, _kind] = node.array()?;
        let mut own = file.fields(Window::memory(node.bytes(count.saturating_mul(record_len))?));
        for _ in 0..count {
            file.push(&mut records, own.skip(record_len)?)?;
        }
        if let Some(below) = depth.checked_sub(1) {
            for _ in 0..=count {
                let (child, count, _total) = (node.address()?, node.uint(sizes.own)?, node.uint(sizes.total[below])?);
                file.push(&mut waiting, (child, count, below))?;
            }
        }
        node.checksum("B-tree")?;
    }
    Ok(records)
}

/// The sizes of the counts beside a child's address. They aren't stored, but follow from what a node could hold.
struct CountSizes {
    /// For the child's own records.
    own: usize,
    /// For those of its whole subtree, by its depth.
    total: Vec<usize>,
}

impl CountSizes {
    fn new(file: &File<'_>, node_len: u64, record_len: u64, depth: usize) -> Self {
        /// A node's signature, version, kind and checksum.
        const FRAME: u64 = 10;
        let mut most_in_subtree = node_len.saturating_sub(FRAME) / record_len;
        let mut sizes = Self { own: size_for(most_in_subtree), total: vec![0] };
        for below in 0..depth {
            let pointer_len = (file.address_size + sizes.own + sizes.total[below]) as u64;
            let most = node_len.saturating_sub(FRAME + pointer_len) / (record_len + pointer_len);
            most_in_subtree = most_in_subtree.saturating_mul(most + 1).saturating_add(most);
            sizes.total.push(size_for(most_in_subtree));
        }
        sizes
    }
}
