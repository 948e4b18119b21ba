//! Following layers that were dropped, repeated or moved: their count, and the settings that have an entry for each.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;
use tensorkeep_core::{base::Warning, tensor::Tensor};
use tensorkeep_formats::Contents;

use super::{
    Verdict,
    comparison::Comparison,
    mismatch,
    settings::{Settings, as_number},
};

const COUNTS: [&str; 12] = [
    "num_hidden_layers",
    "n_layer",
    "n_layers",
    "num_layers",
    "depth",
    "encoder_layers",
    "decoder_layers",
    "num_encoder_layers",
    "num_decoder_layers",
    "num_single_layers",
    "num_transformer_layers",
    "num_blocks",
];
const LISTS: [&str; 5] = ["layers", "layer", "h", "blocks", "block"];
/// The parts of a model other than its main one, each with the words that a tensor's name or a key has for it.
const TOWERS: [&[&str]; 5] = [&["decoder"], &["vision", "visual", "image"], &["audio"], &["single"], &["qformer"]];
/// DeepSeek and its like store these after the layers that they count.
const PREDICTING: &str = "num_nextn_predict_layers";

/// The ends of the settings that list the layers of some kind, by their numbers.
const KINDS: [&str; 5] = ["mlp_only_layers", "moe_layers", "cross_attention_layers", "attn_layer_indices", "attn_idxs"];
/// The same for layers whose output something else takes, and which so can't be done without.
const TAPS: [&str; 5] = ["_indices", "_indexes", "_idxs", "_layer_ids", "deepstack_layers"];
/// Settings by which every so many layers differ, each with the list that overrules it.
const PERIODS: [(&str, &str); 9] = [
    ("sliding_window_pattern", "layer_types"),
    ("full_attention_interval", "layer_types"),
    ("global_attn_every_n_layers", "layer_types"),
    ("no_rope_layer_interval", "no_rope_layers"),
    ("interleave_moe_layer_step", "moe_layers"),
    ("decoder_sparse_step", "mlp_layer_types"),
    ("moe_layer_freq", "mlp_layer_types"),
    ("attn_layer_period", "layer_types"),
    ("expert_layer_period", "mlp_layer_types"),
];
/// Settings that count the first layers, which differ from the rest.
const LEADING: [&str; 2] = ["first_k_dense_replace", "num_dense_layers"];
/// Settings that hold only for the very layers that the model has.
const RIGID: [&str; 10] = [
    "loop_layer_index_end",
    "n_layers_per_attn_res_block",
    "use_mid_position_embeddings",
    "use_repmixer_blocks",
    "attention_types",
    "depths",
    "hybrid_override_pattern",
    "num_kv_shared_layers",
    "out_features",
    "scale_attn_by_inverse_layer_idx",
];
/// The ends of the names of tensors that have columns for each layer.
const SPANNING: [&str; 1] = ["contact_head.regression.weight"];
/// Pieces of the names of lists that have no entry for each layer, whatever their length.
const OTHER_LISTS: [&str; 8] =
    ["architectures", "token", "image_", "patch_size", "time_step", "_section", "_ignore_", "conv_"];
/// It holds the settings in which single layers differ, under their numbers.
const EXCEPTIONS: &str = "per_layer_config";

/// For each layer of a list, by its number, the number that it had.
type Origins = BTreeMap<usize, usize>;

