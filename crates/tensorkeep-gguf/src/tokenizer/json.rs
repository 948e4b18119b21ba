//! `tokenizer.json`, which spells out each step of a tokenizer.

use std::{borrow::Cow, collections::HashMap};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value as Json, json, value::RawValue};
use tensorkeep_core::base::{Error, Result, invalid, unsupported};

use super::{
    AddedToken, Kind, Role, SPACE, Scheme, Token, Tokenizer, UNSTRIPPED_IN_PHI_3,
    patterns::{DIGIT, GPT_2, Pattern},
};

/// The large parts are left as text until the model's type is known.
#[derive(Deserialize)]
struct File<'a> {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Json,
    #[serde(default)]
    pre_tokenizer: Json,
    #[serde(default)]
    post_processor: Json,
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Model<'a> {
    r#type: Option<String>,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    #[serde(default)]
    byte_fallback: bool,
    #[serde(default)]
    ignore_merges: bool,
    #[serde(borrow)]
    vocab: &'a RawValue,
    #[serde(borrow)]
    merges: Option<&'a RawValue>,
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| unsupported!("it can't be used: {error}"))
}

/// The tokenizer with `size` tokens, and the added ones, which are not yet among those.
pub(super) fn read(text: &str, size: usize) -> Result<(Tokenizer, Vec<AddedToken>)> {
    let File { added_tokens, normalizer, pre_tokenizer, post_processor, model } = parse(text)?;
    let Some(merges) = model.merges.filter(|_| model.r#type.as_ref().is_none_or(|name| name == "BPE")) else {
        let name = model.r#type.as_deref().unwrap_or("unknown");
        return Err(unsupported!("its model is {name}, and only byte-level and SentencePiece BPE can be converted"));
    };
    if [&model.continuing_subword_prefix, &model.end_of_word_suffix].into_iter().flatten().any(|mark| !mark.is_empty())
    {
        return Err(unsupported!("it uses a subword prefix or suffix, which llama.cpp's BPE doesn't support"));
    }

    let ids: HashMap<Text<'_>, usize> = parse(model.vocab.get())?;
    let mut tokens: Vec<Token> = (0..size).map(Token::padding).collect();
    for (text, &id) in &ids {
        let too_many = || invalid!("it has a token with the id {id}, and the model's embedding has {size} rows");
        let token = tokens.get_mut(id).ok_or_else(too_many)?;
        if token.kind != Kind::Unused {
            return Err(invalid!("it has two tokens with the id {id}"));
        }
        (token.text, token.kind) = (text.0.to_string(), Kind::Normal);
    }

    let (normalizers, splitters) = (steps(&normalizer, "normalizers"), steps(&pre_tokenizer, "pretokenizers"));
    let pairs = read_merges(merges.get())?;
    let scheme = if splitters.iter().any(|step| step["type"] == "ByteLevel") {
        if let Some(step) = normalizers.iter().find(|step| step["type"] != "NFC") {
            return Err(unknown_step("normalizer", step));
        }
        if pairs.iter().any(|(left, right)| left.0.contains(' ') || right.0.contains(' ')) {
            return Err(invalid!("it has a merge with a space in it, which no byte-level token has"));
        }
        let merges = pairs.iter().map(|(left, right)| [&*left.0, &*right.0].join(" ")).collect();
        Scheme::ByteLevel {
            pattern: pattern(&splitters, model.ignore_merges)?,
            merges,
            is_nfc: !normalizers.is_empty(),
        }
    } else {
        let adds_space = adds_space(&normalizers, &splitters, &tokens)?;
        if !model.byte_fallback || model.ignore_merges {
            return Err(unsupported!("llama.cpp's SentencePiece needs `byte_fallback` on, and `ignore_merges` off"));
        }
        // A token's first merge gives its score.
        for (rank, (left, right)) in pairs.iter().enumerate().rev() {
            if let Some(&id) = ids.get(&Text([&*left.0, &*right.0].concat().into())) {
                tokens[id].score = -(rank as f32);
            }
        }
        tokens.iter_mut().filter(|token| is_byte(&token.text)).for_each(|token| token.kind = Kind::Byte);
        Scheme::SentencePiece { adds_space }
    };

    let mut tokenizer = Tokenizer::new(scheme, tokens);
    if let Some(id) = model.unk_token.and_then(|text| tokenizer.id_of(&text)) {
        tokenizer.roles.insert(Role::Unk, id);
    }
    steps(&post_processor, "processors").into_iter().try_for_each(|step| tokenizer.read_frame(step))?;
    Ok((tokenizer, added_tokens))
}

/// They are pairs, or in older files strings with a space between the two.
fn read_merges(list: &str) -> Result<Vec<(Text<'_>, Text<'_>)>> {
    if list.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('"')) {
        let part = |text: &str| Text(text.to_owned().into());
        let pair = |merge: Text<'_>| match merge.0.split_once(' ') {
            Some((left, right)) => Ok((part(left), part(right))),
            None => Err(invalid!("its merge `{}` is not two tokens", merge.0)),
        };
        return parse::<Vec<Text<'_>>>(list)?.into_iter().map(pair).collect();
    }
    parse(list)
}

