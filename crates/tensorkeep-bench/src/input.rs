//! Generates the input files: state dicts of f32 matrices, laid out as `torch.save` lays them out.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::{env, iter};

use anyhow::{Context, Result};
use rawzip::{Header, ZipArchiveWriter, extra_fields::ExtraFieldId};

pub(crate) struct Input {
    tensors: u32,
    rows: u32,
    columns: u32,
}

pub(crate) const LAYERS: Input = Input { tensors: 64, rows: 2048, columns: 2048 };
pub(crate) const SINGLE: Input = Input { tensors: 1, rows: 16384, columns: 16384 };

/// The folder of this executable lies under target/, wherever Cargo was told to put that.
pub(crate) fn folder() -> Result<PathBuf> {
    Ok(env::current_exe()?.parent().context("the executable has no folder")?.join("bench-data"))
}

impl Input {
    pub(crate) fn path(&self) -> Result<PathBuf> {
        Ok(folder()?.join(format!("{}x{}x{}.pt", self.tensors, self.rows, self.columns)))
    }

    pub(crate) fn data_len(&self) -> u64 {
        u64::from(self.tensors) * u64::from(self.rows * self.columns) * size_of::<f32>() as u64
    }

    pub(crate) fn generate_if_missing(&self) -> Result<()> {
        let path = self.path()?;
        if path.exists() {
            return Ok(());
        }
        eprintln!("generating {}", path.display());
        let unfinished = path.with_extension("part");
        let mut zip = ZipArchiveWriter::new(BufWriter::with_capacity(1 << 20, File::create(&unfinished)?));
        add_entry(&mut zip, "data.pkl", [self.pickle()])?;
        add_entry(&mut zip, "byteorder", [b"little".to_vec()])?;
        let mut noise = noise();
        for key in 0..self.tensors {
            let row = |_| noise.by_ref().take(self.columns as usize).flat_map(f32::to_le_bytes).collect();
            add_entry(&mut zip, &format!("data/{key}"), (0..self.rows).map(row))?;
        }
        add_entry(&mut zip, "version", [b"3\n".to_vec()])?;
        zip.finish()?.into_inner()?.sync_all()?;
        Ok(fs::rename(unfinished, path)?)
    }

    /// `{name: _rebuild_tensor_v2(storage, offset, shape, strides, requires_grad, hooks)}` in protocol 2.
    fn pickle(&self) -> Vec<u8> {
        let int = |value: u32| [b"J".as_slice(), &value.to_le_bytes()].concat();
        let text = |value: &str| [b"X".as_slice(), &(value.len() as u32).to_le_bytes(), value.as_bytes()].concat();
        let global = |module: &str, name: &str| format!("c{module}\n{name}\n").into_bytes();
        let tuple = |items: &[Vec<u8>]| [b"(".as_slice(), &items.concat(), b"t"].concat();
        let call = |function: Vec<u8>, args: &[Vec<u8>]| [function, tuple(args), b"R".to_vec()].concat();
        let persistent_id = |items: &[Vec<u8>]| [tuple(items), b"Q".to_vec()].concat();
        let boolean_false = || b"\x89".to_vec();

        let entries = (0..self.tensors).flat_map(|key| {
            let (class, len) = (global("torch", "FloatStorage"), int(self.rows * self.columns));
            let storage = persistent_id(&[text("storage"), class, text(&key.to_string()), text("cpu"), len]);
            let (shape, strides) = (tuple(&[int(self.rows), int(self.columns)]), tuple(&[int(self.columns), int(1)]));
            let hooks = call(global("collections", "OrderedDict"), &[]);
            let args = [storage, int(0), shape, strides, boolean_false(), hooks];
            [text(&format!("layers.{key}.weight")), call(global("torch._utils", "_rebuild_tensor_v2"), &args)].concat()
        });
        b"\x80\x02}(".iter().copied().chain(entries).chain(*b"u.").collect()
    }
}

/// Adds a stored entry whose data begins at a multiple of 64, through PyTorch's own padding field.
fn add_entry(
    zip: &mut ZipArchiveWriter<impl Write>,
    name: &str,
    pieces: impl IntoIterator<Item = Vec<u8>>,
) -> Result<()> {
    const HEADER_AND_FIELD_TAG: usize = 30 + 4;
    let path = format!("archive/{name}");
    let start = zip.stream_offset() as usize + HEADER_AND_FIELD_TAG + path.len();
    let padding = vec![b'Z'; start.next_multiple_of(64) - start];
    let field = ExtraFieldId::new(u16::from_le_bytes(*b"FB"));
    let (mut entry, config) = zip.new_file(path.as_str()).extra_field(field, &padding, Header::LOCAL)?.start()?;
    let mut writer = config.wrap(&mut entry);
    pieces.into_iter().try_for_each(|piece| writer.write_all(&piece))?;
    let (_, descriptor) = writer.finish()?;
    entry.finish(descriptor)?;
    Ok(())
}

/// Repeatable values in [-1, 1], from a linear congruential generator, so that no layer below can compress them.
fn noise() -> impl Iterator<Item = f32> {
    let states = iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1)));
    states.map(|state| (state >> 32) as i32 as f32 / i32::MAX as f32)
}
