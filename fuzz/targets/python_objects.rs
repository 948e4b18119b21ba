//! Pickles that are always well formed, made of the calls that the reader gives a meaning to.
//!
//! Changing a pickle's bytes seldom puts one whole call inside another. Here any object can stand where any other
//! should, such as a quantized tensor for a storage, or a dict for its own value.
#![no_main]

use arbitrary::Arbitrary;
use tensorkeep_fuzz::{STORAGES, file, torch_zip};

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "weight", "bias", "scale", "zero_point", "_packed_params", "_packed_weight", "param", "_parameters", "_buffers",
    "_modules", "_non_persistent_buffers_set", "_metadata", "conj", "neg", "latin1", "storage", "module", "0", "", "a.b",
];
#[rustfmt::skip]
const CLASSES: &[&str] = &[
    "user.Net", "collections.OrderedDict", "builtins.set", "builtins.bytearray", "_codecs.encode", "copyreg.__newobj__",
    "copyreg._reconstructor", "pathlib.PosixPath", "torch.device", "torch.Size", "torch.FloatTensor",
    "torch.ScriptObject", "torch.nn.parameter.Parameter", "torch.storage._load_from_bytes",
    "torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state",
    "torch._tensor._rebuild_from_type_v2", "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_meta_tensor_no_storage", "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._dynamo.eval_frame.OptimizedModule", "torch.fx.graph_module.reduce_graph_module",
    "torch.jit._pickle.build_tensorlist", "torch.ao.nn.quantized.modules.conv.Conv2d",
    "torch.ao.nn.quantized.modules.linear.Linear", "torch.ao.nn.quantized.modules.linear.LinearPackedParams",
    "torch.ao.nn.quantized.modules.embedding_ops.EmbeddingPackedParams", "mlx.core.array",
];
const STORAGE_KINDS: &[&str] =
    &["Float", "Long", "Byte", "Bool", "ComplexFloat", "Untyped", "QInt8", "QInt32", "QUInt4x2", "QUInt2x4", "Posit"];
const DTYPES: &[&str] = &["float32", "bfloat16", "int64", "complex32", "float8_e4m3fn", "float4_e2m1fn_x2", "posit"];
const SCHEMES: &[&str] = &["per_tensor_affine", "per_channel_affine", "per_channel_affine_float_qparams"];
const LAYOUTS: &[&str] = &["sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr", "sparse_bsc"];
const NUMPY_TYPES: &[&str] = &["f4", "i8", "u2", "b1", "c8", "U2", "V2", "O8", "ml_dtypes.bfloat16", "ml_dtypes.int4"];

#[derive(Arbitrary, Debug)]
enum Object {
    None,
    Int(Size),
    Float(f64),
    Text(Choice),
    Bytes(Vec<u8>),
    Class(Choice),
    DType(Choice),
    /// An earlier object, which may still be being filled.
    Again(u8),
    Tuple(Vec<Object>),
    List(Vec<Object>),
    Dict(Vec<(Object, Object)>),
    Call {
        class: Choice,
        arguments: Vec<Object>,
        state: Option<Box<Object>>,
    },
    Module {
        class: Choice,
        registries: [Named; 3],
        attributes: Named,
    },
    Storage(Storage),
    Tensor {
        view: View,
        dtype: Option<Choice>,
    },
    Quantized {
        view: View,
        scheme: Choice,
        parameters: Box<[Object; 2]>,
        axis: Size,
    },
    Sparse {
        layout: Choice,
        parts: Vec<Object>,
        shape: Vec<Size>,
    },
    Array {
        dtype: Choice,
        shape: Vec<Size>,
        fortran: bool,
        form: ArrayForm,
    },
}

type Named = Vec<(Choice, Object)>;

#[derive(Arbitrary, Debug)]
struct Storage {
    kind: Choice,
    key: u8,
    len: Size,
}

#[derive(Arbitrary, Debug)]
struct View {
    /// A storage, or something in its place.
    base: Result<Storage, Box<Object>>,
    offset: Size,
    lens_and_strides: Vec<(Size, Size)>,
}

