//! Reads 1 GiB in 1,000 tensors from a loopback server that adds 30 ms to each request.
//!
//!     cargo bench -p tensorkeep-cli --bench remote

#[allow(dead_code, reason = "the faults are for tests")]
#[path = "../tests/it/server.rs"]
mod server;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use tensorkeep::{Checkpoint, Format, Result, TensorData};

const TENSORS: usize = 1000;
const TARGET: f64 = 10.0;

fn main() -> Result<ExitCode> {
    let count = (1usize << 28).div_ceil(TENSORS);
    let values = TensorData::from_vec((0..count).map(|n| n as f32).collect(), [count])?;
    let mut local = Checkpoint::new();
    (0..TENSORS).try_for_each(|index| local.insert(&format!("t{index}"), values.clone()))?;
    let server = server::Server::start();
    let url = server.put("model.pt", local.to_bytes(Format::PyTorchZip)?);
    server.state().delay = Duration::from_millis(30);

    let time = |title: &str, read: fn(&Checkpoint) -> Result<Vec<TensorData>>| {
        let start = Instant::now();
        let tensors = read(&Checkpoint::open(&url)?)?;
        let seconds = start.elapsed().as_secs_f64();
        assert!(tensors.len() == TENSORS && tensors.iter().all(|tensor| *tensor == values));
        println!("{title}: {seconds:.2} s, {} requests", server.traffic().0);
        Result::<_>::Ok(seconds)
    };
    let mut ours = (0..3)
        .map(|_| time("read_all", |remote| Ok(remote.read_all()?.into_values().collect())))
        .collect::<Result<Vec<_>>>()?;
    ours.sort_by(f64::total_cmp);
    let one_by_one =
        time("one request a tensor", |remote| remote.tensors().iter().map(|tensor| tensor.read()).collect())?;
    println!("the median is {:.1} times as fast; the target is {TARGET}", one_by_one / ours[1]);
    Ok(if one_by_one / ours[1] >= TARGET { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