/// A stage's steps in order, whether it has none, one or a sequence.
fn steps<'a>(stage: &'a Json, list: &str) -> Vec<&'a Json> {
    match stage[list].as_array() {
        Some(inner) => inner.iter().flat_map(|step| steps(step, list)).collect(),
        None if stage.is_null() => Vec::new(),
        None => vec![stage],
    }
}

fn unknown_step(stage: &str, step: &Json) -> Error {
    unsupported!("llama.cpp would give other token ids, since it doesn't support this {stage}: {step}")
}

fn pattern(splitters: &[&Json], ignores_merges: bool) -> Result<&'static Pattern> {
    let mut splits = Vec::new();
    for (place, step) in splitters.iter().enumerate() {
        let is_last = place + 1 == splitters.len();
        // A lone pattern matches all of a text, so keeping only its matches is the same as isolating them.
        let keeps_all = (step["behavior"] == "Isolated" && step["invert"] != true)
            || (step["behavior"] == "Removed" && step["invert"] == true && splitters.len() == 2);
        match (step["type"].as_str(), step["pattern"]["Regex"].as_str()) {
            (Some("Split"), Some(regex)) if keeps_all => splits.push(regex),
            (Some("Digits"), _) if step["individual_digits"] == true => splits.push(DIGIT),
            (Some("ByteLevel"), _) if is_last && step["add_prefix_space"] == false => {
                if step["use_regex"] != false {
                    splits.push(GPT_2);
                }
            }
            _ => return Err(unknown_step("pre-tokenizer", step)),
        }
    }
    Pattern::with(&splits, ignores_merges).ok_or_else(|| {
        unsupported!(
            "llama.cpp would give other token ids, since it has no pre-tokenizer with the pattern `{}` and \
             `ignore_merges` set to {ignores_merges}",
            splits.join("`, then `")
        )
    })
}

/// Whether a SentencePiece tokenizer puts a space before a text. It must do nothing else but mark the spaces.
fn adds_space(normalizers: &[&Json], splitters: &[&Json], tokens: &[Token]) -> Result<bool> {
    let (mut marks_spaces, mut adds_space) = (false, false);
    let finds_spaces = |step: &Json| step["pattern"]["String"] == " ";
    for step in normalizers {
        match step["type"].as_str() {
            Some("Prepend") if step["prepend"] == SPACE => adds_space = true,
            Some("Replace") if finds_spaces(step) && step["content"] == SPACE => marks_spaces = true,
            _ => return Err(unknown_step("normalizer", step)),
        }
    }
    let spans_words = |token: &Token| token.text.match_indices(SPACE).any(|(place, _)| place > 0);
    for step in splitters {
        let splits_nothing = || step["split"] == false || !tokens.iter().any(spans_words);
        match step["type"].as_str() {
            // No space is left to split at.
            Some("Split") if marks_spaces && finds_spaces(step) && step["invert"] != true => {}
            Some("Metaspace") if step["replacement"] == SPACE && splits_nothing() => {
                marks_spaces = true;
                adds_space |= step["prepend_scheme"] != "never" && step["add_prefix_space"] != false;
            }
            _ => return Err(unknown_step("pre-tokenizer", step)),
        }
    }
    if marks_spaces { Ok(adds_space) } else { Err(unsupported!("it is neither byte-level BPE nor SentencePiece")) }
}

