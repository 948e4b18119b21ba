//! A model as firmware would load it: from bytes in flash, without `std`.
#![no_std]

use tensorkeep::{DType, Module, ModuleRecord, Param, RecordError, TensorData};

/// One dense layer.
#[derive(Module)]
pub struct Dense {
    /// `[2, 2]`.
    pub weight: Param<TensorData>,
    /// `[2]`.
    pub bias: Param<TensorData>,
}

/// Loads the layer. If `record` is aligned, the parameters point into it.
pub fn load(record: &'static [u8]) -> Result<Dense, RecordError> {
    let unset =
        |shape: &[usize]| Param::uninitialized(DType::F32, shape, || unreachable!("a load runs no initializer"));
    Dense { weight: unset(&[2, 2]), bias: unset(&[2]) }.try_load_record(ModuleRecord::from_bytes(record)?)
}

#[cfg(feature = "bare")]
#[panic_handler]
fn halt(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    extern crate alloc;

    use alloc::vec;

    use super::*;

    /// A record at `misalignment` bytes past a multiple of 8, for good.
    fn flash(misalignment: usize) -> &'static [u8] {
        let weight = TensorData::from_vec(vec![1f32, 2.0, 3.0, 4.0], [2, 2]).unwrap().into();
        let bias = TensorData::from_vec(vec![5f32, 6.0], [2]).unwrap().into();
        let record = Dense { weight, bias }.into_record().into_bytes().unwrap();
        let memory = vec![0; record.len() + 16].leak();
        let start = memory.as_ptr().align_offset(8) + misalignment;
        memory[start..][..record.len()].copy_from_slice(&record);
        &memory[start..][..record.len()]
    }

    #[test]
    fn aligned_data_is_borrowed_and_the_rest_is_copied() {
        for (misalignment, borrowed) in [(0, true), (1, false)] {
            let record = flash(misalignment);
            let dense = load(record).unwrap();
            assert_eq!(dense.bias.val().as_slice::<f32>().unwrap(), [5.0, 6.0]);
            assert_eq!(record.as_ptr_range().contains(&dense.weight.val().as_bytes().as_ptr()), borrowed);
        }
    }
}
