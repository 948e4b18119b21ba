//! NumPy's .npy, one array behind a header that is a Python literal, and .npz, a zip of them.

use std::sync::LazyLock;

use crc32fast::Hasher;
use regex::Regex;

use crate::{
    base::{Budget, DType, Format, Result, budget, malformed, shape, unsupported},
    checkpoint::{Checkpoint, Value},
    formats::{
        Opening, Output, ROOT_TENSOR, ReadAny, check_dtypes,
        common::carried,
        containers::zip::{Archive, TensorMember, ZipWriter},
        numpy::{NumpyType, axis_order},
    },
    io::Window,
    tensor::{Storage, Tensor},
};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const EXTENSION: &str = ".npy";

pub(crate) fn read_npy(file: &Window, opening: &Opening, read_any: ReadAny<'_>) -> Result<Checkpoint> {
    let mut reader = Reader::new(opening, read_any, Format::Npy);
    reader.add(ROOT_TENSOR, file, None)?;
    Ok(reader.checkpoint)
}

pub(crate) fn is_npz(archive: &Archive) -> bool {
    archive.names().all(|name| name.ends_with(EXTENSION) || name.ends_with('/'))
}

pub(crate) fn read_npz(archive: &Archive, opening: &Opening, read_any: ReadAny<'_>) -> Result<Checkpoint> {
    let mut reader = Reader::new(opening, read_any, Format::Npz);
    for member in archive.names() {
        if let (Some(name), Some((file, crc))) = (member.strip_suffix(EXTENSION), archive.member(member)?) {
            reader.add(name, &file, crc).map_err(|error| error.at_tensor(name))?;
        }
    }
    Ok(reader.checkpoint)
}

struct Header {
    descr: String,
    fortran: bool,
    shape: Box<[usize]>,
    /// All the bytes before the data.
    bytes: Vec<u8>,
}

impl Header {
    fn read(file: &Window, opening: &Opening) -> Result<Self> {
        static FIELDS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
            let patterns = [
                r#"descr['"]\s*:\s*(?:['"]([^'"]*)|(\[.*\]))"#,
                r#"fortran_order['"]\s*:\s*(\w+)"#,
                r#"shape['"]\s*:\s*\(([^)]*)"#,
            ];
            patterns.map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
        });
        let len = match file.array::<10>(0)? {
            [start @ .., _, _, _, _] if start != *MAGIC => return Err(malformed!("it is not a NumPy array")),
            [.., 1, _, low, high] => 10 + u64::from(u16::from_le_bytes([low, high])),
            [.., 2 | 3, _, _, _] => 12 + u64::from(u32::from_le_bytes(file.array(8)?)),
            [.., version, _, _, _] => {
                return Err(unsupported!("this is version {version} of .npy, and the newest known is 3"));
            }
        };
        let bytes = opening.read_index(&file.slice(0, len)?)?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |regex: &Regex| regex.captures(&text)?.iter().skip(1).flatten().next().map(|found| found.as_str());
        let bad = || malformed!("its NumPy header can't be read");
        let [Some(descr), Some(fortran), Some(shape)] = FIELDS.each_ref().map(field) else { return Err(bad()) };
        let lens = shape.split(',').map(|len| len.trim().trim_end_matches('L')).filter(|len| !len.is_empty());
        let shape = lens.map(str::parse).collect::<Result<_, _>>().map_err(|_| bad())?;
        Ok(Self { descr: descr.into(), fortran: fortran == "True", shape, bytes })
    }
}

struct Reader<'a> {
    checkpoint: Checkpoint,
    opening: &'a Opening,
    read_any: ReadAny<'a>,
    budget: Budget,
}

impl<'a> Reader<'a> {
    fn new(opening: &'a Opening, read_any: ReadAny<'a>, format: Format) -> Self {
        let mut checkpoint = Checkpoint::new();
        checkpoint.origin.format = Some(format);
        Self { checkpoint, opening, read_any, budget: budget!(opening.limits, index_bytes) }
    }

