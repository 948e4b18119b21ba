//! Writing a zip of stored members, front to back, with each member's data aligned.

use rawzip::CompressionMethod;
use tensorkeep_core::{
    base::{Result, unsupported},
    tensor::Tensor,
};

use super::records::{self, Descriptor, DirectoryEnd, DirectoryEntry, LocalHeader, SEE_ZIP64};
use crate::{Edge, Output};

/// What PyTorch aligns to, so that a mapped storage can be used where it lies.
const ALIGNMENT: u64 = 64;
/// The extra field, and the byte in it, with which PyTorch pads a header.
const PADDING_TAG: u16 = u16::from_le_bytes(*b"FB");
const PADDING: u8 = b'Z';

/// A member that holds `prefix` and then a tensor's values.
pub(crate) struct TensorMember<'a> {
    pub(crate) name: String,
    pub(crate) prefix: Vec<u8>,
    pub(crate) tensor: &'a Tensor,
}

#[derive(Default)]
pub(crate) struct ZipWriter {
    directory: Vec<u8>,
    members: u64,
    /// Where the member being written has its header.
    header_offset: u64,
}

impl ZipWriter {
    pub(crate) fn add_bytes(&mut self, output: &mut Output<'_>, name: &str, bytes: &[u8]) -> Result<()> {
        self.begin(output, name, bytes.len() as u64)?;
        output.write(bytes)?;
        self.end(output, name, bytes.len() as u64, crc32fast::hash(bytes))
    }

    pub(crate) fn add_tensors(&mut self, output: &mut Output<'_>, members: &[TensorMember<'_>]) -> Result<()> {
        let tensors: Vec<_> = members.iter().map(|member| member.tensor).collect();
        output.write_framed(&tensors, |output, index, edge| {
            let TensorMember { name, prefix, tensor } = &members[index];
            let len = prefix.len() as u64 + tensor.byte_len();
            match edge {
                Edge::Before => self.begin(output, name, len).and_then(|()| output.write(prefix)),
                Edge::After { crc } => {
                    let mut whole = crc32fast::Hasher::new();
                    whole.update(prefix);
                    whole.combine(&crc32fast::Hasher::new_with_initial_len(crc, tensor.byte_len()));
                    self.end(output, name, len, whole.finalize())
                }
            }
        })
    }

    /// Writes a member's header. Its checksum and sizes are left for the descriptor.
    fn begin(&mut self, output: &mut Output<'_>, name: &str, len: u64) -> Result<()> {
        let name_len = u16::try_from(name.len()).map_err(|_| unsupported!("a zip can't hold a name of over 64 KiB"))?;
        self.header_offset = output.position();

        // A ZIP64 field here tells a reader that the descriptor's sizes have 64 bits.
        let is_large = len >= SEE_ZIP64;
        let mut extra = if is_large { records::zip64_field(&[0, 0]) } else { Vec::new() };
        let unpadded_len = LocalHeader::LEN + u64::from(name_len) + extra.len() as u64 + records::EXTRA_FIELD_HEAD;
        let unpadded_end = self.header_offset + unpadded_len;
        let padding = unpadded_end.next_multiple_of(ALIGNMENT) - unpadded_end;
        extra.extend(records::extra_field(PADDING_TAG, &vec![PADDING; padding as usize]));

        let unknown_size = if is_large { SEE_ZIP64 as u32 } else { 0 };
        let header = LocalHeader {
            flags: records::OUR_FLAGS,
            method: CompressionMethod::STORE,
            crc: 0,
            packed_len: unknown_size,
            len: unknown_size,
            name_len,
            extra_len: extra.len() as u16,
        };
        output.write(&[&header.to_bytes(), name.as_bytes(), &extra].concat())
    }

    fn end(&mut self, output: &mut Output<'_>, name: &str, len: u64, crc: u32) -> Result<()> {
        self.directory.extend(DirectoryEntry { name, crc, len, header_offset: self.header_offset }.to_bytes());
        self.members += 1;
        output.write(&Descriptor { crc, packed_len: len, len }.to_bytes())
    }

    pub(crate) fn finish(self, output: &mut Output<'_>) -> Result<()> {
        let end = DirectoryEnd { start: output.position(), len: self.directory.len() as u64, members: self.members };
        output.write(&self.directory)?;
        output.write(&end.to_bytes())
    }
}
