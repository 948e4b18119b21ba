//! What each of an adapter's tensors is, by its name. All spellings are in this file.

use tensorkeep_core::{
    base::{IndexMap, Result, invalid, unsupported},
    tensor::Tensor,
};

use super::PEFT_PREFIX;

/// What a tensor is to its layer. The numbers count the two sides of LoHa and LoKr.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Down,
    Up,
    /// The kernel of a convolution whose two factors have none.
    Core,
    UpBias,
    Alpha,
    Magnitude,
    ShapedMagnitude,
    Diff,
    BiasDiff,
    HadamardUp(u8),
    HadamardDown(u8),
    HadamardCore(u8),
    Kronecker(u8),
    KroneckerUp(u8),
    KroneckerDown(u8),
    KroneckerCore(u8),
}

/// Whose names a layer's factors have, which says where their scale is.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Dialect {
    /// kohya's, ComfyUI's and the older ones of diffusers: a scalar `alpha`, or none.
    #[default]
    Plain,
    /// PEFT's, whose configuration counts if there is one.
    Peft,
    PeftEmbedding,
    Mlx,
}

/// The ends of names, after the layer's.
const SPELLINGS: &[(Part, Dialect, &[&str])] = {
    use Dialect::{Mlx, Peft, PeftEmbedding, Plain};
    use Part::*;
    &[
        (Down, Peft, &[".lora_A.weight", ".lora_A.default.weight", ".lora_A"]),
        (Up, Peft, &[".lora_B.weight", ".lora_B.default.weight", ".lora_B"]),
        (UpBias, Peft, &[".lora_B.bias", ".lora_B.default.bias"]),
        (Down, PeftEmbedding, &[".lora_embedding_A", ".lora_embedding_A.default"]),
        (Up, PeftEmbedding, &[".lora_embedding_B", ".lora_embedding_B.default"]),
        (Magnitude, Peft, &[".lora_magnitude_vector", ".lora_magnitude_vector.weight"]),
        (Magnitude, Peft, &[".lora_magnitude_vector.default.weight"]),
        (Down, Plain, &[".lora_down.weight", ".lora.down.weight", "_lora.down.weight"]),
        (Up, Plain, &[".lora_up.weight", ".lora.up.weight", "_lora.up.weight"]),
        (Down, Plain, &[".lora_linear_layer.down.weight"]),
        (Up, Plain, &[".lora_linear_layer.up.weight"]),
        (Core, Plain, &[".lora_mid.weight"]),
        (Alpha, Plain, &[".alpha"]),
        (ShapedMagnitude, Plain, &[".dora_scale"]),
        (Diff, Plain, &[".diff", ".w_norm"]),
        (BiasDiff, Plain, &[".diff_b", ".b_norm"]),
        (Down, Mlx, &[".lora_a"]),
        (Up, Mlx, &[".lora_b"]),
        (Magnitude, Mlx, &[".m"]),
        (HadamardUp(1), Peft, &[".hada_w1_a"]),
        (HadamardDown(1), Peft, &[".hada_w1_b"]),
        (HadamardCore(1), Peft, &[".hada_t1"]),
        (HadamardUp(2), Peft, &[".hada_w2_a"]),
        (HadamardDown(2), Peft, &[".hada_w2_b"]),
        (HadamardCore(2), Peft, &[".hada_t2"]),
        (Kronecker(1), Peft, &[".lokr_w1"]),
        (KroneckerUp(1), Peft, &[".lokr_w1_a"]),
        (KroneckerDown(1), Peft, &[".lokr_w1_b"]),
        (Kronecker(2), Peft, &[".lokr_w2"]),
        (KroneckerUp(2), Peft, &[".lokr_w2_a"]),
        (KroneckerDown(2), Peft, &[".lokr_w2_b"]),
        (KroneckerCore(2), Peft, &[".lokr_t2"]),
    ]
};

/// The prefixes that name a part of a pipeline, by the folders that it may have. After a prefix that ends in `_`, every
/// dot has become one too. The first row is also for names without any.
const COMPONENTS: [(&str, &str); 5] = [
    ("unet transformer", "lora_unet_ lora_transformer_ lycoris_ unet. transformer. diffusion_model."),
    ("prior", "lora_prior_unet_"),
    ("text_encoder", "lora_te_ lora_te1_ text_encoder."),
    ("text_encoder_2", "lora_te2_ text_encoder_2."),
    ("text_encoder_3 text_encoder_2", "lora_te3_ text_encoder_3."),
];

