//! The members' bytes as stored.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use tensorkeep_core::{
    base::{Result, malformed},
    io::{MapPermit, Source, Window},
};

use super::{member::Member, records::LocalHeader};

/// A member of up to this size, with its header, takes one read and not two.
const SMALL_MEMBER: usize = 4096;

/// One source for all the members, in which each one's bytes start at the offset of its local header.
///
/// In the file they follow that header, whose length only the header tells. It is read when they are, so that opening
/// costs no read a member.
pub(super) struct Packed {
    file: Window,
    /// In the file's order.
    pub(super) members: Vec<Member>,
    /// Zero until a header is read.
    header_lens: Vec<AtomicU32>,
}

impl Packed {
    pub(super) fn new(file: Window, members: Vec<Member>) -> Arc<Self> {
        Arc::new(Self { file, header_lens: members.iter().map(|_| AtomicU32::new(0)).collect(), members })
    }

    pub(super) fn window(self: &Arc<Self>, number: usize) -> Result<Window> {
        let Member { header, packed_len, .. } = self.members[number];
        // Bytes in memory can be lent only from where they really lie.
        match self.file.as_bytes().map(|_| self.data_start(number)) {
            Some(Ok(start)) => self.file.slice(start, packed_len),
            _ => Window::shared(self.clone()).slice(header, packed_len),
        }
    }

    /// The number of the member that has this offset, and how far into its bytes that is.
    fn locate(&self, offset: u64) -> (usize, u64) {
        let number = self.members.partition_point(|member| member.header <= offset) - 1;
        (number, offset - self.members[number].header)
    }

    fn known_data_start(&self, number: usize) -> Option<u64> {
        let header_len = self.header_lens[number].load(Relaxed);
        (header_len > 0).then(|| self.members[number].header + u64::from(header_len))
    }

    fn data_start(&self, number: usize) -> Result<u64> {
        let header = self.members[number].header;
        match self.known_data_start(number) {
            Some(start) => Ok(start),
            None => Ok(header + self.note_header(number, self.file.array(header)?)?),
        }
    }

    /// Returns the header's length.
    fn note_header(&self, number: usize, header: [u8; LocalHeader::LEN as usize]) -> Result<u64> {
        let member = &self.members[number];
        let len = LocalHeader::parse(header).map(|header| header.data_offset());
        let len = len.filter(|len| member.header + len + member.packed_len <= member.limit);
        let len = len.ok_or_else(|| malformed!("a member's local header disagrees with the archive's directory"))?;
        self.header_lens[number].store(len as u32, Relaxed);
        Ok(len)
    }
}

impl Source for Packed {
    fn size(&self) -> u64 {
        self.file.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (number, offset) = self.locate(offset);
        let Member { header, limit, .. } = self.members[number];
        if self.known_data_start(number).is_some() || limit - header > SMALL_MEMBER as u64 {
            return self.file.read_at(self.data_start(number)? + offset, buffer);
        }
        let mut whole = [0; SMALL_MEMBER];
        self.file.read_at(header, &mut whole[..(limit - header) as usize])?;
        let header_len = self.note_header(number, *whole.first_chunk().expect("a header is shorter"))?;
        buffer.copy_from_slice(&whole[(header_len + offset) as usize..][..buffer.len()]);
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        self.file.name()
    }

    /// Until the local header is read, the data could start anywhere in the room that the member has to spare.
    fn will_read(&self, offset: u64, len: u64) -> bool {
        let (number, offset) = self.locate(offset);
        let Member { header, limit, packed_len, .. } = self.members[number];
        if let Some(start) = self.known_data_start(number) {
            return self.file.will_read(start + offset, len);
        }
        let spare = limit - header - packed_len;
        self.file.will_read(header, LocalHeader::LEN) && (len == 0 || self.file.will_read(header + offset, len + spare))
    }

    fn on_disk(&self, offset: u64) -> Result<Option<(Arc<std::fs::File>, u64)>> {
        // Asked first, since finding the data would cost a remote file a request.
        if self.file.on_disk(0)?.is_none() {
            return Ok(None);
        }
        let (number, offset) = self.locate(offset);
        self.file.on_disk(self.data_start(number)? + offset)
    }

    fn map_permit(&self) -> Option<MapPermit> {
        self.file.map_permit()
    }

    fn is_sequential(&self) -> bool {
        self.file.is_sequential()
    }
}
