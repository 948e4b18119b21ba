//! The ways to split a text into words that llama.cpp has built in. A GGUF holds only the name of one.

pub(super) struct Pattern {
    /// We write the first. Files of others have the rest.
    pub(super) names: &'static [&'static str],
    /// Regular expressions, each of which splits the pieces that the one before made.
    pub(super) splits: &'static [&'static str],
    /// Whether a word that is a token is taken whole, before any merge is tried.
    pub(super) ignores_merges: bool,
}

/// What a `ByteLevel` step splits by, unless it is told not to.
pub(super) const GPT_2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
pub(super) const DIGIT: &str = r"\p{N}";
const LLAMA_3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN_3_5: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const GPT_4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

static PATTERNS: [Pattern; 8] = [
    Pattern { names: &["gpt-2", "phi-2", "olmo", "mpt"], splits: &[GPT_2], ignores_merges: false },
    Pattern { names: &["smollm", "starcoder", "refact", "command-r"], splits: &[DIGIT, GPT_2], ignores_merges: false },
    Pattern { names: &["llama-bpe", "llama3", "llama-v3", "falcon3"], splits: &[LLAMA_3], ignores_merges: true },
    Pattern { names: &["dbrx", "smaug-bpe"], splits: &[LLAMA_3], ignores_merges: false },
    Pattern { names: &["qwen2", "deepseek-r1-qwen"], splits: &[QWEN_2], ignores_merges: false },
    Pattern { names: &["qwen35"], splits: &[QWEN_3_5], ignores_merges: false },
    Pattern { names: &["tekken"], splits: &[TEKKEN], ignores_merges: true },
    Pattern { names: &["gpt-4o"], splits: &[GPT_4O], ignores_merges: false },
];

impl Pattern {
    pub(super) fn with(splits: &[&str], ignores_merges: bool) -> Option<&'static Self> {
        PATTERNS.iter().find(|known| known.splits == splits && known.ignores_merges == ignores_merges)
    }

    pub(super) fn named(name: &str) -> Option<&'static Self> {
        PATTERNS.iter().find(|known| known.names.contains(&name))
    }
}
