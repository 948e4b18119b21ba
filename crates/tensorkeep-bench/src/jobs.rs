//! The table of jobs: what is measured, against whom, and what must hold.

use Target::{PeakUnder, SecondsUnder, TimesAsFast, TimesTheBaseline};

#[cfg(feature = "burn")]
use crate::contenders::burn;
use crate::contenders::{Contender, candle, checks, computed, fit, ours, plain, pytorch_reader};
use crate::input::{self, Input};

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    input: Input,
    /// What the contenders open by themselves.
    other_inputs: &'static [Input],
    ours: Contender,
    /// Other libraries, called as their documentation shows.
    pub(crate) peers: &'static [Contender],
    /// The yardstick, which usually moves as many bytes without understanding them.
    baseline: Option<Contender>,
    pub(crate) targets: &'static [Target],
    pub(crate) start: Start,
    pub(crate) threads: Option<usize>,
}

/// The state of the machine when a run starts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Start {
    /// The input is in the page cache, and free memory was in use a moment ago.
    Warm,
    /// The input is in the page cache, but nothing has run for some seconds, as before a user's load.
    Idle,
    /// The input has been dropped from the page cache.
    Uncached,
}

pub(crate) enum Target {
    /// At least this many times as fast as the fastest peer.
    TimesAsFast(f64),
    /// At most this many times as slow as the baseline.
    TimesTheBaseline(f64),
    SecondsUnder(f64),
    /// Peak resident memory under this many MiB, in every run.
    PeakUnder(f64),
}

/// Jobs whose names begin with this run only when they are asked for.
pub(crate) const EXTRA: &str = "extra-";

const NEAR_THE_BASELINE: &[Target] = &[TimesTheBaseline(1.35)];
const LIKE_A_COPY: &[Target] = &[TimesTheBaseline(1.0), PeakUnder(32.0)];
const LIKE_A_CONVERSION: &[Target] = &[TimesTheBaseline(1.3), PeakUnder(100.0)];
const PT_READERS: &[Contender] = &[pytorch_reader::READ, candle::READ_PT];

const READ_PT: Job = read("read-pt", "read a 1 GiB .pt", input::LAYERS).beside(PT_READERS);
#[cfg(feature = "burn")]
const BURN: Job = job("burn", "a 1 GiB .pt into 64 Burn Linear layers", input::LAYERS, burn::OURS)
    .beside(&[burn::STORE])
    .against(plain::READ);
#[cfg(feature = "burn")]
const BURN_MAPPED: Job = Job { name: "burn-mmap", ours: burn::MAPPED, ..BURN };
const CANDLE_PT: Job = into_candle("candle-pt", "a 1 GiB .pt into candle", input::LAYERS).beside(&[candle::PT_BUILDER]);

