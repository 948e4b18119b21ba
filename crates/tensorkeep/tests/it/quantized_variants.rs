//! Quantized files that could pass for another scheme, or for plain weights.

use tensorkeep::{Cast, Checkpoint, DType, Format, Module, ModuleRecord, Result, Rules, Tensor, TensorData, Warning};

use crate::support::{
    assert_says,
    computed::{assert_close, assert_slices_agree, checkpoint_of, folder_of, values},
    fixtures,
    models::Linear,
};

fn variant(name: &str) -> Checkpoint {
    fixtures::open(&format!("quantized_variants/{name}"))
}

fn floats_of(name: &str) -> Checkpoint {
    variant(&format!("{}.floats.safetensors", name.split('.').next().unwrap()))
}

fn dequantized(checkpoint: &Checkpoint) -> Result<Checkpoint> {
    checkpoint.apply(&Rules::new().dequantize())
}

fn zeros(dtype: DType, shape: &[usize]) -> TensorData {
    TensorData::from_bytes(&vec![0; shape.iter().product::<usize>() * dtype.bits() / 8], dtype, shape).unwrap()
}

/// One FP8 layer, `fc`, and further tensors.
fn fp8_with(others: &[(&str, DType, &[usize])]) -> Checkpoint {
    let mut model =
        checkpoint_of([("fc.weight", zeros(DType::F8E4M3, &[2, 4])), ("fc.weight_scale", zeros(DType::F32, &[]))]);
    others.iter().for_each(|(name, dtype, shape)| model.insert(name, zeros(*dtype, shape)).unwrap());
    model
}

#[track_caller]
fn assert_no_cast_or_mean(model: &Checkpoint) {
    let cast = model.apply(&Rules::new().cast(Cast::to(DType::BF16).floats_only())).unwrap();
    assert!(matches!(cast.warnings(), [Warning::CastCodes { .. } | Warning::CastScales { .. }]));
    assert_says(Checkpoint::average(&[model.clone(), model.clone()]), "it is quantized");
}

#[test]
fn weights_are_those_of_the_quantizers_own_library() {
    for name in ["torchao.pt", "torchao.safetensors", "quanto.safetensors", "comfy.safetensors", "modelopt.safetensors"]
    {
        let weights = dequantized(&variant(name)).unwrap();
        let tolerance = |expected: &Tensor| if expected.dtype() == DType::F32 { 1e-6 } else { 4e-3 };
        assert_close(&weights, &floats_of(name), tolerance);
        assert_slices_agree(&weights);
        assert_no_cast_or_mean(&variant(name));
    }
}

#[test]
fn a_dequantized_file_names_no_quantizer() {
    let folder = tempfile::tempdir().unwrap();
    for (name, output) in
        [("torchao.pt", "a.pt"), ("torchao.pt", "b.safetensors"), ("torchao.safetensors", "c.safetensors")]
    {
        let path = folder.path().join(output);
        dequantized(&variant(name)).unwrap().save(&path).unwrap();
        let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
        assert!(!text.contains("Float8Tensor") && !text.contains("qdata"), "{output}");
        assert_close(&Checkpoint::open(&path).unwrap(), &floats_of(name), |_| 1e-6);
    }
}

#[test]
fn only_a_quantizers_other_scales_go() {
    let own = [
        ("fc.bias", DType::F32, &[2][..]),
        ("norm.scale", DType::F32, &[4]),
        ("logit_scale", DType::F32, &[]),
        ("qk_norm.q_scale", DType::F32, &[4]),
        ("qk_norm.k_scale", DType::F32, &[4]),
        ("attn.bias", DType::U8, &[1, 1, 4, 4]),
        ("position_ids", DType::I32, &[1, 4]),
    ];
    let quantizers =
        ["fc.activation_scale", "attn.k_scale", "attn.v_scale", "scaled_fp8"].map(|name| (name, DType::F32, &[][..]));
    let weights = dequantized(&fp8_with(&[&own[..], &quantizers].concat())).unwrap();
    let names: Vec<_> = weights.tensors().iter().map(Tensor::name).collect();
    assert_eq!(names[1..], own.map(|(name, ..)| name));
}