/// The segments of names that show a kind of adapter which is not merged here.
const OTHER_KINDS: [(&str, &str); 10] = [
    ("OFT or BOFT", "oft_blocks oft_diag oft_R boft_R"),
    ("IA3", "ia3_l on_input"),
    ("GLoRA", "a1 a2 b1 b2"),
    ("AdaLoRA", "lora_E"),
    ("VeRA", "vera_lambda_b vera_lambda_d"),
    ("prompt tuning", "prompt_embeddings"),
    ("a textual inversion", "emb_params string_to_param bundle_emb clip_l clip_g"),
    ("an IP-Adapter", "ip_adapter to_k_ip to_v_ip"),
    ("a ControlNet's LoRA", "lora_controlnet"),
    ("a change of a weight's shape", "reshape_weight"),
];

/// An adapter's tensors for one layer.
#[derive(Clone, Default)]
pub(super) struct Parts<'a> {
    pub(super) dialect: Dialect,
    tensors: IndexMap<Part, &'a Tensor>,
}

impl<'a> Parts<'a> {
    pub(super) fn take(&mut self, part: Part) -> Option<&'a Tensor> {
        self.tensors.shift_remove(&part)
    }

    pub(super) fn has(&self, part: Part) -> bool {
        self.tensors.contains_key(&part)
    }

    pub(super) fn has_factors(&self) -> bool {
        [Part::Down, Part::HadamardDown(1), Part::Kronecker(1), Part::KroneckerDown(1)]
            .into_iter()
            .any(|part| self.has(part))
    }

    pub(super) fn left(&self) -> impl Iterator<Item = &'a Tensor> {
        self.tensors.values().copied()
    }
}

/// An adapter's tensors, sorted.
pub(super) struct Keys<'a> {
    /// By what their names start with, less PEFT's prefix.
    pub(super) layers: IndexMap<&'a str, Parts<'a>>,
    pub(super) others: Vec<&'a Tensor>,
}

impl<'a> Keys<'a> {
    pub(super) fn of(tensors: &'a [Tensor]) -> Result<Self> {
        let (mut layers, mut others) = (IndexMap::<_, Parts<'_>>::default(), Vec::new());
        for tensor in tensors {
            let Some((key, part, dialect)) = spelled(unprefixed(tensor)) else {
                others.push(tensor);
                continue;
            };
            let parts = layers.entry(key).or_default();
            parts.dialect = parts.dialect.max(dialect);
            if let Some(other) = parts.tensors.insert(part, tensor) {
                return Err(invalid!("it duplicates `{}`", other.name()).at_tensor(tensor.name()));
            }
        }
        // A model may have an `alpha` or an `m` of its own.
        layers.retain(|_, parts| {
            let is_layer = parts.tensors.keys().any(|part| ![Part::Alpha, Part::Magnitude].contains(part));
            if !is_layer {
                others.extend(parts.left());
            }
            is_layer
        });
        Ok(Self { layers, others })
    }

    /// Fails if a tensor that is no part of a layer shows what else the adapter is.
    pub(super) fn check_kind(&self) -> Result<()> {
        for tensor in &self.others {
            let shows = |words: &str| words.split(' ').any(|word| tensor.name().split('.').any(|own| own == word));
            if let Some((kind, _)) = OTHER_KINDS.iter().find(|(_, words)| shows(words)) {
                return Err(unsupported!("this is {kind}, which can't be merged").at_tensor(tensor.name()));
            }
        }
        Ok(())
    }
}

pub(super) fn unprefixed(tensor: &Tensor) -> &str {
    tensor.name().strip_prefix(PEFT_PREFIX).unwrap_or(tensor.name())
}

fn spelled(name: &str) -> Option<(&str, Part, Dialect)> {
    SPELLINGS.iter().find_map(|&(part, dialect, ends)| {
        ends.iter().find_map(|end| name.strip_suffix(end)).map(|key| (key, part, dialect))
    })
}

/// The path of the layer whose tensors' names start with `key`.
pub(super) fn path_of(key: &str) -> String {
    // diffusers once kept the factors in the attention's processor.
    match key.split_once(".processor.") {
        Some((attention, "to_out")) => format!("{attention}.to_out.0"),
        Some((attention, projection)) => format!("{attention}.{projection}"),
        None => key.replace(".base_layer", ""),
    }
}

pub(super) fn component_of(path: &str) -> &'static str {
    let mut prefixes = COMPONENTS.iter().flat_map(|(_, prefixes)| prefixes.split(' '));
    prefixes.find(|prefix| path.starts_with(prefix)).unwrap_or_default()
}

/// The folders of a pipeline that may hold a component, with the likeliest first.
pub(super) fn folders_of(component: &str) -> impl Iterator<Item = &'static str> + use<> {
    let row = COMPONENTS.iter().find(|(_, prefixes)| prefixes.split(' ').any(|prefix| prefix == component));
    row.unwrap_or(&COMPONENTS[0]).0.split(' ')
}
