//! NumPy's .npy, one array behind a header that is a Python literal, and .npz, a zip of them.

use crc32fast::Hasher;
use tensorkeep_core::{
    base::{DType, Result, Warning, shape, unsupported},
    io::Window,
    tensor::{
        Storage, Tensor,
        read::{self, Coverage},
    },
};

use super::header::Header;
use crate::{
    Contents, Format, Opening, Output, ROOT_TENSOR, ReadAny, Value, check_dtypes,
    common::carried,
    containers::zip::Archive,
    numpy::{NumpyType, TextType, axis_order},
};

const EXTENSION: &str = ".npy";
/// A side file of up to this size is read at opening.
const SMALL_SIDE_FILE: u64 = 1 << 20;

pub(crate) fn read_npy(file: &Window, opening: &Opening, read_any: ReadAny<'_>) -> Result<Contents> {
    let mut reader = Reader::new(opening, read_any, Format::Npy);
    reader.add(ROOT_TENSOR, file, None)?;
    Ok(reader.checkpoint)
}

/// A PyTorch zip may have an array among its extra files, and is told by its pickle and version.
pub(crate) fn is_npz(archive: &Archive) -> bool {
    let has = |file| archive.names().any(|name| name.rsplit('/').next() == Some(file));
    let has_arrays = archive.names().any(|name| name.ends_with(EXTENSION) && !is_litter(name));
    (has_arrays && !(has("data.pkl") && has("version"))) || archive.names().all(is_litter)
}

/// A folder's own entry, or what macOS adds to the archives that it makes.
fn is_litter(member: &str) -> bool {
    let file = member.rsplit('/').next().unwrap_or(member);
    file.is_empty() || file == ".DS_Store" || member.starts_with("__MACOSX/")
}

pub(crate) fn read_npz(archive: &Archive, opening: &Opening, read_any: ReadAny<'_>) -> Result<Contents> {
    let mut reader = Reader::new(opening, read_any, Format::Npz);
    archive.will_read_starts();
    for (number, member) in archive.names().enumerate() {
        if is_litter(member) {
            opening.keep_member(&mut reader.checkpoint, member, archive.member_at(number))?;
            continue;
        }
        let (file, crc) = archive.member_at(number)?;
        let name = member.strip_suffix(EXTENSION).unwrap_or(member);
        // As for `numpy.load`, an array needs no extension.
        let added = if name != member || Header::starts(&file)? {
            reader.add(name, &file, crc)
        } else {
            reader.add_side_file(name, Tensor::bytes_of(Storage::stored(file, crc))?)
        };
        if let Err(error) = added {
            let lost = opening.tolerate(Err(error.at_tensor(name)))?;
            opening.add(&mut reader.checkpoint, lost.named(name))?;
        }
    }
    Ok(reader.checkpoint)
}

struct Reader<'a> {
    checkpoint: Contents,
    opening: &'a Opening,
    read_any: ReadAny<'a>,
    /// The types that a warning has been given for.
    assumed: Vec<DType>,
}

impl<'a> Reader<'a> {
    fn new(opening: &'a Opening, read_any: ReadAny<'a>, format: Format) -> Self {
        let mut checkpoint = Contents::new();
        checkpoint.set_format(format);
        Self { checkpoint, opening, read_any, assumed: Vec::new() }
    }

    fn add(&mut self, name: &str, file: &Window, crc: Option<u32>) -> Result<()> {
        let Header { descr, fortran, shape, bytes: header } = Header::read(file, self.opening)?;
        let data = file.slice(header.len() as u64, file.len() - header.len() as u64)?;
        let check_whole = || check(file, crc);
        if shape.contains(&0) || data.len() == 0 {
            check_whole()?;
        }
        let crc = crc.map(|whole| crc_after(&header, whole, data.len()));
        let (byte_order, code) = descr.split_at(descr.find(|c| !"<>|=".contains(c)).unwrap_or(0));
        if let Some(numpy) = NumpyType::new(byte_order, code).or_else(|| self.assume_type(name, code)) {
            data.require(shape::byte_len(numpy.dtype, &shape)? as u64)?;
            let order = axis_order(shape.len(), fortran);
            let tensor = numpy.array(Storage::stored(data, crc), shape, &order)?;
            return self.opening.add(&mut self.checkpoint, tensor.named(name));
        }

        // One of the wider types of ml_dtypes.
        if byte_order == "<" && code.starts_with('V') {
            let tensor = Tensor::of_unknown_type(&descr, Tensor::bytes_of(Storage::stored(data, crc))?, shape)?;
            return self.opening.add(&mut self.checkpoint, tensor.named(name));
        }

        check_whole()?;
        let budget = &self.opening.index;
        let value = match (TextType::new(byte_order, code), code) {
            // An array of Python objects is a pickle.
            (_, "O" | "O4" | "O8") if data.array(0)? == [0x80] => {
                self.opening.absorb(&mut self.checkpoint, name, (self.read_any)(&data)?)?
            }
            (Some(text), _) if shape.is_empty() => text.one(&data, budget)?,
            (Some(text), _) => text.list(&data, budget)?,
            _ => {
                budget.spend((descr.len() + (shape.len() + 8) * size_of::<Value>()) as u64)?;
                let data = self.opening.read_index(&data)?;
                let shape = Value::List(shape.iter().map(|&len| Value::Int(len as i128)).collect());
                let fields = [("descr", Value::Text(descr)), ("shape", shape), ("data", Value::Bytes(data))];
                let content = Value::Map(fields.map(|(key, value)| (key.into(), value)).into());
                Value::Object { class: "numpy.ndarray".into(), content: content.into() }
            }
        };
        self.add_value(name, value)
    }

