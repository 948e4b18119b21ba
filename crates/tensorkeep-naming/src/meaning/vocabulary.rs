//! The parts that networks are made of, and what code bases call them. All knowledge of names is in this file.
//!
//! A spelling belongs here only if it means one thing wherever it is used. One that doesn't is better left out: a
//! layer without a role leads to a question, and a layer with the wrong role to wrong outputs.

use super::roles::{Projection, Sublayer, Timing};

/// What a word in a name stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Concept {
    Query,
    Key,
    Value,
    Attention,
    Cross,
    FeedForward,
    Gate,
    Up,
    Down,
    Router,
    Expert,
    Shared,
    In,
    Out,
    Norm,
    Before,
    After,
    Final,
    Inner,
    LayerScale,
    Shortcut,
    Embedding,
    Token,
    Position,
    TokenType,
    Class,
    Mask,
    Head,
    Pooler,
    /// A head for one task, which is no ordinary classifier even if it has the shape of one.
    Task,
    Encoder,
    Decoder,
    Text,
    Vision,
    Audio,
    Middle,
    /// Of a second set of projections in one attention, for another input.
    Added,
    /// What makes a block's shifts, scales and gates from a condition, such as the time step.
    Modulation,
    /// Something that is kept beside a model while it trains.
    Training,
    /// Any word that is not listed here.
    Unknown,
}

/// The words for each concept, in lower case. `a_b` is two words in a row, which then don't count singly.
pub(super) const SPELLINGS: &[(Concept, &str)] = &[
    (Concept::Query, "q query queries wq"),
    (Concept::Key, "k key keys wk"),
    (Concept::Value, "v value values wv"),
    (Concept::Attention, "attn attention attentions att mha mhsa msa sa selfattn selfattention multi_head multihead"),
    (Concept::Attention, "crossattention crossattn xattn ca encoder_attn encoder_attention src_attn"),
    (Concept::Cross, "cross crossattention crossattn xattn ca encoder_attn encoder_attention src_attn enc_dec"),
    (Concept::Cross, "encoder_decoder"),
    (Concept::FeedForward, "mlp ff ffn ffw pwff feedforward feed_forward relu_dense intermediate moe swiglu glu"),
    (Concept::Gate, "gate wgate"),
    (Concept::Up, "up ups output_blocks"),
    (Concept::Down, "down downs input_blocks"),
    (Concept::Router, "router gate_inp"),
    (Concept::Expert, "expert experts exps shexp"),
    (Concept::Shared, "shared share shexp"),
    (Concept::In, "in input"),
    (Concept::Out, "o out output wo"),
    (Concept::Norm, "norm norms ln layernorm layrnorm rmsnorm normalization bn batchnorm batch_norm gn group_norm"),
    (Concept::Norm, "ln_f norm_f rms_norm"),
    (Concept::Before, "pre before"),
    (Concept::After, "post after"),
    (Concept::Final, "final last ln_f norm_f"),
    (Concept::Inner, "inner sub subln"),
    (Concept::LayerScale, "ls layer_scale layerscale lambda gamma"),
    (Concept::Shortcut, "shortcut skip downsample downsampling downsampler downsamplers"),
    (Concept::Embedding, "emb embd embed embeds embedding embeddings embedder wte wpe"),
    (Concept::Token, "tok token tokens word words vocab wte"),
    (Concept::Position, "pos position positions positional wpe"),
    (Concept::TokenType, "token_type token_types segment segments"),
    (Concept::Class, "cls class"),
    (Concept::Mask, "mask"),
    (Concept::Head, "head heads classifier classification score logits unembed predictions"),
    (Concept::Pooler, "pooler pre_logits"),
    (Concept::Task, "seq_relationship qa"),
    (Concept::Encoder, "encoder encoders enc"),
    (Concept::Decoder, "decoder decoders dec"),
    (Concept::Text, "text txt language context"),
    (Concept::Vision, "vision visual image img"),
    (Concept::Audio, "audio speech"),
    (Concept::Middle, "mid middle"),
    (Concept::Added, "add added"),
    (Concept::Modulation, "mod modulation adaln ada_ln adanorm film"),
    (Concept::Training, "ema loss criterion scheduler schedulers scaler rng step epoch callbacks aux discriminator"),
];

/// Words that say nothing about which layer is meant.
pub(super) const FILLERS: &str = "layer layers block blocks blk h resblocks model module net transformer backbone \
    self proj projection linear lin dense fc to c w lm weight base_layer conv convolution";

/// Words for one thing that gives no layer a role. Each counts as the first of its row.
pub(super) const SYNONYMS: &[&str] = &[
    "time t timestep timesteps temb",
    "depthwise dw dwconv",
    "pointwise pw pwconv",
    "squeeze se",
    "label y",
    "resnet resnets resblock",
    "relative rel relpos",
];

/// Words in the name of a head that don't say what it is for.
pub(super) const HEAD_PARTS: &str = "transform projector prediction predictor pred label labels";

/// Other frameworks' names for the tensors of a layer, each with PyTorch's.
pub(super) const LEAVES: &[(&str, &str)] = &[
    ("weight", "weight gamma alpha kernel scale embedding w W g a_2"),
    ("bias", "bias beta offset b b_2"),
    ("running_mean", "running_mean moving_mean mean"),
    ("running_var", "running_var moving_variance var"),
];

/// The leaf of Keras and Flax, whose matrices are `[in, out]`.
pub const KERNEL: &str = "kernel";

/// Tensors that hold a weight in another form. They belong to their layer, and are never the weight itself.
pub(super) const ENCODED_LEAVES: &str = "weight_g weight_v weight_u weight_orig weight_mask weight_packed \
    weight_scale weight_scale_inv weight_zero_point qweight qzeros scales biases g_idx SCB";

