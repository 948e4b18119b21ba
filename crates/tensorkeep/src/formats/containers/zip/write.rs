//! Writing a zip of stored members, front to back, with each member's data aligned.

use crate::{
    base::{Result, unsupported},
    formats::{Edge, Output},
    tensor::Tensor,
};

/// What PyTorch aligns to, so that a mapped storage can be used where it lies.
const ALIGNMENT: u64 = 64;
/// A 32-bit field with this value defers to the ZIP64 extra field.
const SEE_ZIP64: u64 = u32::MAX as u64;
const VERSION_ZIP64: u16 = 45;
/// The CRC follows the data, and names are UTF-8.
const FLAGS: u16 = 1 << 3 | 1 << 11;
/// 1 January 1980, so that the same input gives the same bytes.
const DATE: u16 = 0x21;

/// A member that holds `prefix` and then a tensor's values.
pub(crate) struct TensorMember<'a> {
    pub(crate) name: String,
    pub(crate) prefix: Vec<u8>,
    pub(crate) tensor: &'a Tensor,
}

#[derive(Default)]
pub(crate) struct ZipWriter {
    directory: Vec<u8>,
    count: u64,
    /// Where the member being written has its header.
    header: u64,
}

/// Little-endian fields, end to end.
macro_rules! fields {
    ($($field:expr),* $(,)?) => { [$(&$field.to_le_bytes()[..]),*].concat() };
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

    fn begin(&mut self, output: &mut Output<'_>, name: &str, len: u64) -> Result<()> {
        let name_len = u16::try_from(name.len()).map_err(|_| unsupported!("a zip can't hold a name of over 64 KiB"))?;
        self.header = output.position();
        let (mut extra, size) = match len >= SEE_ZIP64 {
            true => (fields![1u16, 16u16, 0u64, 0u64], u32::MAX),
            false => (Vec::new(), 0),
        };
        let unpadded = self.header + 30 + u64::from(name_len) + extra.len() as u64 + 4;
        let padding = (unpadded.next_multiple_of(ALIGNMENT) - unpadded) as u16;
        extra.extend(fields![u16::from_le_bytes(*b"FB"), padding]);
        extra.resize(extra.len() + usize::from(padding), b'Z');
        let fixed = fields![
            0x0403_4b50u32,
            VERSION_ZIP64,
            FLAGS,
            0u16,
            0u16,
            DATE,
            0u32,
            size,
            size,
            name_len,
            extra.len() as u16
        ];
        output.write(&[&fixed, name.as_bytes(), &extra].concat())
    }

    fn end(&mut self, output: &mut Output<'_>, name: &str, len: u64, crc: u32) -> Result<()> {
        output.write(&match len >= SEE_ZIP64 {
            true => fields![0x0807_4b50u32, crc, len, len],
            false => fields![0x0807_4b50u32, crc, len as u32, len as u32],
        })?;
        let large: Vec<u8> =
            [len, len, self.header].into_iter().filter(|&n| n >= SEE_ZIP64).flat_map(u64::to_le_bytes).collect();
        let extra = if large.is_empty() { large } else { [fields![1u16, large.len() as u16], large].concat() };
        self.directory.extend(fields![0x0201_4b50u32, VERSION_ZIP64, VERSION_ZIP64, FLAGS, 0u16, 0u16, DATE, crc]);
        self.directory.extend(fields![short(len), short(len), name.len() as u16, extra.len() as u16]);
        self.directory.extend(fields![0u16, 0u16, 0u16, 0u32, short(self.header)]);
        self.directory.extend([name.as_bytes(), &extra].concat());
        self.count += 1;
        Ok(())
    }

    pub(crate) fn finish(self, output: &mut Output<'_>) -> Result<()> {
        let (start, len, count) = (output.position(), self.directory.len() as u64, self.count);
        output.write(&self.directory)?;
        let short_count = u16::try_from(count).unwrap_or(u16::MAX);
        if short_count == u16::MAX || start + len >= SEE_ZIP64 {
            output.write(&fields![
                0x0606_4b50u32,
                44u64,
                VERSION_ZIP64,
                VERSION_ZIP64,
                0u32,
                0u32,
                count,
                count,
                len,
                start
            ])?;
            output.write(&fields![0x0706_4b50u32, 0u32, start + len, 1u32])?;
        }
        output.write(&fields![0x0605_4b50u32, 0u16, 0u16, short_count, short_count, short(len), short(start), 0u16])
    }
}

fn short(number: u64) -> u32 {
    number.min(SEE_ZIP64) as u32
}
