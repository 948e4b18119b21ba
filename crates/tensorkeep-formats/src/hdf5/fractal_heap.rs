//! The heap in which the newer index keeps an object's links or attributes, once there are more than a few.
//!
//! Its space is a table of blocks, whose size doubles with each row after the second. A block that is too large to
//! hold data directly is such a table in turn.

use hashbrown::HashMap;
use tensorkeep_core::{base::Result, io::Window};

use super::{
    btree,
    file::{File, damaged},
};

pub(super) struct FractalHeap<'a> {
    file: &'a File<'a>,
    /// The blocks in a row.
    width: u64,
    first_block_len: u64,
    largest_direct_len: u64,
    /// The bytes that an offset into the heap takes.
    offset_size: usize,
    root: u64,
    is_root_direct: bool,
    /// The address and length of each object that is too large for a block, by its number.
    huge: HashMap<u64, (u64, u64)>,
}

impl<'a> FractalHeap<'a> {
    pub(super) fn read(file: &'a File<'a>, address: u64) -> Result<Self> {
        let mut header = file.signed(address, b"FRHP")?;
        let (_version, _id_len, filters_len) = (header.u8()?, header.u16()?, header.u16()?);
        let (_flags, _largest_object, _next_huge) = (header.u8()?, header.u32()?, header.length()?);
        let huge_tree = header.optional_address()?;
        let statistics = 9 * file.length_size + file.address_size;
        header.skip(statistics as u64)?;
        let (width, first_block_len, largest_direct_len) = (header.u16()?.into(), header.length()?, header.length()?);
        let (offset_bits, _first_rows) = (header.u16()?, header.u16()?);
        let (root, rows) = (header.address()?, header.u16()?);
        let is_sound = width > 0 && (1..=largest_direct_len.min(u32::MAX.into())).contains(&first_block_len);
        if filters_len > 0 || !is_sound {
            return Err(damaged("fractal heap"));
        }
        header.checksum("fractal heap")?;

        let mut huge = HashMap::new();
        for record in huge_tree.map(|tree| btree::records_v2(file, tree)).transpose()?.unwrap_or_default() {
            let mut record = file.fields(record);
            let place = (record.address()?, record.length()?);
            huge.insert(record.length()?, place);
        }
        let (offset_size, is_root_direct) = (offset_bits.div_ceil(8).into(), rows == 0);
        Ok(Self { file, width, first_block_len, largest_direct_len, offset_size, root, is_root_direct, huge })
    }

    pub(super) fn object(&self, id: Window) -> Result<Window> {
        let mut id = self.file.fields(id);
        let first = id.u8()?;
        let (address, len) = match first >> 4 {
            0 => (self.address_of(id.uint(self.offset_size)?)?, id.uint(id.remaining() as usize)?),
            1 => *self.huge.get(&id.uint(id.remaining() as usize)?).ok_or_else(|| damaged("fractal heap"))?,
            // A tiny object is inside its id.
            2 => return id.skip(u64::from(first & 0xf) + 1),
            _ => return Err(damaged("fractal heap")),
        };
        self.file.load(address, len)
    }

    /// Offsets count the blocks' own headers too.
    fn address_of(&self, mut offset: u64) -> Result<u64> {
        let (mut block, mut is_direct) = (self.root, self.is_root_direct);
        while !is_direct {
            let first_row_len = self.width * self.first_block_len;
            let (row, row_start, block_len) = match (offset / first_row_len).checked_ilog2() {
                None => (0, 0, self.first_block_len),
                Some(doublings) => (doublings + 1, first_row_len << doublings, self.first_block_len << doublings),
            };
            let entry = u64::from(row) * self.width + (offset - row_start) / block_len;
            let mut table = self.file.signed(block, b"FHIB")?;
            let address_size = self.file.address_size as u64;
            table.skip(1 + address_size + self.offset_size as u64 + entry * address_size)?;
            block = table.address()?;
            offset = (offset - row_start) % block_len;
            is_direct = block_len <= self.largest_direct_len;
        }
        Ok(block.saturating_add(offset))
    }
}