#[derive(Arbitrary, Debug)]
enum ArrayForm {
    Plain(Box<Object>),
    Dill(Box<Object>),
    Buffer(Box<Object>),
    Scalar(Box<Object>),
    /// Its bytes follow in the stream. They are as many as an array of four-byte elements has.
    Joblib,
}

/// A word from a list.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Choice(u8);

impl Choice {
    fn of(self, words: &[&'static str]) -> &'static str {
        words[usize::from(self.0) % words.len()]
    }
}

/// Mostly small enough to fit a storage, and otherwise near a limit of arithmetic.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Size(u8);

impl Size {
    fn get(self) -> i64 {
        const EDGES: [i64; 8] = [-1, 64, 512, 1 << 20, 1 << 31, 1 << 32, 1 << 62, i64::MAX];
        match self.0.checked_sub(248) {
            Some(edge) => EDGES[usize::from(edge)],
            None => (self.0 % 5).into(),
        }
    }
}

#[derive(Default)]
struct Pickler {
    bytes: Vec<u8>,
    remembered: u32,
}

impl Pickler {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    fn counted(&mut self, opcode: &[u8], bytes: &[u8]) -> &mut Self {
        self.raw(opcode).raw(&(bytes.len() as u32).to_le_bytes()).raw(bytes)
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.counted(b"X", text.as_bytes())
    }

    fn int(&mut self, size: Size) -> &mut Self {
        self.counted(b"\x8b", &size.get().to_le_bytes())
    }

    fn ints(&mut self, sizes: impl IntoIterator<Item = Size>) -> &mut Self {
        sizes.into_iter().fold(self.raw(b"("), Self::int).raw(b"t")
    }

    fn global(&mut self, path: &str) -> &mut Self {
        let (module, name) = path.rsplit_once('.').unwrap();
        self.raw(format!("c{module}\n{name}\n").as_bytes())
    }

    fn torch(&mut self, name: &str) -> &mut Self {
        self.global(&format!("torch.{name}"))
    }

    fn remember(&mut self) -> &mut Self {
        self.remembered += 1;
        self.raw(b"\x94")
    }

    /// Opens the arguments of a call, which `end_call` makes.
    fn call(&mut self, function: &str) -> &mut Self {
        self.global(function).raw(b"(")
    }

    fn end_call(&mut self) -> &mut Self {
        self.raw(b"tR").remember()
    }

    fn objects(&mut self, objects: &[Object]) -> &mut Self {
        objects.iter().fold(self, Self::object)
    }

    fn named(&mut self, entries: &Named) -> &mut Self {
        entries.iter().fold(self, |this, (key, value)| this.text(key.of(WORDS)).object(value))
    }

    fn object(&mut self, object: &Object) -> &mut Self {
        match object {
            Object::None => self.raw(b"N"),
            Object::Int(size) => self.int(*size),
            Object::Float(value) => self.raw(b"G").raw(&value.to_be_bytes()),
            Object::Text(word) => self.text(word.of(WORDS)),
            Object::Bytes(bytes) => self.counted(b"B", bytes).remember(),
            Object::Class(class) => self.global(class.of(CLASSES)),
            Object::DType(dtype) => self.torch(dtype.of(DTYPES)),
            Object::Again(number) => match u32::from(*number).checked_rem(self.remembered) {
                Some(key) => self.raw(b"j").raw(&key.to_le_bytes()),
                None => self.raw(b"N"),
            },
            Object::Tuple(items) => self.raw(b"(").objects(items).raw(b"t").remember(),
            Object::List(items) => self.raw(b"]").remember().raw(b"(").objects(items).raw(b"e"),
            Object::Dict(entries) => {
                self.raw(b"}").remember().raw(b"(");
                entries.iter().fold(self, |this, (key, value)| this.object(key).object(value)).raw(b"u")
            }
            Object::Call { class, arguments, state } => {
                self.call(class.of(CLASSES)).objects(arguments).end_call();
                state.iter().fold(self, |this, state| this.object(state).raw(b"b"))
            }
            Object::Module { class, registries, attributes } => {
                self.call(class.of(CLASSES)).end_call().raw(b"}").remember().raw(b"(");
                for (name, registry) in ["_parameters", "_buffers", "_modules"].into_iter().zip(registries) {
                    self.text(name).raw(b"}(").named(registry).raw(b"u");
                }
                self.named(attributes).raw(b"ub")
            }
            Object::Storage(storage) => self.storage(storage),
            Object::Tensor { view, dtype: None } => {
                self.call("torch._utils._rebuild_tensor_v2").view(view).raw(b"\x89}").end_call()
            }
            Object::Tensor { view, dtype: Some(dtype) } => {
                self.call("torch._utils._rebuild_tensor_v3").view(view).raw(b"\x89}").torch(dtype.of(DTYPES)).end_call()
            }
            Object::Quantized { view, scheme, parameters, axis } => {
                self.call("torch._utils._rebuild_qtensor").view(view);
                self.raw(b"(").torch(scheme.of(SCHEMES)).objects(&parameters[..]).int(*axis).raw(b"t").end_call()
            }
            Object::Sparse { layout, parts, shape } => {
                self.call("torch._utils._rebuild_sparse_tensor").torch(layout.of(LAYOUTS));
                self.raw(b"(").objects(parts).ints(shape.clone()).raw(b"t").end_call()
            }
            Object::Array { dtype, shape, fortran, form } => self.array(dtype.of(NUMPY_TYPES), shape, *fortran, form),
        }
    }

    fn storage(&mut self, Storage { kind, key, len }: &Storage) -> &mut Self {
        self.raw(b"(").text("storage").torch(&format!("{}Storage", kind.of(STORAGE_KINDS)));
        self.text(&(key % STORAGES).to_string()).text("cpu").int(*len).raw(b"tQ").remember()
    }

    fn view(&mut self, view: &View) -> &mut Self {
        match &view.base {
            Ok(storage) => self.storage(storage),
            Err(other) => self.object(other),
        };
        let (lens, strides): (Vec<_>, Vec<_>) = view.lens_and_strides.iter().copied().unzip();
        self.int(view.offset).ints(lens).ints(strides)
    }

    fn numpy_type(&mut self, code: &str) -> &mut Self {
        self.call("numpy.dtype");
        if code.contains('.') { self.global(code) } else { self.text(code) }.end_call();
        self.raw(b"(K\x03").text("<").raw(b"NNNK\x04K\x04K\x00tb")
    }

    fn array(&mut self, dtype: &str, shape: &[Size], fortran: bool, form: &ArrayForm) -> &mut Self {
        const RECONSTRUCT: &str = "numpy._core.multiarray._reconstruct";
        let order = if fortran { "F" } else { "C" };
        let state = |this: &mut Self, data| {
            this.raw(b"(K\x01").ints(shape.to_vec()).numpy_type(dtype);
            this.raw(&[b'K', fortran.into()]).object(data).raw(b"t");
        };
        match form {
            ArrayForm::Plain(data) => {
                state(self.call(RECONSTRUCT).end_call(), data);
                self.raw(b"b")
            }
            ArrayForm::Dill(data) => {
                state(self.call("dill._dill._create_array").global(RECONSTRUCT).raw(b")"), data);
                self.end_call()
            }
            ArrayForm::Buffer(data) => {
                self.call("numpy._core.numeric._frombuffer").object(data).numpy_type(dtype);
                self.ints(shape.to_vec()).text(order).end_call()
            }
            ArrayForm::Scalar(data) => {
                self.call("numpy._core.multiarray.scalar").numpy_type(dtype).object(data).end_call()
            }
            ArrayForm::Joblib => {
                self.call("joblib.numpy_pickle.NumpyArrayWrapper").end_call().raw(b"}(");
                self.text("shape").ints(shape.to_vec()).text("order").text(order).text("dtype").numpy_type(dtype);
                let len = shape.iter().fold(4, |len: i64, size| len.saturating_mul(size.get()));
                self.raw(b"ub").raw(&vec![1; len.clamp(0, 1024) as usize])
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: (bool, Object)| {
    let (is_zipped, root) = input;
    let mut pickler = Pickler::default();
    pickler.raw(b"\x80\x04").object(&root).raw(b".");
    file(&if is_zipped { torch_zip(&pickler.bytes) } else { pickler.bytes });
});
