//! The two kinds of array that index chunks by number. Long runs of their entries are cut into pages, and a bitmap
//! says which pages were ever written.

use tensorkeep_core::{base::Result, io::Window};

use super::file::{Fields, File, damaged};

const CHECKSUM_LEN: u64 = 4;

/// Each entry that is stored, with its number.
pub(super) type Entries = Vec<(u64, Window)>;

/// The index of a dataset that can't grow without limit.
pub(super) fn fixed(file: &File<'_>, header: u64) -> Result<Entries> {
    let mut header = file.signed(header, b"FAHD")?;
    let [_version, _client, entry_len, page_bits] = header.array()?;
    let (count, block) = (header.length()?, header.optional_address()?);
    header.checksum("chunk index")?;

    let mut reader = Reader::new(file, entry_len, page_bits)?;
    if let Some(address) = block {
        let mut block = reader.block(address, b"FADB")?;
        let bitmap = block.bytes(reader.page_count(count).div_ceil(8))?;
        reader.read_data(address, block, 0, count, |page| is_set(&bitmap, page))?;
    }
    Ok(reader.entries)
}

/// The index of a dataset with one unlimited axis.
///
/// The first entries are in an index block. Groups of data blocks follow, each with twice the entries of the last.
/// The index block has the addresses of the first groups' blocks. Each later group has a secondary block for its own.
pub(super) fn extensible(file: &File<'_>, header: u64) -> Result<Entries> {
    let mut header = file.signed(header, b"EAHD")?;
    let [_version, _client, entry_len, count_bits, first_count, least_count, least_blocks, page_bits] =
        header.array()?;
    let _statistics = header.skip(6 * file.length_size as u64)?;
    let index = header.optional_address()?;
    header.checksum("chunk index")?;
    if !least_count.is_power_of_two() || !least_blocks.is_power_of_two() || !(8..63).contains(&count_bits) {
        return Err(damaged("chunk index"));
    }

    let mut reader = Reader::new(file, entry_len, page_bits)?;
    let Some(index) = index else { return Ok(reader.entries) };
    let mut index = reader.block(index, b"EAIB")?;
    reader.read_run(&mut index, 0, first_count.into())?;
    let offset_len = count_bits.div_ceil(8).into();
    let mut first = u64::from(first_count);
    for number in 0..=u32::from(count_bits) - least_count.ilog2() {
        let (blocks, count) = (1 << (number / 2), u64::from(least_count) << number.div_ceil(2));
        let group = Group { first, blocks, count, offset_len };
        if number < 2 * least_blocks.ilog2() {
            reader.read_group(&group, &mut index, None)?;
        } else if let Some(secondary) = index.optional_address()? {
            let mut secondary = reader.block(secondary, b"EASB")?;
            secondary.skip(offset_len)?;
            let bitmap = secondary.bytes(blocks * reader.page_count(count).div_ceil(8))?;
            reader.read_group(&group, &mut secondary, Some(&bitmap))?;
            secondary.checksum("chunk index")?;
        }
        first += blocks * count;
    }
    index.checksum("chunk index")?;
    Ok(reader.entries)
}

/// Data blocks of one size in an extensible array.
struct Group {
    /// The number of its first entry.
    first: u64,
    blocks: u64,
    /// The entries in each block.
    count: u64,
    /// The bytes in which a block repeats its place in the array.
    offset_len: u64,
}

struct Reader<'a> {
    file: &'a File<'a>,
    entry_len: u64,
    /// The entries in a page.
    page_len: u64,
    entries: Entries,
}

impl<'a> Reader<'a> {
    fn new(file: &'a File<'a>, entry_len: u8, page_bits: u8) -> Result<Self> {
        if entry_len == 0 || page_bits > 32 {
            return Err(damaged("chunk index"));
        }
        Ok(Self { file, entry_len: entry_len.into(), page_len: 1 << page_bits, entries: Vec::new() })
    }

    /// A block, past what all of them start with.
    fn block(&self, address: u64, signature: &[u8; 4]) -> Result<Fields<'a>> {
        let mut block = self.file.signed(address, signature)?;
        let (_version, _client, _header) = (block.u8()?, block.u8()?, block.address()?);
        Ok(block)
    }

    /// Zero for a block that is short enough to hold its `count` entries itself.
    fn page_count(&self, count: u64) -> u64 {
        if count > self.page_len { count.div_ceil(self.page_len) } else { 0 }
    }

    fn read_group(&mut self, group: &Group, addresses: &mut Fields<'_>, bitmap: Option<&[u8]>) -> Result<()> {
        let pages = self.page_count(group.count);
        for number in 0..group.blocks {
            let Some(address) = addresses.optional_address()? else { continue };
            let mut block = self.block(address, b"EADB")?;
            block.skip(group.offset_len)?;
            let is_written = |page| bitmap.is_none_or(|bitmap| is_set(bitmap, number * pages + page));
            self.read_data(address, block, group.first + number * group.count, group.count, is_written)?;
        }
        Ok(())
    }

    /// Reads the rest of the data `block` at `address`, and the pages that follow it.
    fn read_data(
        &mut self,
        address: u64,
        mut block: Fields<'_>,
        first: u64,
        count: u64,
        is_written: impl Fn(u64) -> bool,
    ) -> Result<()> {
        let pages = self.page_count(count);
        if pages == 0 {
            self.read_run(&mut block, first, count)?;
        }
        block.checksum("chunk index")?;
        let page_size = self.page_len * self.entry_len + CHECKSUM_LEN;
        for number in (0..pages).filter(|&number| is_written(number)) {
            let mut page =
                self.file.at((address + block.position()).saturating_add(number.saturating_mul(page_size)))?;
            let before = number * self.page_len;
            self.read_run(&mut page, first + before, self.page_len.min(count - before))?;
            page.checksum("chunk index")?;
        }
        Ok(())
    }

    fn read_run(&mut self, fields: &mut Fields<'_>, first: u64, count: u64) -> Result<()> {
        let run = Window::memory(fields.bytes(count * self.entry_len)?);
        for number in 0..count {
            self.file.push(&mut self.entries, (first + number, run.slice(number * self.entry_len, self.entry_len)?))?;
        }
        Ok(())
    }
}

/// The highest bit of a byte comes first.
fn is_set(bitmap: &[u8], bit: u64) -> bool {
    bitmap.get((bit / 8) as usize).is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0)
}