/// Returns the start of the names of each layer that is gone.
pub(super) fn follow(comparison: &Comparison<'_>, settings: &mut Settings<'_>) -> Result<Vec<String>, Warning> {
    let mut lists: BTreeMap<&str, Origins> = BTreeMap::new();
    for entry in &comparison.entries {
        let old = entry.sources.first().map_or(entry.now.name(), |old| old.name());
        if let Some(((list, was), is)) = first_number(old).zip(numbers(entry.now.name()).next()) {
            lists.entry(list).or_default().insert(is, was);
        }
    }
    let towers_of_layers: Vec<_> = lists.keys().filter(|list| is_of_layers(list)).map(|list| towers(list)).collect();

    let (mut removed, mut bound) = (Vec::new(), BTreeMap::new());
    for (&list, origins) in &lists {
        let before = comparison.described.map(|described| count_under(described, list));
        let is_alone = towers_of_layers.iter().filter(|other| **other == towers(list)).count() == 1;
        let is_changed =
            before.is_some_and(|before| before != origins.len()) || origins.iter().any(|(is, was)| is != was);
        let is_measured = settings.config.is_known() && is_alone && !list.contains("mtp.");
        let keys = match before {
            _ if !is_of_layers(list) => Vec::new(),
            Some(before) if is_changed || !is_measured => counts_of(list, settings, Some(before)),
            _ if is_measured => counts_of(list, settings, None),
            _ => Vec::new(),
        };
        let is_stated = keys.iter().any(|key| settings.is_stated(key));
        if is_changed || is_measured || (is_stated && is_alone) {
            follow_list(list, origins, before.filter(|_| is_changed), &keys, settings)?;
        }
        if let Some((described, before)) = comparison.described.zip(before).filter(|_| is_changed)
            && origins.values().next_back() != Some(&before.saturating_sub(1))
            && !settings.followed.iter().any(|edit| edit.old.is_array())
            && !settings.keys().iter().any(|key| key.ends_with(PREDICTING))
            && has_special_last(described, list)
        {
            mismatch(format!("the last of `{list}` differs from the others, and must stay the last"))?;
        }
        if is_changed
            && is_of_layers(list)
            && let Some(name) = unchanged_spanning(comparison)
        {
            mismatch(format!("layers were dropped or moved, and `{name}` has columns for each of them"))?;
        }
        for key in keys {
            match bound.insert(key.clone(), (list, origins.len())) {
                Some((other, count)) if count != origins.len() && settings.number_before(&key) == before => {
                    mismatch(format!("`{other}` and `{list}` now have different lengths, but `{key}` gives both"))?;
                }
                _ => {}
            }
        }
        let kept: BTreeSet<usize> = origins.values().copied().collect();
        removed.extend((0..before.unwrap_or(0)).filter(|was| !kept.contains(was)).map(|was| format!("{list}{was}.")));
    }
    Ok(removed)
}

fn unchanged_spanning<'a>(comparison: &Comparison<'a>) -> Option<&'a str> {
    let unchanged =
        comparison.entries.iter().filter(|entry| entry.before().is_some_and(|old| old.shape() == entry.now.shape()));
    unchanged.map(|entry| entry.now.name()).find(|name| SPANNING.iter().any(|end| name.ends_with(end)))
}

/// Whether any tensor is in another layer than it was.
pub(super) fn are_moved(comparison: &Comparison<'_>) -> bool {
    let layer = |tensor: &Tensor| numbers(tensor.name()).next();
    comparison.entries.iter().any(|entry| entry.sources.first().is_some_and(|old| layer(old) != layer(entry.now)))
}

/// `before` is the list's length in the described weights, if rules have changed it.
fn follow_list(
    list: &str,
    origins: &Origins,
    before: Option<usize>,
    keys: &[String],
    settings: &mut Settings<'_>,
) -> Verdict {
    let count = origins.len();
    if let Some(gap) =
        (0..count).find(|number| !origins.contains_key(number)).filter(|_| before.is_some() || !keys.is_empty())
    {
        return mismatch(format!("`{list}{gap}` is missing between others; close the gap with the rule `renumber`"));
    }
    if let Some(before) = before.filter(|&before| keys.is_empty() && before != count)
        && !settings.stated_numbers().contains(&(before, count))
    {
        return mismatch(format!("`{list}` has {count} entries, but {} says {before}", settings.holders_of(before)));
    }
    for key in keys {
        let section = key.rsplit_once('.').map_or(String::new(), |(section, _)| format!("{section}."));
        let counted = settings.number_before(key).unwrap_or(count);
        let predicting = format!("{section}{PREDICTING}");
        if settings.number(&predicting).is_some_and(|more| more > 0) {
            if count > counted && before.is_none() {
                continue;
            }
            if before.is_some_and(|before| before > counted) {
                if count > counted {
                    return mismatch(format!("`{list}` has {count} layers, some of which `{predicting}` counts"));
                }
                settings.follow(&predicting, 0)?;
            }
        }
        // The input's own model runs only the layers that it counts.
        if before.is_none() && count > counted && !settings.is_stated(key) {
            return mismatch(format!("`{list}` has {count} layers, but `{key}` is {counted}"));
        }
        settings.follow(key, count)?;
        if before.is_some() || count != counted {
            follow_each_layer(&section, counted, origins, settings)?;
        }
    }
    Ok(())
}

