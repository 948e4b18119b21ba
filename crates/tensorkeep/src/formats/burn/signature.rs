//! Telling Burn's old records by their first bytes.

pub(crate) fn is_record(_head: &[u8]) -> bool {
    false
}

pub(crate) fn is_bincode(_head: &[u8]) -> bool {
    false
}
