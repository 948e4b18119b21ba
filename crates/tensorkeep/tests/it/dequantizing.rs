//! The rule `dequantize`.

use std::fs;

use tensorkeep::{Checkpoint, DType, ErrorKind, Format, Remedy, Result, Rules, Tensor, TensorData, Warning};

use crate::support::{
    Probe, assert_says,
    computed::{assert_close, assert_slices_agree, checkpoint_of, folder_of, noise, values},
    fixtures,
};

const MODELS: [&str; 4] = ["compressed_tensors", "bitsandbytes", "mlx", "gpt_oss"];

fn model(name: &str) -> Checkpoint {
    fixtures::open(&format!("quantized_models/{name}"))
}

fn dequantized(checkpoint: &Checkpoint) -> Result<Checkpoint> {
    checkpoint.apply(&Rules::new().dequantize())
}

fn with_settings(checkpoint: &Checkpoint, settings: &str) -> Result<Checkpoint> {
    checkpoint.apply(&Rules::new().dequantize_with(settings)?)
}

/// The same tensors, with no folder.
fn alone(checkpoint: &Checkpoint, keep: &str) -> Checkpoint {
    let kept = checkpoint.apply(&Rules::new().keep(keep)).unwrap();
    Checkpoint::from_bytes(kept.to_bytes(Format::Safetensors).unwrap()).unwrap()
}

#[test]
fn weights_are_those_of_the_quantizers_own_library() {
    for name in MODELS {
        let weights = dequantized(&model(name)).unwrap();
        let tolerance = |expected: &Tensor| if expected.dtype() == DType::F32 { 1e-6 } else { 8e-3 };
        assert_close(&weights, &model(&format!("{name}.safetensors")), tolerance);
        assert_slices_agree(&weights);
        assert!(weights.tensors().iter().all(|weight| weight.encoding().is_none() && weight.dtype() == DType::F32));
        assert!(weights.changes().tensors.iter().all(|change| change.computed && !change.cast));
        assert!(weights.changes().dropped.is_empty() && weights.warnings().is_empty());
    }
}

#[test]
fn layers_are_named_without_being_read() {
    let layers = model("bitsandbytes").quantized_layers();
    let int8 = layers.iter().find(|layer| layer.weight == "int8.weight").unwrap();
    assert_eq!((layers.len(), int8.scheme), (4, "bitsandbytes int8"));
    assert_eq!(int8.parts, ["int8.weight", "int8.SCB", "int8.weight_format"]);
    assert!(dequantized(&model("bitsandbytes")).unwrap().quantized_layers().is_empty());
}

/// Codes as a stream of bits, put into words one bit at a time.
fn pack(codes: impl Iterator<Item = u32>, bits: usize) -> Vec<i32> {
    let stream: Vec<u32> = codes.flat_map(|code| (0..bits).map(move |bit| code >> bit & 1)).collect();
    stream.chunks(32).map(|word| word.iter().rev().fold(0, |word, bit| word << 1 | bit).cast_signed()).collect()
}

/// A layer in groups of 32, with everything `[in, out]` as GPTQ and AWQ have it.
struct Layer {
    inputs: usize,
    outputs: usize,
    bits: usize,
    codes: Vec<u32>,
    zeros: Vec<u32>,
    scales: Vec<f32>,
    group_of_input: Vec<usize>,
}

impl Layer {
    fn new(inputs: usize, outputs: usize, bits: usize, is_shuffled: bool) -> Self {
        let groups = inputs / 32;
        Self {
            inputs,
            outputs,
            bits,
            codes: noise(1, inputs * outputs, 1 << bits),
            zeros: noise(2, groups * outputs, 1 << bits),
            scales: noise(3, groups * outputs, 100).into_iter().map(|scale| scale as f32 / 64.0).collect(),
            group_of_input: (0..inputs)
                .map(|input| if is_shuffled { input * 7 % groups } else { input / 32 })
                .collect(),
        }
    }

    fn weight(&self) -> Vec<f32> {
        let value = |output: usize, input: usize| {
            let group = self.group_of_input[input] * self.outputs + output;
            (self.codes[input * self.outputs + output] as f32 - self.zeros[group] as f32) * self.scales[group]
        };
        (0..self.outputs * self.inputs).map(|index| value(index / self.inputs, index % self.inputs)).collect()
    }

