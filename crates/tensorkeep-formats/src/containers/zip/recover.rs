//! Finding the members of a zip whose central directory is lost, by their own headers.

use hashbrown::HashMap;
use memchr::memmem;
use tensorkeep_core::{
    base::{Budget, Result},
    io::Window,
};

use super::{
    member::{Member, Names},
    records::{Descriptor, ENCRYPTED, HAS_DESCRIPTOR, LocalHeader},
};

const BLOCK: u64 = 1 << 20;
/// The memory that noting one signature takes, at most.
const SIGNATURE_COST: u64 = 64;

/// The members that are all there, with their checksums.
pub(super) fn members(file: &Window, names: &mut Names, budget: &Budget) -> Result<Vec<Member>> {
    let found = Signatures::find(file, budget)?;
    let mut members = Vec::new();
    let mut end_of_last = 0;
    for &offset in &found.headers {
        // A header inside another member is only data that looks like one.
        if offset < end_of_last {
            continue;
        }
        let Some((name, mut member)) = found.member_at(file, offset) else { continue };
        member.name = names.add(&name, budget)?;
        if member.check(names).is_ok() {
            end_of_last = member.limit;
            members.push(member);
        }
    }
    Ok(members)
}

/// Everything in a file that starts as a local header or a descriptor does.
#[derive(Default)]
struct Signatures {
    headers: Vec<u64>,
    /// By where the data that each describes would start. PyTorch puts a member's size only in its descriptor, so
    /// that is the one way from a header to it.
    descriptors: HashMap<u64, Descriptor>,
}

impl Signatures {
    fn find(file: &Window, budget: &Budget) -> Result<Self> {
        let mut found = Self::default();
        for start in (0..file.len()).step_by(BLOCK as usize) {
            // Blocks overlap, so that no descriptor is cut in two.
            let block = file.slice(start, (BLOCK + Descriptor::LONGEST).min(file.len() - start))?.to_vec()?;
            for at in memmem::find_iter(&block, b"PK").take_while(|&at| (at as u64) < BLOCK) {
                let (offset, record) = (start + at as u64, &block[at..]);
                if record.starts_with(&LocalHeader::SIGNATURE) {
                    budget.spend(SIGNATURE_COST)?;
                    found.headers.push(offset);
                } else if record.starts_with(&Descriptor::SIGNATURE) {
                    budget.spend(SIGNATURE_COST)?;
                    found.add_descriptor(offset, record);
                }
            }
        }
        Ok(found)
    }

    /// Nothing says whether a descriptor's sizes have 32 or 64 bits, so both readings are noted.
    fn add_descriptor(&mut self, offset: u64, record: &[u8]) {
        /// An empty member takes fewer bytes than this when deflated.
        const EMPTY_STREAM: u64 = 8;
        // A 64-bit descriptor also reads as a 32-bit one that unpacks to nothing, so it comes last and wins.
        for descriptor in [Descriptor::parse_32(record), Descriptor::parse_64(record)].into_iter().flatten() {
            let is_plausible = descriptor.len > 0 || descriptor.packed_len < EMPTY_STREAM;
            if is_plausible && let Some(data_start) = offset.checked_sub(descriptor.packed_len) {
                self.descriptors.insert(data_start, descriptor);
            }
        }
    }

    /// The member whose header is at `offset`, if all of it is there, and the name that it has yet to be given.
    fn member_at(&self, file: &Window, offset: u64) -> Option<(Vec<u8>, Member)> {
        let header = LocalHeader::parse(file.array(offset).ok()?)?;
        let data_start = offset + header.data_offset();
        let descriptor =
            if header.flags & HAS_DESCRIPTOR == 0 { None } else { Some(*self.descriptors.get(&data_start)?) };

        let whole_header = file.slice(offset, header.data_offset()).ok()?.to_vec().ok()?;
        let (name, extra) = whole_header[LocalHeader::LEN as usize..].split_at(header.name_len.into());
        let Descriptor { crc, packed_len, len } = descriptor.or_else(|| header.contents(extra))?;
        let limit = data_start.checked_add(packed_len).filter(|&end| end <= file.len())?;

        let encrypted = header.flags & ENCRYPTED != 0;
        let method = header.method;
        Some((name.into(), Member { name: 0..0, header: offset, limit, packed_len, len, crc, method, encrypted }))
    }
}