    /// The likeliest type of opaque elements, with a warning. A file doesn't say which 8-bit type of ml_dtypes it has,
    /// and `bfloat16` loses its mark once NumPy has loaded it and saved it again.
    fn assume_type(&mut self, name: &str, code: &str) -> Option<NumpyType> {
        let dtype = match code {
            "V1" => DType::U8,
            "V2" => DType::BF16,
            _ => return None,
        };
        if !self.assumed.contains(&dtype) {
            self.assumed.push(dtype);
            self.checkpoint.warn(Warning::AssumedType { first: name.into(), dtype });
        }
        Some(NumpyType::of("<", dtype))
    }

    /// Keeps a member that is no array among the values: a small one as text or bytes, and a large one unread.
    fn add_side_file(&mut self, name: &str, bytes: Tensor) -> Result<()> {
        if bytes.byte_len() > SMALL_SIDE_FILE {
            return self.add_value(name, Value::Tensor(bytes.named(name).into()));
        }
        self.opening.index.spend_allocation(bytes.byte_len())?;
        let content = String::from_utf8(bytes.read()?.as_bytes().to_vec());
        self.add_value(name, content.map_or_else(|error| Value::Bytes(error.into_bytes()), Value::Text))
    }

    fn add_value(&mut self, name: &str, value: Value) -> Result<()> {
        self.opening.index.spend((name.len() + 2 * size_of::<(String, Value)>()) as u64)?;
        self.checkpoint.values.push_entry(name, value);
        Ok(())
    }
}

/// Checks a member that no tensor's read will. Damage to its header could be all that makes it no tensor.
fn check(member: &Window, crc: Option<u32>) -> Result<()> {
    if crc.is_some() {
        let bytes = Tensor::bytes_of(Storage::stored(member.clone(), crc))?;
        read::stream(&[&bytes], Coverage::WholeStorages, |_| Result::<()>::Ok(()))?;
    }
    Ok(())
}

/// The CRC of the `len` bytes that follow `header`, from that of both. A CRC is linear, so adding the header's again
/// takes it out.
fn crc_after(header: &[u8], whole: u32, len: u64) -> u32 {
    let mut crc = Hasher::new();
    crc.update(header);
    crc.combine(&Hasher::new_with_initial_len(whole, len));
    if len == 0 { 0 } else { crc.finalize() }
}

#[cfg(feature = "save")]
fn check_numpy_types(checkpoint: &Contents, format: Format) -> Result<()> {
    check_dtypes(checkpoint, format, |dtype| match dtype {
        _ if NumpyType::code(dtype).is_some() => Ok(()),
        _ if dtype.is_packed() => Err(None),
        DType::C32 => Err(Some(DType::C64)),
        _ => Err(Some(DType::F32)),
    })
}

#[cfg(feature = "save")]
pub(crate) fn write_npy(checkpoint: &Contents, output: &mut Output<'_>) -> Result<()> {
    let [tensor] = checkpoint.tensors() else {
        return Err(unsupported!("an .npy holds one tensor, not {}; write an .npz", checkpoint.tensors().len()));
    };
    check_numpy_types(checkpoint, Format::Npy)?;
    carried::omit_all(checkpoint, &mut output.written.warnings)?;
    output.write(&Header::bytes_for(tensor))?;
    output.write_framed(&[tensor], |_, _, _| Ok(()))
}

#[cfg(feature = "save")]
pub(crate) fn write_npz(checkpoint: &Contents, output: &mut Output<'_>) -> Result<()> {
    use crate::containers::zip::{TensorMember, ZipWriter};

    check_numpy_types(checkpoint, Format::Npz)?;
    carried::omit_all(checkpoint, &mut output.written.warnings)?;
    let members = checkpoint.tensors().iter().map(|tensor| {
        // Whoever unzips the file must not get a path that leaves their folder, or one cut short at a NUL.
        // And our own reader must not pass it over.
        if tensor.name.split(['/', '\\']).any(|part| part == "..")
            || tensor.name.starts_with('/')
            || tensor.name.contains(['\0', '\\'])
            || is_litter(&format!("{}{EXTENSION}", tensor.name))
        {
            return Err(
                unsupported!("this name is not safe as a path in a zip; rename the tensor").at_tensor(&tensor.name)
            );
        }
        Ok(TensorMember { name: format!("{}{EXTENSION}", tensor.name), prefix: Header::bytes_for(tensor), tensor })
    });
    let (members, mut zip) = (members.collect::<Result<Vec<_>>>()?, ZipWriter::default());
    zip.add_tensors(output, &members)?;
    zip.finish(output)
}
