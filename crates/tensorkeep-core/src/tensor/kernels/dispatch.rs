//! Choosing, at run time, the instructions that a loop uses.

/// Runs `work`, compiled for AVX2 and F16C where the processor has them. The results are the same either way.
///
/// Only code that is inlined into the closure gains. So mark the closure, and the functions of ours that it calls,
/// `#[inline(always)]`, and give it a whole loop, since each call checks the processor.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if let Some(avx2) = super::x86::Avx2::detect() {
        return avx2.run(work);
    }
    work()
}
