//! Millions of weights encoded in a second of processor time, by each kernel and through the reader.
//!
//! ```sh
//! cargo bench -p tensorkeep-quantize -- [--ggml LIBRARY] [--weights FILE]
//! ```
//!
//! `LIBRARY` is llama.cpp's `libggml-base`. It is timed too, and the run fails unless every kernel gives its bytes.
//! `FILE` holds raw `f32` values to use instead of random ones.

#[cfg(unix)]
mod system;
#[cfg(unix)]
mod table;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    cfg_select! {
        unix => table::print(),
        _ => Err("this benchmark runs only on Unix".into()),
    }
}
