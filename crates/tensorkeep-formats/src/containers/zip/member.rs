//! What a zip archive's directory says of its members.

use std::ops::Range;

use rawzip::CompressionMethod;
use tensorkeep_core::base::{Budget, Result, malformed, unsupported};

use super::records::LocalHeader;

/// The memory that a member takes in an archive and as a storage, beside its name.
const MEMBER_COST: u64 = 256;

#[derive(Clone)]
pub(super) struct Member {
    /// Its place in the archive's [`Names`].
    pub(super) name: Range<u32>,
    pub(super) header: u64,
    /// Where the next member or the directory starts.
    pub(super) limit: u64,
    pub(super) packed_len: u64,
    pub(super) len: u64,
    pub(super) crc: u32,
    pub(super) method: CompressionMethod,
    pub(super) encrypted: bool,
}

impl Member {
    pub(super) fn check(&self, names: &Names) -> Result<()> {
        /// No deflate stream unpacks to more than this many times its size.
        const BEST_RATIO: u64 = 1032;
        let end = self.header.saturating_add(LocalHeader::LEN).saturating_add(self.packed_len);
        let plausible = match self.method {
            CompressionMethod::STORE => self.encrypted || self.len == self.packed_len,
            CompressionMethod::DEFLATE => self.len / BEST_RATIO <= self.packed_len,
            _ => true,
        };
        if end > self.limit || !plausible {
            let name = names.of(self);
            return Err(malformed!("the archive's member `{name}` is not where the zip directory says"));
        }
        Ok(())
    }
}

/// The members' names, end to end. A checkpoint has a member for each tensor, too many to allocate one by one.
#[derive(Default)]
pub(super) struct Names(String);

impl Names {
    /// Adds the name of a new member, and spends what both take.
    pub(super) fn add(&mut self, name: &[u8], budget: &Budget) -> Result<Range<u32>> {
        let start = self.0.len();
        match str::from_utf8(name) {
            Ok(text) if !name.contains(&b'\\') => self.0 += text,
            // Archivers on Windows have used backslashes.
            _ => self.0 += &String::from_utf8_lossy(name).replace('\\', "/"),
        }
        budget.spend(2 * (self.0.len() - start) as u64 + MEMBER_COST)?;
        let end = u32::try_from(self.0.len()).map_err(|_| unsupported!("the archive has over 4 GiB of names"))?;
        Ok(start as u32..end)
    }

    pub(super) fn of(&self, member: &Member) -> &str {
        &self.0[member.name.start as usize..member.name.end as usize]
    }
}