pub(crate) const JOBS: &[Job] = &[
    READ_PT.must(&[TimesTheBaseline(1.2)]),
    READ_PT.first("first-read-pt"),
    job("read-mmap", "map and check a 1 GiB .pt", input::LAYERS, ours::MAP).against(plain::READ),
    read("read-safetensors", "read 1 GiB of safetensors", input::SAFETENSORS).beside(&[candle::READ_SAFETENSORS]),
    cast("cast-from-bf16", "read bf16 as 1 GiB of f32", input::BF16, ours::TO_F32),
    cast("cast-from-f16", "read f16 as 1 GiB of f32", input::F16, ours::TO_F32),
    cast("cast-from-float8", "read float8 as 1 GiB of f32", input::FLOAT8, ours::TO_F32),
    cast("cast-to-bf16", "read 1 GiB of f32 as bf16", input::LAYERS, ours::TO_BF16),
    cast("cast-to-f16", "read 1 GiB of f32 as f16", input::LAYERS, ours::TO_F16),
    transpose("transpose-square", "read 1 GiB transposed, 2048 x 2048", input::LAYERS),
    transpose("transpose-odd", "read 1 GiB transposed, 1531 x 2741", input::ODD),
    dequantize("dequantize-fp8", "FP8 in blocks as 1 GiB of f32", input::FP8_BLOCKS),
    dequantize("dequantize-gptq", "4-bit GPTQ as 1 GiB of f32", input::GPTQ),
    dequantize("dequantize-awq", "AWQ as 1 GiB of f32", input::AWQ),
    dequantize("dequantize-mxfp4", "MXFP4 as 1 GiB of f32", input::MXFP4),
    gguf("dequantize-q4_0", "GGUF's Q4_0 as 1 GiB of f32", input::Q4_0),
    gguf("dequantize-q8_0", "GGUF's Q8_0 as 1 GiB of f32", input::Q8_0),
    gguf("dequantize-q4_k", "GGUF's Q4_K as 1 GiB of f32", input::Q4_K),
    gguf("dequantize-q6_k", "GGUF's Q6_K as 1 GiB of f32", input::Q6_K),
    #[cfg(feature = "burn")]
    BURN.must(&[TimesAsFast(22.0), PeakUnder(1024.0 * 1.1)]),
    #[cfg(feature = "burn")]
    BURN.first("first-burn"),
    #[cfg(feature = "burn")]
    BURN_MAPPED,
    #[cfg(feature = "burn")]
    BURN_MAPPED.first("first-burn-mmap").must(&[TimesAsFast(10.0)]),
    CANDLE_PT,
    CANDLE_PT.first("first-candle-pt"),
    into_candle("candle-safetensors", "1 GiB of safetensors into candle", input::SAFETENSORS)
        .beside(&[candle::SAFETENSORS_BUILDER]),
    job("open", "open a .pt of 50,000 tensors", input::MANY, ours::OPEN)
        .beside(&[candle::OPEN])
        .must(&[TimesAsFast(15.0), PeakUnder(64.0)]),
    job("read-many", "open and read a .pt of 50,000 tensors", input::MANY, ours::READ)
        .against(Contender { name: "baseline: open", ..ours::OPEN })
        .must(&[TimesTheBaseline(2.0)]),
    job("stats", "statistics of a 1 GiB .pt", input::LAYERS, checks::STATS)
        .against(checks::VERIFY)
        .must(&[TimesTheBaseline(4.0)]),
    Job {
        other_inputs: &[input::BF16],
        ..job("diff-bf16", "diff a 1 GiB .pt and its bf16 copy", input::LAYERS, checks::DIFF_WITH_BF16)
            .against(checks::VERIFY)
            .must(&[TimesTheBaseline(5.0)])
    },
    job("diff-many", "diff two .pt files of 50,000 tensors", input::MANY, checks::DIFF_WITH_ITSELF)
        .against(checks::OPEN_TWICE)
        .must(&[TimesTheBaseline(4.0)]),
    job("fit-renamed", "infer rules for 10,000 tensors in renamed layers", input::RENAMED, fit::RENAMED)
        .must(&[SecondsUnder(1.0)]),
    job("fit-irregular", "infer rules for 10,000 irregular names", input::IRREGULAR, fit::IRREGULAR)
        .must(&[SecondsUnder(1.0)]),
    convert("convert-safetensors", "a 1 GiB .pt to safetensors", input::LAYERS, ours::TO_SAFETENSORS),
    convert("convert-bpk", "a 1 GiB .pt to burnpack", input::LAYERS, ours::TO_BURNPACK),
    convert("convert-single", "a .pt of one 1 GiB tensor to safetensors", input::SINGLE, ours::TO_SAFETENSORS),
    job("convert-gptq", "4-bit GPTQ to 1 GiB of safetensors", input::GPTQ, computed::CONVERT_DEQUANTIZED)
        .against(plain::COPY.on(input::LAYERS))
        .must(&[PeakUnder(100.0)]),
    Job {
        other_inputs: &[input::ADAPTER],
        ..job("convert-lora", "merge a rank-16 adapter into 1 GiB", input::LAYERS, computed::MERGE)
            .against(computed::WITHOUT_MERGING)
            .must(LIKE_A_CONVERSION)
    },
    Job {
        other_inputs: &[input::EXPERTS_ADAPTER],
        ..job(
            "convert-experts",
            "merge a rank-16 adapter into 1 GiB of experts",
            input::EXPERTS,
            computed::MERGE_EXPERTS,
        )
        .against(computed::WITHOUT_MERGING_EXPERTS)
        .must(LIKE_A_CONVERSION)
    },
    Job {
        other_inputs: &[input::SAFETENSORS, input::BURNPACK],
        ..job("convert-average", "average three models of 1 GiB", input::LAYERS, computed::AVERAGE)
            .against(computed::WITHOUT_AVERAGING)
            .must(LIKE_A_CONVERSION)
    },
    Job {
        start: Start::Uncached,
        ..job("extra-cold", "read a 1 GiB .pt from the disk", input::LAYERS, ours::READ).against(plain::DD)
    },
    Job {
        threads: Some(1),
        ..read("extra-one-thread", "read a 1 GiB .pt on one thread", input::LAYERS).beside(PT_READERS).must(&[])
    },
    read("extra-gpt2-read", "read GPT-2's safetensors", input::GPT2)
        .beside(&[candle::READ_SAFETENSORS])
        .must(&[TimesTheBaseline(1.25)]),
    into_candle("extra-gpt2-candle", "GPT-2 into candle", input::GPT2).beside(&[candle::SAFETENSORS_BUILDER]).must(&[]),
    read("extra-10gib-read", "read a 10 GiB .pt", input::TEN_GIB),
    convert("extra-10gib-convert", "a 10 GiB .pt to safetensors", input::TEN_GIB, ours::TO_SAFETENSORS),
    // Linear growth, with room for an index that no longer fits the processor's caches.
    job("extra-open", "open a .pt of 500,000 tensors", input::VERY_MANY, ours::OPEN)
        .against(Contender { name: "tensorkeep, 50,000 tensors", ..ours::OPEN.on(input::MANY) })
        .must(&[TimesTheBaseline(15.0), PeakUnder(300.0)]),
];

