//! The calls that rebuild sparse and quantized tensors.

use tensorkeep_core::{
    base::{Axes, DType, Result, malformed, shape, unsupported},
    tensor::{Body, Encoding, Tensor, TensorData},
};

use super::{
    quantized::{self, Scheme},
    sparse,
    tensors::{Rebuilder, bad_call, strided},
};
use crate::containers::pickle::{Id, Node};

impl Rebuilder<'_> {
    /// `data` is the index tensors, the values, the shape, and perhaps a flag.
    pub(super) fn sparse(&mut self, function: &str, layout: Id, data: Id) -> Result<Tensor> {
        let (pickle, bad) = (self.pickle, || bad_call(function));
        let layout =
            pickle.global(layout).or_else(|| pickle.text(*pickle.object(layout)?.args.first()?)).ok_or_else(bad)?;
        let count = if layout == "torch.sparse_coo" { 2 } else { 3 };
        let (parts, rest) = pickle.tuple(data).and_then(|data| data.split_at_checked(count)).ok_or_else(bad)?;
        let shape = rest.first().and_then(|&shape| pickle.sizes(shape)).ok_or_else(bad)?;
        let parts = parts.iter().map(|&part| self.tensor(part)?.ok_or_else(bad)).collect::<Result<Vec<_>>>()?;
        if let Some(values) = parts.last().and_then(Tensor::encoding).filter(|values| values.decoder.is_none()) {
            return Tensor::of_unknown_type(values.name(), values.parts()[0].clone(), shape);
        }
        check_parts(&parts)?;
        let tensor = sparse::tensor(layout, shape, parts)?;

        // A graph's adjacency matrix can be far too large to make dense, and that must not hide the other tensors.
        let stored = tensor.encoding().map_or(0, Encoding::stored_bytes);
        Ok(match self.opening.densified.spend(tensor.byte_len().saturating_sub(stored)) {
            Ok(()) => tensor,
            Err(error) => Tensor { body: Body::Unreadable(error), ..tensor },
        })
    }

    pub(super) fn quantized(&mut self, function: &str, view: [Id; 4], parameters: Id) -> Result<Tensor> {
        let (pickle, bad) = (self.pickle, || bad_call(function));
        let Some(&[scheme, scales, zero_points, ref axis @ ..]) = pickle.tuple(parameters) else { return Err(bad()) };
        let scheme = match (pickle.global(scheme).ok_or_else(bad)?, axis.first().and_then(|&axis| pickle.size(axis))) {
            ("torch.per_tensor_affine", _) => Scheme::Whole,
            ("torch.per_channel_affine", Some(axis)) => Scheme::Channels { axis },
            ("torch.per_channel_affine_float_qparams", Some(axis)) => Scheme::FloatChannels { axis },
            (other, _) => return Err(unsupported!("the quantization scheme `{other}` is unknown")),
        };
        let (scales, zero_points) =
            (self.numbers(scales)?.ok_or_else(bad)?, self.numbers(zero_points)?.ok_or_else(bad)?);
        // Saved under the integer scheme's name, but told apart by the type of the zero points.
        let scheme = match scheme {
            Scheme::Channels { axis } if zero_points.dtype == DType::F32 => Scheme::FloatChannels { axis },
            scheme => scheme,
        };

        let shape: Axes<usize> = pickle.sizes(view[2]).ok_or_else(bad)?;
        let (codes, bits) = match self.packed_bits(view[0]) {
            None => self.view(view, None).map(|codes| (codes.clone(), codes.dtype.bits()))?,
            Some(bits) => {
                let (storage, len) = (self.tensor(view[0])?.ok_or_else(bad)?, shape::byte_len(DType::U8, &shape)?);
                if pickle.int(view[1]) != Some(0)
                    || !pickle
                        .sizes(view[3])
                        .is_some_and(|strides| strides.len() == shape.len() && shape::is_dense(&shape, &strides, 1))
                {
                    return Err(unsupported!("it is a view of {bits}-bit codes, which PyTorch can't read back either"));
                }
                (strided(&storage, DType::U8, 0, [len.div_ceil(8 / bits)].into(), &[1])?, bits)
            }
        };
        let parts = [codes, scales, zero_points];
        check_parts(&parts)?;
        quantized::tensor(scheme, bits, shape, parts)
    }

    /// The size of a code, if the storage's class packs several into a byte.
    fn packed_bits(&self, storage: Id) -> Option<usize> {
        let Node::Persistent(key) = self.pickle[storage] else { return None };
        match self.pickle.global(*self.pickle.tuple(key)?.get(1)?)? {
            "torch.QUInt4x2Storage" => Some(4),
            "torch.QUInt2x4Storage" => Some(2),
            _ => None,
        }
    }

    /// A tensor, or one made of a number or of the list that early releases saved.
    fn numbers(&mut self, id: Id) -> Result<Option<Tensor>> {
        if let Some(tensor) = self.tensor(id)? {
            return Ok(Some(tensor));
        }
        let items = self.pickle.items(id).unwrap_or(std::slice::from_ref(&id));
        self.opening.index.spend(8 * items.len() as u64)?;
        let float = |&item: &Id| if let Node::Float(value) = self.pickle[item] { Some(value) } else { None };
        let data = match items.iter().map(|&item| self.pickle.int(item)).collect::<Option<Vec<_>>>() {
            Some(integers) => Some(TensorData::from_vec(integers, [items.len()])),
            None => items
                .iter()
                .map(float)
                .collect::<Option<Vec<_>>>()
                .map(|floats| TensorData::from_vec(floats, [items.len()])),
        };
        Ok(data.transpose()?.map(Tensor::from))
    }
}

/// PyTorch makes no encoded tensor of others. Reading such a nest would take twice as long for each level.
fn check_parts(parts: &[Tensor]) -> Result<()> {
    if parts.iter().any(Tensor::is_decoded) {
        return Err(malformed!("a part of a sparse or quantized tensor is itself sparse or quantized"));
    }
    Ok(())
}