#[test]
fn what_is_left_over_is_an_error_whatever_its_name() {
    for left_over in [
        ("fc.smoothing", DType::F32, &[4][..]),
        ("fc.weight.offsets", DType::F32, &[2]),
        ("other.nibbles", DType::U8, &[2, 2]),
        ("other.words", DType::I32, &[2, 2]),
        ("experts.down", DType::F8E4M3, &[2, 2, 4]),
        ("experts.down_weight_scale", DType::F32, &[2]),
    ] {
        assert_says(dequantized(&fp8_with(&[left_over])), left_over.0);
    }

    let unknown = checkpoint_of([("fc.blob", zeros(DType::U8, &[2, 2])), ("fc.alpha", zeros(DType::F32, &[2]))]);
    assert!(unknown.quantized_layers().is_empty());
    let folder = folder_of(&unknown, "config.json", r#"{"quantization_config": {"quant_method": "fp8"}}"#);
    let with_settings = Checkpoint::open(folder.path()).unwrap();
    assert_says(dequantized(&with_settings), "fc.blob");
    assert_no_cast_or_mean(&with_settings);
}

#[test]
fn other_schemes_are_refused_by_name() {
    let hqq = checkpoint_of([("fc.W_q", zeros(DType::U8, &[2, 4])), ("fc.scale", zeros(DType::F16, &[4, 1]))]);
    for (model, name) in [
        (hqq, "HQQ"),
        (variant("quanto_int4.safetensors"), "quanto's 2 or 4 bits"),
        (variant("torchao_int4.pt"), "`IntxUnpackedToInt8Tensor`"),
    ] {
        assert_says(dequantized(&model), name);
        assert_no_cast_or_mean(&model);
    }
}

#[test]
fn comfys_markers_may_stand_in_the_metadata() {
    let only = |model: Checkpoint| model.apply(&Rules::new().keep("nvfp4.weight*")).unwrap();
    let marked = |layers: &str| {
        let mut model = only(variant("comfy.safetensors"));
        model.metadata_mut().insert("_quantization_metadata".into(), format!(r#"{{"layers": {layers}}}"#));
        dequantized(&model)
    };
    let weights = marked(r#"{"nvfp4": {"format": "nvfp4", "orig_shape": [136, 80]}}"#).unwrap();
    assert_close(&weights, &only(floats_of("comfy")), |_| 4e-3);
    assert!(weights.metadata().is_empty());

    assert_says(dequantized(&only(variant("comfy.safetensors"))), "ModelOpt's NVFP4 or ComfyUI's");
    assert_says(marked(r#"{"renamed": {"format": "nvfp4"}}"#), "doesn't say how it is quantized");
    assert_says(marked(r#"{"nvfp4": {"format": "mxfp8"}}"#), "not those of the format");
    assert_says(marked(r#"{"nvfp4": {"format": "nvfp4", "params": {"convrot": true}}}"#), "convrot");
}

#[test]
fn comfy_keeps_plain_fp8_only_in_unmarked_layers() {
    let marked = |layers: &str| {
        let mut model = fp8_with(&[("plain.weight", DType::F8E4M3, &[2, 4])]);
        model.metadata_mut().insert("_quantization_metadata".into(), format!(r#"{{"layers": {layers}}}"#));
        dequantized(&model)
    };
    assert_eq!(marked(r#"{"fc": "float8_e4m3fn"}"#).unwrap().tensors().len(), 2);
    assert_says(marked(r#"{"fc": "float8_e4m3fn", "plain": "float8_e4m3fn"}"#), "plain.weight");
}

#[test]
fn conv1d_layers_are_in_out_again() {
    // Four bits are coarse, but a weight that is the wrong way round is off by more than its largest value.
    let tolerance = |_: &Tensor| 0.2;
    assert_close(&dequantized(&variant("gpt2")).unwrap(), &floats_of("gpt2"), tolerance);

    let alone = Checkpoint::from_bytes(variant("gpt2").to_bytes(Format::Safetensors).unwrap()).unwrap();
    assert_says(dequantized(&alone), "conv1d = true");
    let answer = Rules::new().dequantize_with(r#"{"conv1d": true}"#).unwrap();
    assert_close(&alone.apply(&answer).unwrap(), &floats_of("gpt2"), tolerance);

    let folder = folder_of(&alone, "config.json", r#"{"model_type": "gpt_bigcode"}"#);
    let linear = dequantized(&Checkpoint::open(folder.path()).unwrap()).unwrap();
    assert_eq!(linear.tensor("h.0.attn.c_attn.weight").unwrap().shape(), [48, 16]);
}

#[test]
fn a_ggufs_second_scales_and_recorded_shapes_apply() {
    let model = variant("gguf");
    assert_close(&model, &floats_of("gguf"), |_| 0.0);
    assert_slices_agree(&model);
    let experts = model.tensor("blk.0.ffn_up_exps.weight").unwrap();
    assert_eq!(experts.encoding().unwrap().name(), "scaled NVFP4");
    assert!(values(experts).iter().any(|&value| value != 0.0));
}

#[test]
fn codes_dont_load_without_their_scales() {
    let codes = fp8_with(&[("fc.bias", DType::F32, &[2])]);
    let dropped = ModuleRecord::from(codes).apply(&Rules::new().drop("*_scale").strip_prefix("fc.")).unwrap();

    let cast = [("weight", zeros(DType::F32, &[2, 4])), ("weight_scale", zeros(DType::F32, &[]))];
    let folder = folder_of(&checkpoint_of(cast), "config.json", r#"{"quantization_config": {"quant_method": "fp8"}}"#);
    for record in [dropped, Checkpoint::open(folder.path()).unwrap().into()] {
        let loaded = Linear::lazy().load_from(record.allow_unused(true).cast_to_module_dtype());
        assert!(loaded.unwrap_err().to_string().contains("quantized codes without their scales"));
    }
}