/// Tensors that a model computes from its settings, and that some code saves all the same.
pub const BUFFERS: &str = "num_batches_tracked position_ids token_type_ids inv_freq masked_bias causal_mask \
    attn_mask relative_position_index cos_cached sin_cached _float_tensor";

/// What the names of the vector that balances a router's choices contain. Some code keeps it beside the router's weight.
pub(super) const ROUTER_BIASES: &[&str] = &["correction_bias", "expert_bias", "exp_probs_b"];

/// The gate, up and down projections of a gated feed-forward network, where their names don't say which is which.
/// A row counts only if the shapes agree with it, which tells the first two apart.
pub(super) const GATED: &[[&str; 3]] = &[
    ["w1", "w3", "w2"],
    ["w1", "w2", "w3"],
    ["w1", "v1", "w2"],
    ["wi_0", "wi_1", "wo"],
    ["fc_1", "fc_2", "proj"],
    ["fc1_g", "fc1_x", "fc2"],
    ["c_fc_0", "c_fc_1", "c_proj"],
    ["linear1", "linear3", "linear2"],
    ["linear_1", "linear_3", "linear_2"],
    ["c_fc1", "c_fc2", "c_proj"],
    ["fc12", "fc11", "fc2"],
];

/// The up and down projections of a plain feed-forward network, in lower case.
pub(super) const PLAIN: &[[&str; 2]] = &[
    ["c_fc", "c_proj"],
    ["fc", "proj"],
    ["fc_in", "fc_out"],
    ["w_in", "w_out"],
    ["wi", "wo"],
    ["dense_h_to_4h", "dense_4h_to_h"],
    ["intermediate_dense", "output_dense"],
    ["ffn", "ffn_output"],
    BURN_PAIR,
];

/// The ends of the paths of projections whose own names don't say what they are.
pub(super) const PROJECTIONS: &[(&str, Projection)] = &[
    ("net.0.proj", Projection::Up),
    ("net.2", Projection::Down),
    ("proj_mlp", Projection::Up),
    ("weights_out", Projection::Down),
];

/// The two layers of a block that runs attention and feed-forward network side by side. The first holds query, key,
/// value and up projection in that order. It counts only if the shapes agree.
pub(super) const PARALLEL: [&str; 2] = ["linear1", "linear2"];

/// Burn's names for up and down in a `PositionWiseFeedForward`, and for gate and up in a `SwiGlu`.
pub(super) const BURN_PAIR: [&str; 2] = ["linear_inner", "linear_outer"];

/// The feed-forward network of Burn's transformer layers. Their `norm_1` comes first, unless `norm_first` is set.
pub(super) const BURN_FEED_FORWARD: &str = "pwff";

/// The module that holds the up projection alone, and whose down projection is in a module beside it.
pub(super) const UP_MODULE: &str = "intermediate";

const QKV: &[Projection] = &[Projection::Query, Projection::Key, Projection::Value];
const GATE_UP: &[Projection] = &[Projection::Gate, Projection::Up];

/// The ends of the paths of fused layers whose names don't spell their parts.
pub(super) const FUSED: &[(&str, &[Projection])] = &[
    ("c_attn", QKV),
    ("in_proj", QKV),
    ("W_pack", QKV),
    ("att_proj", QKV),
    ("attn.attn", QKV),
    ("w12", GATE_UP),
    ("w13", GATE_UP),
    ("weights_in", GATE_UP),
];

/// The ends of the paths under which some code keeps each head's query, key and value rows together.
pub(super) const INTERLEAVED: &[&str] = &["query_key_value", "wqkv", "linear_qkv", "attn.attn", "attn.qkv_proj"];

/// The numbers of rows that a head may have, with the usual ones first.
pub const HEAD_SIZES: &[usize] = &[64, 128, 32, 80, 96, 256, 48, 72, 88, 104, 112, 120, 160, 192, 40, 24, 16, 8, 4];

/// Modules that are cross-attention if the second module stands beside them.
pub(super) const CROSS_BESIDE: &[(&str, &str)] = &[("multihead_attn", "self_attn"), ("attn2", "attn1")];

/// Norms whose words alone don't give their place in a block.
pub(super) const NORMS: &[(&str, Sublayer, Timing)] = &[
    ("layernorm_before", Sublayer::Attention, Timing::Before),
    ("layernorm_after", Sublayer::FeedForward, Timing::Before),
    ("full_layer_layer_norm", Sublayer::FeedForward, Timing::After),
    ("sa_scale", Sublayer::Attention, Timing::After),
    ("mlp_scale", Sublayer::FeedForward, Timing::After),
];

/// Lists that some code numbers by resolution, so that their last member runs first.
pub const BACKWARD_LISTS: &str = "up refinenet";

/// Words that put two layers of one name in order.
pub const ORDINALS: &[[&str; 2]] =
    &[["in", "out"], ["input", "output"], ["before", "after"], ["pre", "post"], ["first", "second"]];

/// Whether `word` is in one of the lists above.
pub fn lists(words: &str, word: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

/// Whether a tensor is a factor of LoRA or the like, which changes what another layer computes.
pub fn is_adapter(name: &str) -> bool {
    name.split(['.', '_']).any(|word| lists("lora dora adapter adapters", word))
}

/// PyTorch's name for a tensor of a layer, if the leaf is a known one.
pub fn standard_leaf(leaf: &str) -> Option<&'static str> {
    LEAVES.iter().find(|(_, spellings)| lists(spellings, leaf)).map(|&(standard, _)| standard)
}
