//! What Hugging Face's libraries call the files of a folder's weights.

use std::sync::LazyLock;

use regex::Regex;

use super::search::pattern;
use crate::Format;

/// A variant, such as `fp16`, comes before the extension of a file of weights, and before that of an index.
static USUAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?<stem>\w+)(\.(?<variant>\w+))?\.(?<extension>safetensors|bin)(?<index>\.index(\.(?<of>\w+))?\.json)?$")
});

/// The library that loads a folder, which decides its names.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Transformers,
    Diffusers,
    Peft,
}

impl Family {
    fn stem(self) -> &'static str {
        match self {
            Self::Transformers => "model",
            Self::Diffusers => "diffusion_pytorch_model",
            Self::Peft => "adapter_model",
        }
    }

    /// The name of weights that are one file.
    pub fn single_file(self, format: Format) -> String {
        // Of the formats that are written, only PyTorch's older ones have no extension of their own.
        match format.extension().filter(|_| format != Format::PyTorchZip) {
            Some(extension) => format!("{}.{extension}", self.stem()),
            None if self == Self::Transformers => "pytorch_model.bin".into(),
            None => format!("{}.bin", self.stem()),
        }
    }

    pub fn index(self) -> String {
        format!("{}.safetensors.index.json", self.stem())
    }

    /// `model-00001-of-00002.safetensors`, and so on.
    pub fn usual_shards(self, count: usize) -> Vec<String> {
        shards(self.stem(), count)
    }

    /// Sets of names for when the usual ones are in use: `model-b-00001-of-00002.safetensors`, then `model-c-…`.
    pub fn spare_shards(self, count: usize) -> impl Iterator<Item = Vec<String>> {
        ('b'..='z').map(move |letter| shards(&format!("{}-{letter}", self.stem()), count))
    }

    /// Whether `name` is a usual or a spare name of a shard, for any count.
    pub fn is_shard(self, name: &str) -> bool {
        let Some(middle) = name.strip_prefix(self.stem()).and_then(|rest| rest.strip_suffix(".safetensors")) else {
            return false;
        };
        let is_number = |text: &str| text.len() >= 5 && text.bytes().all(|byte| byte.is_ascii_digit());
        match middle.split('-').collect::<Vec<_>>()[..] {
            ["", number, "of", count] => is_number(number) && is_number(count),
            ["", letter, number, "of", count] => letter.len() == 1 && is_number(number) && is_number(count),
            _ => false,
        }
    }
}

fn shards(stem: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.safetensors")).collect()
}

/// A name that `from_pretrained` looks for. They sort in the order in which it looks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct UsualName<'a> {
    variant: Option<&'a str>,
    pub family: Family,
    is_pickle: bool,
    is_index: bool,
    name: &'a str,
}

impl<'a> UsualName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let parts = USUAL.captures(name)?;
        let family = match &parts["stem"] {
            "model" | "pytorch_model" => Family::Transformers,
            "diffusion_pytorch_model" => Family::Diffusers,
            "adapter_model" => Family::Peft,
            _ => return None,
        };
        let variant = parts.name("variant").or(parts.name("of")).map(|variant| variant.as_str());
        let (is_pickle, is_index) = (&parts["extension"] == "bin", parts.name("index").is_some());
        Some(Self { variant, family, is_pickle, is_index, name })
    }

    /// Whether it is the plain name, or that of one of the variants that are copies of the same model.
    pub fn is_plain_or_copy(&self) -> bool {
        self.variant.is_none_or(|variant| ["fp8", "fp16", "bf16", "fp32", "ema", "non_ema"].contains(&variant))
    }

    pub fn is_index(&self) -> bool {
        self.is_index
    }

    /// The one of `names` that `from_pretrained` would take. Between two variants it can't choose.
    pub fn preferred(names: &'a [String]) -> Option<&'a str> {
        let usual: Vec<_> = names.iter().filter_map(|name| Self::parse(name)).collect();
        let first = usual.iter().min()?;
        let is_clear = first.variant.is_none() || usual.iter().all(|other| other.variant == first.variant);
        is_clear.then_some(first.name)
    }
}