    fn words(&self, words: Vec<i32>, rows: usize) -> TensorData {
        let columns = words.len() / rows;
        TensorData::from_vec(words, [rows, columns]).unwrap()
    }

    fn scales(&self) -> TensorData {
        TensorData::from_vec(self.scales.clone(), [self.inputs / 32, self.outputs]).unwrap()
    }

    fn gptq(&self, zero_offset: u32) -> Checkpoint {
        self.gptq_with(pack(self.zeros.iter().map(|zero| zero.wrapping_sub(zero_offset)), self.bits))
    }

    /// With `subtrahends` taken from the packed words in turn, as GPTQModel does.
    fn gptq_model(&self, subtrahends: &[u32]) -> Checkpoint {
        let words = pack(self.zeros.iter().copied(), self.bits).into_iter().zip(subtrahends.iter().cycle());
        self.gptq_with(words.map(|(word, taken)| word.wrapping_sub(taken.cast_signed())).collect())
    }

    fn gptq_with(&self, zeros: Vec<i32>) -> Checkpoint {
        let column = |output| pack(self.codes.iter().skip(output).step_by(self.outputs).copied(), self.bits);
        let columns: Vec<_> = (0..self.outputs).map(column).collect();
        let rows = columns[0].len();
        let codes = (0..rows).flat_map(|row| columns.iter().map(move |column| column[row])).collect();
        let order: Vec<i32> = self.group_of_input.iter().map(|&group| group as i32).collect();
        checkpoint_of([
            ("fc.qweight", self.words(codes, rows)),
            ("fc.qzeros", self.words(zeros, self.inputs / 32)),
            ("fc.scales", self.scales()),
            ("fc.g_idx", TensorData::from_vec(order, [self.inputs]).unwrap()),
        ])
    }

    fn awq(&self) -> Checkpoint {
        let even_first =
            |codes: &[u32]| pack(codes.chunks(8).flat_map(|run| [0, 2, 4, 6, 1, 3, 5, 7].map(|i| run[i])), 4);
        checkpoint_of([
            ("fc.qweight", self.words(even_first(&self.codes), self.inputs)),
            ("fc.qzeros", self.words(even_first(&self.zeros), self.inputs / 32)),
            ("fc.scales", self.scales()),
        ])
    }
}

const GPTQ: &str = r#"{"quant_method": "gptq"}"#;

