//! A tokenizer, in a form between transformers' files and a GGUF's metadata. It is known by its structure alone.
//!
//! | module | reads | writes |
//! | --- | --- | --- |
//! | [`json`] | `tokenizer.json` | the same |
//! | [`sentencepiece`] | `tokenizer.model` | |
//! | [`folder`] | one of those, and the files that name special tokens and hold chat templates | the same |
//! | [`gguf`] | a GGUF's metadata | the same |

mod folder;
mod gguf;
mod json;
mod patterns;
mod sentencepiece;

use std::collections::BTreeMap;

use serde::Deserialize;

pub use self::folder::TOKENIZER_FILES;
use self::patterns::Pattern;

/// What SentencePiece puts for a space.
const SPACE: &str = "▁";
/// llama.cpp stops at a token with one of these names, whatever the file says.
const END_MARKERS: [&str; 7] =
    ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>"];
/// In a model called Phi-3, llama.cpp strips the whitespace after every added token but these.
const UNSTRIPPED_IN_PHI_3: [&str; 3] = ["<unk>", "<s>", "<|endoftext|>"];
const DEFAULT_TEMPLATE: &str = "default";

pub(crate) struct Tokenizer {
    scheme: Scheme,
    /// By id.
    tokens: Vec<Token>,
    /// The id of the token for each role that has one.
    roles: BTreeMap<Role, usize>,
    adds_bos: bool,
    adds_eos: bool,
    strips_like_phi_3: bool,
    /// Chat templates, by name.
    templates: BTreeMap<String, String>,
}

enum Scheme {
    /// Each merge is its two parts with a space between.
    ByteLevel { pattern: &'static Pattern, merges: Vec<String>, is_nfc: bool },
    /// Of the neighbours that make a token together, those whose token scores highest are joined first.
    SentencePiece { adds_space: bool },
}

struct Token {
    text: String,
    kind: Kind,
    score: f32,
}

/// GGUF and SentencePiece number these alike.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Normal = 1,
    Unknown,
    Control,
    UserDefined,
    Unused,
    Byte,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Bos,
    Eos,
    Unk,
    Pad,
    /// The end of a turn and of a message, which stop generation too.
    Eot,
    Eom,
}

/// A token that is cut out of a text before the rest is tokenized.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AddedToken {
    id: usize,
    content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
}

impl Kind {
    fn numbered(number: u64) -> Option<Self> {
        let all = [Self::Normal, Self::Unknown, Self::Control, Self::UserDefined, Self::Unused, Self::Byte];
        all.into_iter().find(|&kind| kind as u64 == number)
    }

    fn is_added(self) -> bool {
        matches!(self, Self::Unknown | Self::Control | Self::UserDefined)
    }
}

impl Role {
    /// Those that transformers has too, by its names.
    const NAMED: [(Self, &str); 4] = [(Self::Bos, "bos"), (Self::Eos, "eos"), (Self::Unk, "unk"), (Self::Pad, "pad")];
}

impl Token {
    /// The score of a token that no merge makes.
    const NO_SCORE: f32 = -1e9;

    /// It stands for a row of the embedding that no text has.
    fn padding(id: usize) -> Self {
        Self { text: format!("[PAD{id}]"), kind: Kind::Unused, score: Self::NO_SCORE }
    }
}

impl Tokenizer {
    fn new(scheme: Scheme, tokens: Vec<Token>) -> Self {
        let (roles, templates) = Default::default();
        Self { scheme, tokens, roles, adds_bos: false, adds_eos: false, strips_like_phi_3: false, templates }
    }

    fn id_of(&self, text: &str) -> Option<usize> {
        self.tokens.iter().position(|token| token.text == text)
    }

    fn text_of(&self, role: Role) -> Option<&str> {
        Some(&self.tokens.get(*self.roles.get(&role)?)?.text)
    }
}