/// Follows the settings in `section` that depend on which of its `counted` layers is where.
fn follow_each_layer(section: &str, counted: usize, origins: &Origins, settings: &mut Settings<'_>) -> Verdict {
    let moves_by = |kind: &dyn Fn(usize) -> usize| origins.iter().any(|(&is, &was)| kind(is) != kind(was));
    let has = |settings: &Settings<'_>, name: &str| settings.get(&format!("{section}{name}")).is_array();
    let refusal = |key: &str| mismatch(format!("layers were dropped or moved, and `{key}` depends on their positions"));

    for key in settings.keys() {
        let Some(name) = key.strip_prefix(section).filter(|name| !name.contains('.') && !settings.is_stated(&key))
        else {
            continue;
        };
        let value = settings.get(&key);
        let is_broken = match (value.as_array(), as_number(value)) {
            _ if RIGID.contains(&name) => match value {
                Json::Bool(is_on) => *is_on && (name.starts_with("use_") || moves_by(&|number| number)),
                other => !other.is_null() && *other != 0,
            },
            (Some(places), _) if KINDS.iter().chain(&TAPS).any(|end| name.ends_with(end)) => {
                let places: Option<Vec<usize>> = places.iter().map(as_number).collect();
                let Some(places) = places else { return refusal(&key) };
                let moved = origins.iter().filter(|(_, was)| places.contains(was)).map(|(&is, _)| is);
                let moved: Vec<usize> = moved.collect();
                let loses_tap = moved.len() != places.len() && !KINDS.iter().any(|end| name.ends_with(end));
                settings.follow(&key, moved)?;
                loses_tap
            }
            (Some(each), _) if each.len() != counted || OTHER_LISTS.iter().any(|word| name.contains(word)) => false,
            // A short list may have that length by chance.
            (Some(each), _) if counted > 4 || ["layer", "_types", "pattern"].iter().any(|word| name.contains(word)) => {
                let picked: Option<Vec<Json>> = origins.values().map(|&was| each.get(was).cloned()).collect();
                let Some(picked) = picked else { return refusal(&key) };
                // A hybrid model needs a layer of ordinary attention.
                let is_only_linear = |kinds: &[Json]| kinds.iter().all(|kind| kind == "linear_attention");
                let loses_attention = is_only_linear(&picked) && !is_only_linear(each);
                settings.follow(&key, picked)?;
                loses_attention
            }
            (Some(_), _) => true,
            (_, Some(leading)) if LEADING.contains(&name) => moves_by(&|number| usize::from(number < leading)),
            (_, Some(period @ 1..)) => {
                PERIODS.iter().any(|&(known, list)| name.ends_with(known) && !has(settings, list))
                    && moves_by(&|number| number % period)
            }
            _ => false,
        };
        if is_broken {
            return refusal(&key);
        }
    }
    let key = format!("{section}{EXCEPTIONS}");
    if let Some(exceptions) = settings.get(&key).as_object().filter(|_| !settings.is_stated(&key)) {
        let of = |was| exceptions.iter().find(|(number, _)| number.parse() == Ok(was)).map(|(_, own)| own.clone());
        // Gemma 4 makes its last layer one of these, whatever the configuration says.
        if of(counted.saturating_sub(1)).is_some() && origins.values().next_back().and_then(|&was| of(was)).is_none() {
            return refusal(&key);
        }
        let moved = origins.iter().filter_map(|(is, &was)| Some((is.to_string(), of(was)?)));
        settings.follow(&key, moved.collect::<serde_json::Map<_, _>>())?;
    }
    match settings.config.architecture.and_then(|known| known.layer_period) {
        Some(period) if !has(settings, "layer_types") && moves_by(&|number| number % period.get()) => {
            refusal("layer_types")
        }
        _ => Ok(()),
    }
}