const fn job(name: &'static str, title: &'static str, input: Input, ours: Contender) -> Job {
    Job {
        name,
        title,
        input,
        other_inputs: &[],
        ours,
        peers: &[],
        baseline: None,
        targets: &[],
        start: Start::Warm,
        threads: None,
    }
}

const fn read(name: &'static str, title: &'static str, input: Input) -> Job {
    job(name, title, input, ours::READ).against(plain::READ).must(NEAR_THE_BASELINE)
}

/// The baseline counts the larger side of the cast.
const fn cast(name: &'static str, title: &'static str, input: Input, ours: Contender) -> Job {
    job(name, title, input, ours).against(plain::READ.on(input::LAYERS)).must(NEAR_THE_BASELINE)
}

const fn transpose(name: &'static str, title: &'static str, input: Input) -> Job {
    job(name, title, input, ours::TRANSPOSE).against(plain::READ).must(&[TimesTheBaseline(1.8)])
}

/// The baseline reads as many bytes as the result has.
const fn dequantize(name: &'static str, title: &'static str, input: Input) -> Job {
    job(name, title, input, computed::DEQUANTIZE).against(plain::READ.on(input::LAYERS)).must(&[TimesTheBaseline(2.0)])
}

const fn gguf(name: &'static str, title: &'static str, input: Input) -> Job {
    dequantize(name, title, input).beside(&[candle::DEQUANTIZE_GGUF]).must(&[TimesTheBaseline(2.0), TimesAsFast(1.0)])
}

const fn into_candle(name: &'static str, title: &'static str, input: Input) -> Job {
    job(name, title, input, candle::OUR_BUILDER).against(plain::READ).must(&[TimesAsFast(3.0)])
}

const fn convert(name: &'static str, title: &'static str, input: Input, ours: Contender) -> Job {
    job(name, title, input, ours).against(plain::COPY).must(LIKE_A_COPY)
}

impl Job {
    const fn beside(self, peers: &'static [Contender]) -> Self {
        Self { peers, ..self }
    }

    const fn against(self, baseline: Contender) -> Self {
        Self { baseline: Some(baseline), ..self }
    }

    const fn must(self, targets: &'static [Target]) -> Self {
        Self { targets, ..self }
    }

    /// The same work as the first thing that the machine does in a while. The job's targets don't hold for that.
    const fn first(self, name: &'static str) -> Self {
        Self { name, start: Start::Idle, targets: &[], ..self }
    }

    /// Ours, the peers, and then the baseline.
    pub(crate) fn contenders(&self) -> impl Iterator<Item = &Contender> {
        [&self.ours].into_iter().chain(self.peers).chain(&self.baseline)
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = Input> {
        self.contenders().map(|contender| self.input_of(contender)).chain(self.other_inputs.iter().copied())
    }

    pub(crate) fn input_of(&self, contender: &Contender) -> Input {
        contender.input.unwrap_or(self.input)
    }
}
