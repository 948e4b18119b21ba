//! From codes to the bytes of blocks. Codes come four to a word, a byte each, so that all four move at once.

use crate::lanes::{MOST_LANES, Words};

/// Moves `count` bits of every byte from bit `from` to bit `to`, and clears the others.
#[inline(always)]
pub(super) fn moved<W: Words>(bytes: W, count: u32, from: u32, to: u32) -> W {
    (bytes >> from).masked(((1 << count) - 1) * 0x0101_0101) << to
}

/// The low four bits of two codes, in each byte.
#[inline(always)]
pub(super) fn nibbles<W: Words>(low: W, high: W) -> W {
    moved(low, 4, 0, 0) | moved(high, 4, 0, 4)
}

/// The blocks of one group, which are written field by field.
pub(super) struct Output<'a> {
    blocks: &'a mut [u8],
    block_len: usize,
    /// How many bytes of each block are done.
    written: usize,
}

impl<'a> Output<'a> {
    #[inline(always)]
    pub(super) fn new(blocks: &'a mut [u8], block_len: usize) -> Self {
        Self { blocks, block_len, written: 0 }
    }

    /// Appends the low 16 bits of each lane to its block.
    #[inline(always)]
    pub(super) fn push_half(&mut self, half: impl Words) {
        let mut lanes = [0; MOST_LANES];
        half.store(&mut lanes);
        self.scatter::<1, 2>(&[lanes]);
    }

    /// Appends each lane of the words to its block.
    #[inline(always)]
    pub(super) fn push<const N: usize>(&mut self, words: &[impl Words; N]) {
        let mut table = [[0; MOST_LANES]; N];
        for (word, lanes) in words.iter().zip(&mut table) {
            word.store(lanes);
        }
        self.scatter::<N, 4>(&table);
    }

    /// Not inlined, so that all kernels share it.
    #[inline(never)]
    fn scatter<const N: usize, const WIDTH: usize>(&mut self, table: &[[u32; MOST_LANES]; N]) {
        for (lane, block) in (0..MOST_LANES).zip(self.blocks.chunks_exact_mut(self.block_len)) {
            let (field, _) = block[self.written..][..N * WIDTH].as_chunks_mut::<WIDTH>();
            for (bytes, lanes) in field.iter_mut().zip(table) {
                bytes.copy_from_slice(&lanes[lane].to_le_bytes()[..WIDTH]);
            }
        }
        self.written += N * WIDTH;
    }
}