/// The keys that count the layers of `list`: those of its part of the model that had the value `before`, if that is given.
fn counts_of(list: &str, settings: &Settings<'_>, before: Option<usize>) -> Vec<String> {
    let mut keys = settings.keys();
    keys.retain(|key| {
        let (section, name) =
            key.rsplit_once('.').map_or(("", &key[..]), |(section, name)| (&key[..=section.len()], name));
        let Some(counted) = settings.number_before(key).filter(|_| COUNTS.contains(&name)) else { return false };
        let more = settings.number(&format!("{section}{PREDICTING}")).unwrap_or(0);
        before.is_none_or(|before| before == counted || before == counted.saturating_add(more))
    });
    // A model that is only a decoder, or only sees, has the plain keys. So has T5's decoder, if it has none of its own.
    let own = towers(list);
    let has_own = settings.keys().iter().any(|key| {
        towers(key) == own && COUNTS.iter().any(|name| key.ends_with(name)) && settings.number_before(key).is_some()
    });
    keys.retain(|key| if has_own { towers(key) == own } else { towers(key) == 0 && (before.is_some() || own == 1) });
    keys
}

/// A bit for each of `TOWERS` that the path names.
pub(super) fn towers(path: &str) -> u32 {
    let names = |words: &[&str]| path.split(['.', '_']).any(|word| words.contains(&word));
    TOWERS.iter().zip(0..).map(|(words, bit)| u32::from(names(words)) << bit).sum()
}

fn is_of_layers(list: &str) -> bool {
    list.rsplit(['.', '_']).nth(1).is_some_and(|word| LISTS.contains(&word))
}

/// What comes before the first number in `name`, with its dot, and that number.
fn first_number(name: &str) -> Option<(&str, usize)> {
    let starts = [0].into_iter().chain(name.match_indices('.').map(|(dot, _)| dot + 1));
    starts.into_iter().find_map(|start| Some((&name[..start], name[start..].split('.').next()?.parse().ok()?)))
}

pub(super) fn numbers(name: &str) -> impl Iterator<Item = usize> {
    name.split('.').filter_map(|part| part.parse().ok())
}

/// How many different numbers follow `list` in the names.
pub(super) fn count_under(contents: &Contents, list: &str) -> usize {
    let rests = contents.tensors().iter().filter_map(|tensor| tensor.name().strip_prefix(list));
    rests.filter_map(|rest| rest.split('.').next()?.parse().ok()).collect::<BTreeSet<usize>>().len()
}

/// Whether its layers all have the same tensors, bar the last, as when that one holds the final norm.
fn has_special_last(contents: &Contents, list: &str) -> bool {
    let mut layers: BTreeMap<usize, BTreeSet<&str>> = BTreeMap::new();
    for tensor in contents.tensors() {
        if let Some((number, rest)) = tensor.name().strip_prefix(list).and_then(|rest| rest.split_once('.'))
            && let Ok(number) = number.parse()
        {
            layers.entry(number).or_default().insert(rest);
        }
    }
    let last = layers.pop_last().map(|(_, names)| names);
    let others: BTreeSet<_> = layers.values().collect();
    layers.len() > 1 && others.len() == 1 && others.first().copied() != last.as_ref()
}
