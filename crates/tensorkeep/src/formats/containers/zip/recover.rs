//! Finding the members of a zip whose central directory is lost, by their own headers.

use hashbrown::HashMap;
use memchr::memmem;
use rawzip::CompressionMethod;

use super::member::{LOCAL_HEADER_LEN, Member};
use crate::{
    base::{Budget, Result},
    io::Window,
};

const BLOCK: u64 = 1 << 20;

/// The members that are all there, with their checksums.
///
/// PyTorch puts a member's size and CRC in a descriptor after its data. So this finds every descriptor first, and
/// knows each by where it says that its data starts.
pub(super) fn members(file: &Window, budget: &mut Budget) -> Result<Vec<(Box<str>, Member)>> {
    let (mut headers, mut descriptors) = (Vec::new(), HashMap::new());
    for start in (0..file.len()).step_by(BLOCK as usize) {
        // Blocks overlap by the longest descriptor, so that none is cut in two.
        let block = file.slice(start, (BLOCK + 24).min(file.len() - start))?.to_vec()?;
        for at in memmem::find_iter(&block, b"PK").take_while(|&at| (at as u64) < BLOCK) {
            let (position, fields) = (start + at as u64, &block[at..]);
            match fields.get(2..4) {
                Some([3, 4]) => headers.push(position),
                Some([7, 8]) => {
                    let described = |width| {
                        Some((
                            number(fields, 4, 4)? as u32,
                            number(fields, 8, width)?,
                            number(fields, 8 + width, width)?,
                        ))
                    };
                    // A 64-bit descriptor also reads as a 32-bit one that unpacks to nothing, so it comes last and wins.
                    for (crc, packed_len, len) in [4, 8]
                        .into_iter()
                        .filter_map(described)
                        .filter(|found| (found.1 == 0) == (found.2 == 0) || found.1 < 8)
                    {
                        descriptors.extend(position.checked_sub(packed_len).map(|data| (data, (crc, packed_len, len))));
                    }
                }
                _ => continue,
            }
            budget.spend(64)?;
        }
    }

    let (mut members, mut end) = (Vec::new(), 0);
    for header in headers {
        // A header inside another member is only data that looks like one.
        if let Some((name, member)) =
            Some(header).filter(|&header| header >= end).and_then(|header| member(file, header, &descriptors))
        {
            budget.spend(name.len() as u64)?;
            end = member.limit;
            members.push((name, member));
        }
    }
    Ok(members)
}

fn member(file: &Window, header: u64, descriptors: &HashMap<u64, (u32, u64, u64)>) -> Option<(Box<str>, Member)> {
    let fields: [u8; LOCAL_HEADER_LEN as usize] = file.array(header).ok()?;
    let field = |at, width| number(&fields, at, width);
    let (flags, name_len, extra_len) = (field(6, 2)?, field(26, 2)?, field(28, 2)?);
    let data = header + LOCAL_HEADER_LEN + name_len + extra_len;
    let described = descriptors.get(&data).copied();
    let described = if flags & 8 == 0 { None } else { Some(described?) };
    let rest = file.slice(header + LOCAL_HEADER_LEN, name_len + extra_len).ok()?.to_vec().ok()?;
    let (name, extra) = rest.split_at(name_len as usize);
    let (crc, packed_len, len) = match described {
        Some(described) => described,
        None if field(18, 4)? == u64::from(u32::MAX) => {
            (field(14, 4)? as u32, number(extra, 12, 8)?, number(extra, 4, 8)?)
        }
        None => (field(14, 4)? as u32, field(18, 4)?, field(22, 4)?),
    };
    let limit = data.checked_add(packed_len).filter(|&end| end <= file.len())?;
    let method = CompressionMethod::new(field(8, 2)? as u16);
    let member = Member { header, limit, packed_len, len, crc, method, encrypted: flags & 1 != 0 };
    let name = Member::name(name);
    member.check(&name).ok().map(|()| (name, member))
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..at + width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}
