//! The table of jobs: what is measured, against whom, and what must hold.

use crate::contenders::{self, Contender};
use crate::input::{self, Input};

pub(crate) struct Job {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) input: Input,
    pub(crate) ours: Contender,
    /// Other libraries, called as their documentation shows.
    pub(crate) peers: &'static [Contender],
    /// Moves as many bytes without understanding them.
    pub(crate) limit: Contender,
    pub(crate) targets: &'static [Target],
}

pub(crate) enum Target {
    /// At least this many times as fast as the fastest peer.
    TimesAsFast(f64),
    /// Peak resident memory under this many MiB, in every run.
    PeakUnder(f64),
}

pub(crate) const JOBS: &[Job] = &[
    Job {
        name: "read",
        title: "read everything from a 1 GiB .pt of 64 tensors",
        input: input::LAYERS,
        ours: contenders::READ_ALL,
        peers: &[contenders::PYTORCH_READER, contenders::CANDLE],
        limit: contenders::PLAIN_READ,
        targets: &[Target::TimesAsFast(3.0)],
    },
    conversion("convert-safetensors", "64 tensors, .pt to safetensors", input::LAYERS, contenders::TO_SAFETENSORS),
    conversion("convert-bpk", "64 tensors, .pt to burnpack", input::LAYERS, contenders::TO_BURNPACK),
    conversion("convert-one-safetensors", "one tensor, .pt to safetensors", input::SINGLE, contenders::TO_SAFETENSORS),
    conversion("convert-one-bpk", "one tensor, .pt to burnpack", input::SINGLE, contenders::TO_BURNPACK),
];

const fn conversion(name: &'static str, title: &'static str, input: Input, ours: Contender) -> Job {
    Job { name, title, input, ours, peers: &[], limit: contenders::PLAIN_COPY, targets: &[Target::PeakUnder(64.0)] }
}

impl Job {
    pub(crate) fn contenders(&self) -> impl Iterator<Item = &Contender> {
        [&self.ours].into_iter().chain(self.peers).chain([&self.limit])
    }
}