#[test]
fn gptq_of_every_width_order_and_version() {
    for bits in 2..=8 {
        for (zero_offset, format) in [(1, "gptq"), (0, "gptq_v2")] {
            let layer = Layer::new(96, 64, bits, bits % 2 == 0);
            let settings = format!(r#"{{"checkpoint_format": "{format}"}}"#);
            let weights = with_settings(&layer.gptq(zero_offset), &settings).unwrap();
            assert!(values(weights.tensor("fc.weight").unwrap()) == layer.weight(), "{bits} bits, {format}");
            assert_slices_agree(&weights);
        }
    }
}

#[test]
fn gptq_models_zero_points_depend_on_its_release() {
    let by = |layer: &Checkpoint, release: &str| {
        let meta = format!(r#"{{"rotation": null, "meta": {{"quantizer": ["optimum:2", "gptqmodel:{release}"]}}}}"#);
        with_settings(layer, &meta).map(|weights| values(&weights.tensors()[0]))
    };
    let old_three_bits =
        [0b00100100100100100100100100100100, 0b10010010010010010010010010010010, 0b01001001001001001001001001001001];
    for (bits, taken) in [(2, &[0x55555555][..]), (3, &old_three_bits), (4, &[0x11111111]), (8, &[0x01010101])] {
        let layer = Layer::new(96, 64, bits, true);
        assert!(by(&layer.gptq_model(taken), "6.0.3").unwrap() == layer.weight(), "{bits} bits");
    }
    let layer = Layer::new(96, 64, 3, false);
    assert!(by(&layer.gptq(1), "7.0.0").unwrap() == layer.weight());
    assert_says(by(&layer.gptq(1), "6.1.0-dev"), "GPTQModel 6.1.0-dev");
}

#[test]
fn gptqs_version_may_stand_in_its_own_file() {
    let layer = Layer::new(64, 32, 4, false);
    let folder = folder_of(&layer.gptq(0), "config.json", &format!(r#"{{"quantization_config": {GPTQ}}}"#));
    fs::write(folder.path().join("quantize_config.json"), r#"{"bits": 4, "format": "gptq_v2"}"#).unwrap();
    let weights = dequantized(&Checkpoint::open(folder.path()).unwrap()).unwrap();
    assert!(values(weights.tensor("fc.weight").unwrap()) == layer.weight());
}

#[test]
fn awq_needs_no_settings_and_streams_in_many_blocks() {
    let layer = Layer::new(480, 1208, 4, false);
    let mut weights = dequantized(&layer.awq()).unwrap();
    // Moves the weight to an offset in the stream that is not aligned.
    weights =
        [("odd", Tensor::from(TensorData::from_vec(vec![1u8], [1]).unwrap())), ("w", weights.tensors()[0].clone())]
            .into_iter()
            .fold(Checkpoint::new(), |mut both, (name, tensor)| {
                both.insert(name, tensor).unwrap();
                both
            });
    let saved = Checkpoint::from_bytes(weights.to_bytes(Format::Burnpack).unwrap()).unwrap();
    assert!(values(saved.tensor("w").unwrap()) == layer.weight());
}

#[test]
fn settings_that_the_tensors_cant_settle_are_asked_for() {
    let compressed = model("compressed_tensors");
    assert_says(
        dequantized(&Layer::new(64, 32, 4, false).gptq(1)),
        r#"{ dequantize = { checkpoint_format = "gptq" } }"#,
    );
    assert_says(dequantized(&alone(&model("mlx"), "bits8.*")), "how many bits");
    assert_says(dequantized(&alone(&compressed, "fp8_blocks.*")), "how large its blocks are");

    let answer = Rules::from_toml("version = 1\nrules = [{ dequantize = { weight_block_size = [8, 48] } }]").unwrap();
    let expected = dequantized(&compressed).unwrap();
    assert_close(
        &alone(&compressed, "fp8_blocks.*").apply(&answer).unwrap(),
        &alone(&expected, "fp8_blocks.*"),
        |_| 0.0,
    );
    let settled = "{fp8_tensor,fp8_channel,int*,nvfp4}.*";
    assert_close(&dequantized(&alone(&compressed, settled)).unwrap(), &alone(&expected, settled), |_| 0.0);
}

#[test]
fn the_weights_take_the_models_type_or_the_rules() {
    let layer = Layer::new(64, 32, 4, false).awq();
    let folder = folder_of(&layer, "config.json", r#"{"torch_dtype": "bfloat16"}"#);
    let opened = Checkpoint::open(folder.path()).unwrap();
    assert_eq!(dequantized(&opened).unwrap().tensors()[0].dtype(), DType::BF16);
    assert_eq!(with_settings(&opened, r#"{"dtype": "float16"}"#).unwrap().tensors()[0].dtype(), DType::F16);
}

#[test]
fn an_unknown_scheme_is_refused_by_name() {
    let layer = Layer::new(64, 32, 4, false);
    for (settings, name) in [
        (r#"{"quant_method": "hqq"}"#, "`hqq`"),
        (r#"{"quant_method": "gptq", "checkpoint_format": "marlin"}"#, "`marlin`"),
        (r#"{"config_groups": {"a": {"format": "lut-b"}}}"#, "`lut-b`"),
        (r#"{"transform_config": {"config_groups": {}}}"#, "transform_config"),
        (r#"{"quant_method": "gptq", "rotation": "hadamard"}"#, "`rotation`"),
        (r#"{"quant_method": "gptq", "interleaved": false}"#, "`interleaved`"),
        (r#"{"quant_method": "gptq", "dynamic": {"fc": {"format": "gptq_v2"}}}"#, "`format`"),
        (r#"{"config_groups": {"a": {"weights": {"sub_block_structure": [1, 32]}}}}"#, "`sub_block_structure`"),
        (r#"{"bits": 4, "layers.0": {"bits": 8, "mode": "mxfp8"}}"#, "`mxfp8`"),
    ] {
        assert_says(with_settings(&layer.gptq(1), settings), name);
    }
    assert_says(with_settings(&layer.awq(), r#"{"version": "gemv"}"#), "`gemv`");
}

#[test]
fn a_missing_or_short_part_is_an_error_and_never_a_wrong_weight() {
    let gptq =
        folder_of(&Layer::new(64, 32, 4, true).gptq(1), "quantize_config.json", r#"{"bits": 4, "group_size": 32}"#);
    let awq = Layer::new(64, 32, 4, false).awq();
    for model in MODELS.map(model).into_iter().chain([Checkpoint::open(gptq.path()).unwrap(), awq]) {
        for part in model.tensors() {
            let outcome = |rules: Rules| model.apply(&rules.dequantize()).and_then(|weights| weights.read_all());
            let is_optional = ["weight_format", "g_idx"].iter().any(|end| part.name().ends_with(end));
            assert!(is_optional || outcome(Rules::new().drop(part.name())).is_err(), "without {}", part.name());
            // One scale fits any number of rows.
            if let Some(&len) = part.shape().first().filter(|_| part.name() != "fp8_tensor.weight") {
                assert!(
                    outcome(Rules::new().slice(part.name(), 0, ..len / 3)).is_err(),
                    "with less of {}",
                    part.name()
                );
            }
        }
    }
}

#[test]
fn a_group_that_doesnt_exist_is_damage() {
    let mut layer = Layer::new(64, 32, 4, true);
    layer.group_of_input[5] = 2;
    assert_says(with_settings(&layer.gptq(1), GPTQ).unwrap().read_all(), "a column is in group 2, but there are 2");
}

#[test]
fn checksums_cover_every_part() {
    let sound = Layer::new(64, 32, 4, false).gptq(1).to_bytes(Format::Safetensors).unwrap();
    // The last bytes of the codes, the zeros, the scales and the order.
    for from_end in [256 + 256 + 32 + 4, 256 + 256 + 4, 256 + 4, 4] {
        let mut damaged = sound.clone();
        damaged[sound.len() - from_end] ^= 1;
        let weights = with_settings(&Checkpoint::from_bytes(damaged).unwrap(), GPTQ).unwrap();
        assert!(matches!(weights.tensors()[0].read().unwrap_err().kind(), ErrorKind::Checksum { .. }));
        assert!(!weights.verify().unwrap().is_sound());
    }
}

#[test]
fn a_slice_reads_only_its_own_codes() {
    let codes = TensorData::from_bytes(&vec![0x38; 1 << 20], DType::F8E4M3, [1024, 1024]).unwrap();
    let scales = TensorData::from_vec((0..1024).map(|row| row as f32).collect(), [1024, 1]).unwrap();
    let file = checkpoint_of([("w.weight", codes), ("w.weight_scale", scales)]).to_bytes(Format::Safetensors).unwrap();
    let (checkpoint, probe) = Probe::open(file);
    probe.take_count();

    let row = checkpoint.apply(&Rules::new().dequantize().slice("*", 0, 700..701)).unwrap();
    assert_eq!(probe.take_count(), 0);
    assert_eq!(values(&row.tensors()[0]), [700.0; 1024]);
    assert_eq!(probe.take_count(), 1024 + 4096);
}

#[test]
fn a_cast_of_codes_or_scales_warns() {
    let warning = |keep: &str| {
        let cast = Rules::new().keep(keep).cast(tensorkeep::Cast::to(DType::BF16).floats_only());
        model("compressed_tensors").apply(&cast).unwrap().warnings().to_vec()
    };
    assert!(matches!(warning("fp8_*.weight")[..], [Warning::CastCodes { count: 3, .. }]));
    assert!(matches!(warning("int4.*")[..], [Warning::CastScales { count: 1, .. }]));
    assert_eq!(warning("fp8_*")[0].remedy(), Some(Remedy::Dequantize));
    assert!(
        model("compressed_tensors").apply(&Rules::new().dequantize().cast(DType::BF16)).unwrap().warnings().is_empty()
    );
}
