//! Spelling tensors and values in pickle's protocol 2, with only what `weights_only=True` accepts.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Axes, DType, Remedy, Result, invalid, shape, unsupported},
    tensor::Tensor,
};

use super::dtypes;
use crate::{Value, numpy::NumpyType};

/// What a tensor's call says beside its type and shape.
#[derive(Clone, Copy)]
pub(super) struct Placing<'a> {
    /// The key of a storage that holds its row-major values, and nothing else.
    pub(super) key: &'a str,
    pub(super) device: &'a str,
    pub(super) requires_grad: bool,
    /// The legacy container's references to storages have one more field.
    pub(super) is_legacy: bool,
}

#[derive(Default)]
pub(super) struct Pickler {
    pub(super) bytes: Vec<u8>,
    /// The memo slot of each global, of which there are a few dozen. None if the memo belongs to someone else.
    globals: Option<HashMap<String, u8>>,
}

impl Pickler {
    /// For a whole pickle. The default is for a piece of one.
    pub(super) fn with_memo() -> Self {
        Self { bytes: Vec::new(), globals: Some(HashMap::new()) }
    }

    pub(super) fn ops(&mut self, opcodes: &[u8]) {
        self.bytes.extend(opcodes);
    }

    pub(super) fn text(&mut self, text: &str) -> Result<()> {
        let len = u32::try_from(text.len()).map_err(|_| unsupported!("a string of over 4 GiB can't be pickled"))?;
        self.ops(b"X");
        self.ops(&len.to_le_bytes());
        self.ops(text.as_bytes());
        Ok(())
    }

    pub(super) fn int(&mut self, value: impl Into<i128>) {
        let value = value.into();
        if let Ok(byte) = u8::try_from(value) {
            self.ops(&[b'K', byte]);
        } else if let Ok(value) = i32::try_from(value) {
            self.ops(b"J");
            self.ops(&value.to_le_bytes());
        } else {
            let len = if i64::try_from(value).is_ok() { 8 } else { 16 };
            self.ops(&[0x8a, len]);
            self.ops(&value.to_le_bytes()[..len.into()]);
        }
    }

    fn bool(&mut self, value: bool) {
        self.ops(if value { b"\x88" } else { b"\x89" });
    }

    fn ints(&mut self, values: impl IntoIterator<Item = u64>) {
        self.ops(b"(");
        for value in values {
            self.int(value);
        }
        self.ops(b"t");
    }

    pub(super) fn global(&mut self, module: &str, name: &str) {
        let lines = format!("c{module}\n{name}\n");
        let Some(globals) = &mut self.globals else { return self.ops(lines.as_bytes()) };
        if let Some(&slot) = globals.get(&lines) {
            return self.ops(&[b'h', slot]);
        }
        let slot = globals.len() as u8;
        globals.insert(lines.clone(), slot);
        self.ops(lines.as_bytes());
        self.ops(&[b'q', slot]);
    }

    /// Protocol 2 has no opcode for bytes, and encodes the text that they would be in Latin-1.
    fn byte_string(&mut self, bytes: &[u8], protocol: u8) -> Result<()> {
        if protocol >= 4 {
            self.ops(b"\x8e");
            self.ops(&(bytes.len() as u64).to_le_bytes());
            self.ops(bytes);
            return Ok(());
        }
        self.global("_codecs", "encode");
        self.text(&bytes.iter().map(|&byte| char::from(byte)).collect::<String>())?;
        self.text("latin1")?;
        self.ops(b"\x86R");
        Ok(())
    }

    pub(super) fn value(&mut self, value: &Value) -> Result<()> {
        match value {
            Value::Null => self.ops(b"N"),
            Value::Bool(value) => self.bool(*value),
            Value::Int(value) => self.int(*value),
            Value::Float(value) => {
                self.ops(b"G");
                self.ops(&value.to_be_bytes());
            }
            Value::Text(text) => self.text(text)?,
            Value::Bytes(bytes) => self.byte_string(bytes, 2)?,
            Value::List(items) => {
                self.ops(b"](");
                items.iter().try_for_each(|item| self.value(item))?;
                self.ops(b"e");
            }
            Value::Map(entries) => {
                self.ops(b"}(");
                for (key, value) in entries {
                    self.text(key)?;
                    self.value(value)?;
                }
                self.ops(b"u");
            }
            Value::Object { class, .. } => {
                return Err(invalid!("a new `{class}` can't be created; change the attributes of an existing one"));
            }
            Value::Tensor(_) => return Err(invalid!("a new tensor needs a name; insert it under one")),
        }
        Ok(())
    }

