//! joblib's dialect. An array is a wrapper object, and its bytes interrupt the opcodes right after that is built.

use tensorkeep_core::base::{Result, malformed, unsupported};

use super::{
    arena::{Id, Node, Pickle},
    machine::Machine,
};

const WRAPPER: &str = "joblib.numpy_pickle.NumpyArrayWrapper";
/// It has six. The bound keeps a file from having each of its arrays search one long dict.
const MOST_ATTRIBUTES: usize = 16;

impl Pickle {
    /// Whether joblib wrote it. Without arrays, its files are plain pickles.
    pub(crate) fn is_joblib(&self) -> bool {
        self.globals().any(|class| class.ends_with(WRAPPER))
    }
}

impl Machine<'_> {
    /// If `object`, which was just given its `state`, is a wrapper, reads the array that takes its place.
    pub(super) fn joblib_array(&mut self, object: Id, state: Id) -> Result<Option<Id>> {
        // scikit-learn once had a copy of joblib under its own name.
        match self.pickle.call(object).and_then(|(class, _)| class.rsplit_once("joblib.numpy_pickle.")) {
            Some((_, "NumpyArrayWrapper")) if !self.is_nested => self.wrapped_array(state).map(Some),
            Some((_, "NDArrayWrapper" | "ZNDArrayWrapper")) => Err(unsupported!(
                "this is from joblib before 0.10, which kept arrays in other files; load it and dump it again"
            )),
            _ => Ok(None),
        }
    }

    fn wrapped_array(&mut self, state: Id) -> Result<Id> {
        let bad = || malformed!("a joblib array is not well formed");
        let pickle = &self.pickle;
        let attributes = &pickle.object(state).ok_or_else(bad)?.contents.entries;
        let attribute = |name| {
            let mut attributes = attributes.iter().take(MOST_ATTRIBUTES);
            attributes.find(|&&(key, _)| pickle.text(key) == Some(name)).map(|&(_, value)| value)
        };
        let (Some(dtype), Some(shape), Some(order)) = (attribute("dtype"), attribute("shape"), attribute("order"))
        else {
            return Err(bad());
        };
        let Some(width) = element_width(pickle, dtype) else { return self.nested_pickle() };
        let lens = pickle.sizes::<u64>(shape).ok_or_else(bad)?;
        let len = lens.iter().fold(width, |bytes, &len| bytes.saturating_mul(len));

        if attribute("numpy_array_alignment_bytes").is_some_and(|alignment| !pickle.is_none(alignment)) {
            let [padding] = self.input.array()?;
            self.input.skip(padding.into())?;
        }
        let data = self.input.skip(len)?;
        let data = self.add(Node::Bytes(data.into()))?;
        // From here on it is an array as NumPy itself pickles one.
        self.call("numpy._core.numeric._frombuffer", &[data, dtype, shape, order])
    }
}

/// The size of an element of a NumPy type, or `None` if it holds Python objects, and so is pickled.
fn element_width(pickle: &Pickle, dtype: Id) -> Option<u64> {
    const HAS_OBJECTS: i64 = 1;
    let dtype = pickle.object(dtype)?;
    let &[_version, _byte_order, _subarray, _names, _fields, width, _alignment, flags, ..] =
        pickle.tuple(dtype.contents.state?)?
    else {
        return None;
    };
    if pickle.int(flags)? & HAS_OBJECTS != 0 {
        return None;
    }
    // A type of a fixed size has -1 there, and its size in a code such as `f4`.
    pickle.size(width).or_else(|| pickle.word(*dtype.args.first()?)?.get(1..)?.parse().ok())
}
