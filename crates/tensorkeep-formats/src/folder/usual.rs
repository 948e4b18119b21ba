//! Choosing among a folder's several checkpoints as `from_pretrained` does.

use tensorkeep_core::{
    base::{ErrorKind, Result, decode_text},
    tensor::{Tensor, TensorReader},
};

use super::{
    UsualName,
    search::{Candidate, Listing},
};
use crate::Contents;

/// The values at the start of a tensor by which two copies of it are compared. Training changes every one of them.
const SAMPLE: usize = 256;

/// The key of `config.json` that names the weights, whatever else the folder holds.
pub const WEIGHTS_KEY: &str = "transformers_weights";
const LARGEST_CONFIG: u64 = 8 << 20;

/// A configuration may have Python's `NaN` in it, so it is searched and not parsed.
pub(super) fn named_in_config(listing: &Listing<'_>) -> Option<String> {
    let file = listing.folder.open("config.json").ok()?.filter(|file| file.len() <= LARGEST_CONFIG)?;
    let bytes = file.to_vec().ok()?;
    let text = decode_text(&bytes);
    let value = text.split_once(&format!("\"{WEIGHTS_KEY}\""))?.1.trim_start().strip_prefix(':')?;
    serde_json::Deserializer::from_str(value).into_iter().next()?.ok()
}

/// Opens the one that `from_pretrained` would take, if that is clear. Otherwise `candidates` stay as they are.
pub(super) fn open_preferred(candidates: &mut Vec<Candidate<'_>>) -> Result<Option<Contents>> {
    let names: Vec<String> = candidates.iter().map(|candidate| candidate.name.clone()).collect();
    let mut take = |name: &str| Some(candidates.remove(candidates.iter().position(|found| found.name == name)?));
    let Some(preferred) = UsualName::preferred(&names).and_then(&mut take) else { return Ok(None) };

    // transformers takes the one file, and vLLM the shards. A later save often leaves the other kind behind.
    let both = [preferred.name.clone(), format!("{}.index.json", preferred.name)];
    let shards = take(&both[1]);
    let contents = preferred.open()?;
    match shards.map(Candidate::open) {
        // An index whose shards are gone is no model.
        Some(Err(error)) if !error.is_damage() => Err(error),
        Some(Ok(shards)) if !are_one_model(&contents, &shards)? => {
            Err(ErrorKind::SeveralCheckpoints { names: both.into() }.into())
        }
        _ => Ok(Some(contents)),
    }
}

fn are_one_model(first: &Contents, second: &Contents) -> Result<bool> {
    let (first_samples, second_samples) = (samples(first)?, samples(second)?);
    // Either may store a tied tensor once.
    let covers = |(one, samples): (&Contents, &[Sample]), (other, others): (&Contents, &[Sample])| {
        one.tensors().iter().zip(samples).all(|(tensor, sample)| match other.position(tensor.name()) {
            Some(place) => others[place] == *sample,
            None => others.contains(sample),
        })
    };
    let (first, second) = ((first, &first_samples[..]), (second, &second_samples[..]));
    Ok(covers(first, second) && covers(second, first))
}

#[derive(PartialEq)]
struct Sample {
    shape: Vec<usize>,
    start: Vec<u8>,
}

fn samples(contents: &Contents) -> Result<Vec<Sample>> {
    let start_of = |tensor: &Tensor| {
        let bytes = tensor.unpacked();
        bytes.clone().reshape([bytes.element_count()].into())?.slice(0, 0..SAMPLE.min(bytes.element_count()))
    };
    let starts = contents.tensors().iter().map(start_of).collect::<Result<Vec<_>>>()?;
    let mut reader = TensorReader::new();
    let values = reader.read(&starts.iter().collect::<Vec<_>>())?;
    reader.finish_viewed()?;
    let tensors = contents.tensors().iter().zip(values);
    Ok(tensors.map(|(tensor, start)| Sample { shape: tensor.shape.to_vec(), start: start.as_bytes().into() }).collect())
}