    pub(super) fn tensor(&mut self, tensor: &Tensor, placing: Placing<'_>) -> Result<()> {
        self.tensor_function(tensor.dtype);
        self.tensor_args(tensor, placing)?;
        self.ops(b"R");
        Ok(())
    }

    pub(super) fn tensor_function(&mut self, dtype: DType) {
        let has_storage_class = matches!(dtypes::names(dtype), Some((_, Some(_))));
        self.global("torch._utils", if has_storage_class { "_rebuild_tensor_v2" } else { "_rebuild_tensor_v3" });
    }

    /// Types without a storage class of their own go in an untyped storage, with the type as a last argument.
    pub(super) fn tensor_args(&mut self, tensor: &Tensor, placing: Placing<'_>) -> Result<()> {
        let Some((dtype_name, class)) = dtypes::names(tensor.dtype) else {
            return Err(unsupported!("PyTorch has no {} values", tensor.dtype).at_tensor(&tensor.name));
        };
        if placing.is_legacy && class.is_none() {
            let refusal = unsupported!("PyTorch can't read {} values from a legacy file; convert it", tensor.dtype);
            return Err(refusal.at_tensor(&tensor.name));
        }
        let shape = torch_shape(tensor)?;
        self.ops(b"((");
        self.text("storage")?;
        match class {
            Some(class) => self.global("torch", &format!("{class}Storage")),
            None => self.global("torch.storage", "UntypedStorage"),
        }
        self.text(placing.key)?;
        self.text(placing.device)?;
        self.int(if class.is_some() { tensor.element_count() as u64 } else { tensor.byte_len() });
        if placing.is_legacy {
            self.ops(b"N");
        }
        self.ops(b"tQ");
        self.int(0);
        self.ints(shape.iter().map(|&len| len as u64));
        self.ints(shape::row_major(&shape, 1));
        self.bool(placing.requires_grad);
        self.global("collections", "OrderedDict");
        self.ops(b")R");
        if class.is_none() {
            self.global("torch", dtype_name);
        }
        self.ops(b"t");
        Ok(())
    }

    /// A NumPy array, whose values lie in the pickle and so are read now. `core` is `numpy.core` or `numpy._core`.
    pub(super) fn array(&mut self, tensor: &Tensor, core: &str, protocol: u8) -> Result<()> {
        let Some(code) = NumpyType::code(tensor.dtype) else {
            let refusal = unsupported!("it is a NumPy array, and NumPy has no {} values", tensor.dtype);
            return Err(refusal.with_remedy(Remedy::Cast(tensor.dtype, DType::F32)).at_tensor(&tensor.name));
        };
        self.global(&format!("{core}.multiarray"), "_reconstruct");
        self.global("numpy", "ndarray");
        self.ints([0]);
        self.byte_string(b"b", protocol)?;
        self.ops(b"\x87R(");
        // The state: a version, the shape, the type, whether it is in Fortran order, and the data.
        self.int(1);
        self.ints(tensor.shape.iter().map(|&len| len as u64));
        self.numpy_type(code, if tensor.dtype.width() == 1 { "|" } else { "<" })?;
        self.bool(false);
        self.byte_string(tensor.read()?.as_bytes(), protocol)?;
        self.ops(b"tb");
        Ok(())
    }

    fn numpy_type(&mut self, code: &str, byte_order: &str) -> Result<()> {
        self.global("numpy", "dtype");
        self.text(code)?;
        self.ops(b"\x89\x88\x87R(");
        // The state: a version and the byte order, then no subarray, names, fields, size, alignment or flags.
        self.int(3);
        self.text(byte_order)?;
        self.ops(b"NNN");
        for unset in [-1, -1, 0] {
            self.int(unset);
        }
        self.ops(b"tb");
        Ok(())
    }
}

/// PyTorch's last axis counts pairs of 4-bit values.
fn torch_shape(tensor: &Tensor) -> Result<Axes<usize>> {
    let mut shape = tensor.shape.clone();
    match shape.last_mut() {
        _ if tensor.dtype != DType::F4 => {}
        Some(last) if last.is_multiple_of(2) => *last /= 2,
        _ => {
            let refusal = unsupported!("PyTorch needs the last axis of F4 values to be even; reshape it");
            return Err(refusal.at_tensor(&tensor.name));
        }
    }
    Ok(shape)
}
