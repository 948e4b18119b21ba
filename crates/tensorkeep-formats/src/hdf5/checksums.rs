//! The two checksums of HDF5: one for the structures of its newer index, and one that a dataset may ask for.

/// Bob Jenkins's `lookup3` hash, with a seed of zero.
pub(super) fn lookup3(bytes: &[u8]) -> u32 {
    let mut state = [0xdead_beef_u32.wrapping_add(bytes.len() as u32); 3];
    let mut blocks = bytes.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        for (at, &byte) in block.iter().enumerate() {
            state[at / 4] = state[at / 4].wrapping_add(u32::from(byte) << (8 * (at % 4)));
        }
        if blocks.peek().is_some() { mix(&mut state) } else { finish(&mut state) }
    }
    state[2]
}

fn mix(state: &mut [u32; 3]) {
    for (round, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let (this, next, previous) = (round % 3, (round + 1) % 3, (round + 2) % 3);
        state[this] = state[this].wrapping_sub(state[previous]) ^ state[previous].rotate_left(rotation);
        state[previous] = state[previous].wrapping_add(state[next]);
    }
}

fn finish(state: &mut [u32; 3]) {
    for (round, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (this, previous) = ((round + 2) % 3, (round + 1) % 3);
        state[this] = (state[this] ^ state[previous]).wrapping_sub(state[previous].rotate_left(rotation));
    }
}

/// Whether `recorded` is the Fletcher-32 of the big-endian words in `bytes`.
pub(super) fn matches_fletcher32(bytes: &[u8], recorded: u32) -> bool {
    const MODULUS: u64 = 0xffff;
    let (mut sum, mut sum_of_sums) = (0, 0);
    // No run of this length overflows the sums.
    for run in bytes.chunks(1 << 20) {
        for word in run.chunks(2) {
            sum += u64::from(u16::from_be_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
            sum_of_sums += sum;
        }
        (sum, sum_of_sums) = (sum % MODULUS, sum_of_sums % MODULUS);
    }
    (u64::from(recorded & 0xffff) % MODULUS, u64::from(recorded >> 16) % MODULUS) == (sum, sum_of_sums)
}