fn is_byte(text: &str) -> bool {
    let digits = text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    digits.is_some_and(|digits| digits.len() == 2 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

impl Tokenizer {
    /// Takes the tokens that a post-processor puts around a text.
    fn read_frame(&mut self, step: &Json) -> Result<()> {
        let unknown = || unknown_step("post-processor", step);
        if step["type"] == "ByteLevel" {
            return Ok(());
        }
        let pieces = step["single"].as_array().filter(|_| step["type"] == "TemplateProcessing").ok_or_else(unknown)?;
        let text = pieces.iter().position(|piece| piece.get("Sequence").is_some()).ok_or_else(unknown)?;
        for (role, pieces) in [(Role::Bos, &pieces[..text]), (Role::Eos, &pieces[text + 1..])] {
            let Some(piece) = pieces.first() else { continue };
            let name = piece["SpecialToken"]["id"].as_str().ok_or_else(unknown)?;
            let ids = Vec::<usize>::deserialize(&step["special_tokens"][name]["ids"]).unwrap_or_default();
            match ids[..] {
                [id] if pieces.len() == 1 && id < self.tokens.len() && self.roles.insert(role, id).is_none() => {}
                _ => return Err(unknown()),
            }
        }
        (self.adds_bos, self.adds_eos) = (self.roles.contains_key(&Role::Bos), self.roles.contains_key(&Role::Eos));
        Ok(())
    }

    /// The file that tokenizes as llama.cpp does.
    pub(super) fn to_json(&self) -> Result<Vec<u8>> {
        let used = self.tokens.iter().rposition(|token| token.kind != Kind::Unused).map_or(0, |last| last + 1);
        let tokens = &self.tokens[..used];
        let (mut stages, mut model, merges) = match &self.scheme {
            Scheme::ByteLevel { pattern, merges, is_nfc } => {
                let pairs = merges.iter().map(|merge| merge.split_once(' ')).collect::<Option<_>>();
                let pairs = pairs.ok_or_else(|| invalid!("one of its merges is not two tokens"))?;
                (byte_level_stages(pattern, *is_nfc), json!({"ignore_merges": pattern.ignores_merges}), pairs)
            }
            Scheme::SentencePiece { adds_space } => {
                let model = json!({"byte_fallback": true, "fuse_unk": true, "unk_token": self.text_of(Role::Unk)});
                (sentencepiece_stages(*adds_space), model, merges_by_score(tokens))
            }
        };
        model["type"] = json!("BPE");
        stages["version"] = json!("1.0");
        stages["post_processor"] = self.frame();
        let added = tokens.iter().enumerate().filter(|(_, token)| token.kind.is_added());
        let entry = |(id, Token { text, kind, .. }): (usize, &Token)| {
            let rstrip = self.strips_like_phi_3 && !UNSTRIPPED_IN_PHI_3.contains(&text.as_str());
            json!({
                "id": id, "content": text, "special": *kind != Kind::UserDefined,
                "lstrip": false, "rstrip": rstrip, "single_word": false, "normalized": false,
            })
        };
        stages["added_tokens"] = added.map(entry).collect();
        let file = WrittenFile { stages, model: WrittenModel { settings: model, vocab: tokens, merges } };
        serde_json::to_vec(&file).map_err(|error| invalid!("its tokenizer can't be written: {error}"))
    }

    fn frame(&self) -> Json {
        let token =
            |role, is_added: bool| self.text_of(role).filter(|_| is_added).map(|text| (text, self.roles[&role]));
        let (before, after) = (token(Role::Bos, self.adds_bos), token(Role::Eos, self.adds_eos));
        let framed = |sequence: &str, type_id: usize| -> Vec<Json> {
            let special = |(text, _)| json!({"SpecialToken": {"id": text, "type_id": type_id}});
            let text = json!({"Sequence": {"id": sequence, "type_id": type_id}});
            [before.map(special), Some(text), after.map(special)].into_iter().flatten().collect()
        };
        let entry = |(text, id): (&str, usize)| (text.to_owned(), json!({"id": text, "ids": [id], "tokens": [text]}));
        let special_tokens: Json = before.into_iter().chain(after).map(entry).collect();
        let pair = [framed("A", 0), framed("B", 1)].concat();
        json!({"type": "TemplateProcessing", "single": framed("A", 0), "pair": pair, "special_tokens": special_tokens})
    }
}

#[derive(Serialize)]
struct WrittenFile<'a> {
    #[serde(flatten)]
    stages: Json,
    model: WrittenModel<'a>,
}

#[derive(Serialize)]
struct WrittenModel<'a> {
    #[serde(flatten)]
    settings: Json,
    /// The added tokens are in it too, since the ids of any others are counted and not read.
    #[serde(serialize_with = "ids_by_text")]
    vocab: &'a [Token],
    merges: Vec<(&'a str, &'a str)>,
}

fn ids_by_text<S: Serializer>(tokens: &[Token], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(tokens.iter().enumerate().map(|(id, token)| (&token.text, id)))
}

fn byte_level_stages(pattern: &Pattern, is_nfc: bool) -> Json {
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let split = |regex| json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false});
    let steps: Vec<Json> = pattern.splits.iter().map(split).chain([bytes.clone()]).collect();
    json!({
        "normalizer": is_nfc.then(|| json!({"type": "NFC"})),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": bytes,
    })
}

fn sentencepiece_stages(adds_space: bool) -> Json {
    let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut normalizers = vec![replace(" ", SPACE)];
    let mut decoders = vec![replace(SPACE, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    if adds_space {
        normalizers.insert(0, json!({"type": "Prepend", "prepend": SPACE}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": null,
        "decoder": {"type": "Sequence", "decoders": decoders},
    })
}

/// Every way to make a token of two others, with the highest scores first.
fn merges_by_score(tokens: &[Token]) -> Vec<(&str, &str)> {
    /// It bounds the work for one token, which grows with the square of its length.
    const LONGEST: usize = 1024;
    let mergeable = || tokens.iter().filter(|token| token.kind == Kind::Normal && token.text.len() <= LONGEST);
    let texts: std::collections::HashSet<&str> = mergeable().map(|token| token.text.as_str()).collect();
    let mut merges = Vec::new();
    for token in mergeable() {
        let halves = token.text.char_indices().skip(1).map(|(place, _)| token.text.split_at(place));
        let of_tokens = halves.filter(|(left, right)| texts.contains(left) && texts.contains(right));
        merges.extend(of_tokens.map(|pair| (token.score, pair)));
    }
    // Among equals llama.cpp joins the leftmost, and so the longest left part is the nearest thing.
    merges.sort_by(|(score, (left, _)), (other_score, (other_left, _))| {
        other_score.total_cmp(score).then(other_left.len().cmp(&left.len()))
    });
    merges.into_iter().map(|(_, pair)| pair).collect()
}