    fn add(&mut self, name: &str, file: &Window, crc: Option<u32>) -> Result<()> {
        let Header { descr, fortran, shape, bytes: header } = Header::read(file, self.opening)?;
        let data = file.slice(header.len() as u64, file.len() - header.len() as u64)?;
        let (byte_order, code) = descr.split_at(descr.find(|c| !"<>|=".contains(c)).unwrap_or(0));
        if let Some(numpy) = NumpyType::new(byte_order, code) {
            data.require(shape::byte_len(numpy.dtype, &shape)? as u64)?;
            let crc = crc.map(|whole| crc_after(&header, whole, data.len()));
            let order = axis_order(shape.len(), fortran);
            let tensor = numpy.array(Storage::stored(data, crc), shape, &order)?;
            return self.opening.add(&mut self.checkpoint, tensor.named(name));
        }

        self.budget.spend(data.len())?;
        let value = match (code.strip_prefix('U').and_then(|len| len.parse::<usize>().ok()), code) {
            // An array of Python objects is a pickle.
            (_, "O" | "O4" | "O8") if data.array(0)? == [0x80] => {
                self.opening.absorb(&mut self.checkpoint, name, (self.read_any)(&data)?)?
            }
            (Some(len @ 1..), _) => strings(&data.to_vec()?, len, byte_order == ">", shape.is_empty()),
            _ => {
                let shape = Value::List(shape.iter().map(|&len| Value::Int(len as i128)).collect());
                let fields = [("descr", Value::Text(descr)), ("shape", shape), ("data", Value::Bytes(data.to_vec()?))];
                let content = Value::Map(fields.map(|(key, value)| (key.into(), value)).into());
                Value::Object { class: "numpy.ndarray".into(), content: content.into() }
            }
        };
        self.checkpoint.values.push_entry(name, value);
        Ok(())
    }
}

/// The CRC of the `len` bytes that follow `header`, from that of both. A CRC is linear, so adding the header's again
/// takes it out.
fn crc_after(header: &[u8], whole: u32, len: u64) -> u32 {
    let mut crc = Hasher::new();
    crc.update(header);
    crc.combine(&Hasher::new_with_initial_len(whole, len));
    if len == 0 { 0 } else { crc.finalize() }
}

/// Strings of `len` UTF-32 characters each, padded with zeros.
fn strings(bytes: &[u8], len: usize, big_endian: bool, is_scalar: bool) -> Value {
    let decode = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let character = |&code: &[u8; 4]| char::from_u32(decode(code)).unwrap_or(char::REPLACEMENT_CHARACTER);
    let text =
        |codes: &[[u8; 4]]| Value::Text(codes.iter().map(character).collect::<String>().trim_end_matches('\0').into());
    let mut texts = bytes.as_chunks().0.chunks(len).map(text);
    if is_scalar { texts.next().unwrap_or_default() } else { Value::List(texts.collect()) }
}

pub(crate) fn write_npz(checkpoint: &Checkpoint, output: &mut Output<'_>) -> Result<()> {
    check_dtypes(checkpoint, Format::Npz, |dtype| match dtype {
        _ if NumpyType::code(dtype).is_some() => Ok(()),
        _ if dtype.is_packed() => Err(None),
        DType::C32 => Err(Some(DType::C64)),
        _ => Err(Some(DType::F32)),
    })?;
    carried::omit_all(checkpoint, &mut output.saved.omitted)?;
    let members = checkpoint.tensors().iter().map(|tensor| {
        // Whoever unzips the file must not get a path that leaves their folder, or one cut short at a NUL.
        if tensor.name.split(['/', '\\']).any(|part| part == "..")
            || tensor.name.starts_with('/')
            || tensor.name.contains(['\0', '\\'])
        {
            return Err(
                unsupported!("this name is not safe as a path in a zip; rename the tensor").at_tensor(&tensor.name)
            );
        }
        Ok(TensorMember { name: format!("{}{EXTENSION}", tensor.name), prefix: header(tensor), tensor })
    });
    let (members, mut zip) = (members.collect::<Result<Vec<_>>>()?, ZipWriter::default());
    zip.add_tensors(output, &members)?;
    zip.finish(output)
}

fn header(tensor: &Tensor) -> Vec<u8> {
    let byte_order = if tensor.dtype.width() == 1 { '|' } else { '<' };
    let code = NumpyType::code(tensor.dtype).unwrap_or_default();
    let shape: String = tensor.shape.iter().map(|len| format!("{len},")).collect();
    let fields = format!("{{'descr': '{byte_order}{code}', 'fortran_order': False, 'shape': ({shape})}}");
    let len = (10 + fields.len() + 1).next_multiple_of(64) - 10;
    [&MAGIC[..], &[1, 0], &(len as u16).to_le_bytes(), format!("{fields:0$}\n", len - 1).as_bytes()].concat()
}
