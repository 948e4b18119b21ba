//! The clock, and ggml's library.
#![allow(unsafe_code)]

use std::{
    error::Error,
    ffi::{CString, c_void},
    mem, ptr,
};

use tensorkeep_quantize::BlockType;

/// The processor time that `work` takes on all threads, in seconds. Other programs hardly disturb it.
pub(crate) fn processor_time(work: impl FnOnce()) -> f64 {
    let now = || {
        let mut time = libc::timespec::default();
        // SAFETY: it writes only to `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
    };
    let start = now();
    work();
    now() - start
}

/// The type, the weights, the output, the first weight, the rows, their length, and an importance matrix.
type QuantizeChunk = unsafe extern "C" fn(u32, *const f32, *mut u8, i64, i64, i64, *const f32) -> usize;

pub(crate) struct Ggml(QuantizeChunk);

impl Ggml {
    pub(crate) fn load(path: &str) -> Result<Self, Box<dyn Error>> {
        let c_path = CString::new(path)?;
        // SAFETY: the user says that it is ggml's library, whose function has this signature.
        unsafe {
            let library = libc::dlopen(c_path.as_ptr(), libc::RTLD_NOW);
            if library.is_null() {
                return Err(format!("{path} can't be loaded as a library").into());
            }
            let symbol = libc::dlsym(library, c"ggml_quantize_chunk".as_ptr());
            let function = mem::transmute::<*mut c_void, Option<QuantizeChunk>>(symbol);
            Ok(Self(function.ok_or_else(|| format!("{path} has no ggml_quantize_chunk"))?))
        }
    }

    pub(crate) fn encode(&self, block_type: BlockType, weights: &[f32], output: &mut [u8]) {
        assert_eq!(weights.len() * block_type.bytes(), output.len() * block_type.values());
        let len = weights.len() as i64;
        // SAFETY: the output has room for one row of these weights.
        unsafe { self.0(block_type.number(), weights.as_ptr(), output.as_mut_ptr(), 0, 1, len, ptr::null()) };
    }
}
