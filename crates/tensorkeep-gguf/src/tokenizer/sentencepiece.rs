//! `tokenizer.model`, the protocol buffer that SentencePiece writes.

use tensorkeep_core::base::{Error, Result, invalid, unsupported};

use super::{Kind, Role, Scheme, Token, Tokenizer};

// The numbers of the fields in `sentencepiece_model.proto`.
const PIECE: u64 = 1;
const PIECE_TEXT: u64 = 1;
const PIECE_SCORE: u64 = 2;
const PIECE_KIND: u64 = 3;
const TRAINER: u64 = 2;
const TRAINER_MODEL_TYPE: u64 = 3;
const TRAINER_SPACE_AS_SUFFIX: u64 = 24;
const TRAINER_BYTE_FALLBACK: u64 = 35;
/// Each with its default.
const TRAINER_IDS: [(Role, u64, u64); 3] = [(Role::Unk, 40, 0), (Role::Bos, 41, 1), (Role::Eos, 42, 2)];
const NORMALIZER: u64 = 3;
const NORMALIZER_CHARACTER_MAP: u64 = 2;
const NORMALIZER_ADDS_SPACE: u64 = 3;
const NORMALIZER_TRIMS_SPACES: u64 = 4;
const BPE: u64 = 2;

/// The tokenizer, with `size` tokens.
pub(super) fn read(bytes: &[u8], size: usize) -> Result<Tokenizer> {
    let model = Message::parse(bytes)?;
    let (trainer, normalizer) = (Message::parse(model.bytes(TRAINER))?, Message::parse(model.bytes(NORMALIZER))?);
    let is_plain_bpe = trainer.number(TRAINER_MODEL_TYPE) == Some(BPE)
        && trainer.number(TRAINER_BYTE_FALLBACK) == Some(1)
        && trainer.number(TRAINER_SPACE_AS_SUFFIX) != Some(1)
        && normalizer.bytes(NORMALIZER_CHARACTER_MAP).is_empty()
        && normalizer.number(NORMALIZER_TRIMS_SPACES) == Some(0);
    if !is_plain_bpe {
        return Err(unsupported!(
            "llama.cpp would give other token ids, since its SentencePiece supports only BPE with byte fallback and no \
             normalization"
        ));
    }

    let mut tokens = Vec::new();
    for field in model.0.iter().filter(|field| field.key == PIECE) {
        let piece = Message::parse(field.bytes)?;
        tokens.push(Token {
            text: String::from_utf8(piece.bytes(PIECE_TEXT).into()).map_err(|_| damaged())?,
            kind: piece.number(PIECE_KIND).map_or(Some(Kind::Normal), Kind::numbered).ok_or_else(damaged)?,
            score: piece.bytes(PIECE_SCORE).try_into().map_or(0.0, f32::from_le_bytes),
        });
    }
    let count = tokens.len();
    if count > size {
        return Err(invalid!("it has {count} tokens, and the model's embedding has {size} rows"));
    }
    tokens.extend((count..size).map(Token::padding));

    let adds_space = normalizer.number(NORMALIZER_ADDS_SPACE) != Some(0);
    let mut tokenizer = Tokenizer::new(Scheme::SentencePiece { adds_space }, tokens);
    for (role, key, default) in TRAINER_IDS {
        let id = trainer.number(key).unwrap_or(default);
        if id < count as u64 {
            tokenizer.roles.insert(role, id as usize);
        }
    }
    Ok(tokenizer)
}

struct Message<'a>(Vec<Field<'a>>);

/// It has a number or bytes, by its type.
struct Field<'a> {
    key: u64,
    number: u64,
    bytes: &'a [u8],
}

impl<'a> Message<'a> {
    fn parse(mut rest: &'a [u8]) -> Result<Self> {
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let tag = varint(&mut rest)?;
            let (number, len) = match tag & 7 {
                0 => (varint(&mut rest)?, 0),
                1 => (0, 8),
                2 => (0, usize::try_from(varint(&mut rest)?).map_err(|_| damaged())?),
                5 => (0, 4),
                _ => return Err(damaged()),
            };
            fields.push(Field { key: tag >> 3, number, bytes: rest.split_off(..len).ok_or_else(damaged)? });
        }
        Ok(Self(fields))
    }

    fn field(&self, key: u64) -> Option<&Field<'a>> {
        self.0.iter().rfind(|field| field.key == key)
    }

    fn number(&self, key: u64) -> Option<u64> {
        self.field(key).map(|field| field.number)
    }

    fn bytes(&self, key: u64) -> &'a [u8] {
        self.field(key).map_or(&[], |field| field.bytes)
    }
}

fn varint(rest: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *rest.split_off_first().ok_or_else(damaged)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(damaged())
}

fn damaged() -> Error {
    unsupported!("it is not a SentencePiece model, and there is no `tokenizer.json` beside it")
}
