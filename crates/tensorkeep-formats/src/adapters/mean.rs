//! The weighted mean of adapters' updates, as one adapter.
//!
//! The mean of products is not the product of means. It is exactly the product of all the factors side by side.

use hashbrown::HashSet;
use serde_json::{Map, Value};
use tensorkeep_core::{
    base::{DType, IndexMap, Remedy, Result, invalid, unsupported},
    tensor::{Tensor, formulas::weighted_sum},
};

use super::{
    Adapter, Factors, Layer, Placement, Update, Whole, Written, as_peft, keys::unprefixed, write::as_lone_file,
};

/// The settings that choose the layers.
const TARGETS: [&str; 4] = ["target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"];

/// The adapter whose update is the sum of each one's times its share. It is in the dialect of the first.
pub fn mean(adapters: &[(Adapter, f64)]) -> Result<Written> {
    let (first, _) = adapters.first().ok_or_else(|| invalid!("there is nothing to average"))?;
    let mut terms: IndexMap<&str, Vec<(&Layer, f64)>> = IndexMap::default();
    for (adapter, share) in adapters {
        check_alike(first, adapter)?;
        adapter.layers.iter().for_each(|layer| terms.entry(&layer.weight).or_default().push((layer, *share)));
    }
    let mean = |terms: &Vec<(&Layer, f64)>| side_by_side(terms).map_err(|error| error.at_tensor(&terms[0].0.key));
    let layers = terms.values().map(mean).collect::<Result<Vec<_>>>()?;
    let whole = mean_of_whole(adapters)?;

    let mut settings = match &first.config {
        Some(config) => config.json.clone(),
        None if first.layers.iter().any(|layer| layer.placement == Placement::LinearOrEmbedding) => Map::new(),
        None => return as_lone_file(&layers),
    };
    if layers.len() > first.layers.len() {
        settings.retain(|key, _| !TARGETS.contains(&key.as_str()));
    }
    if layers.iter().any(|layer| layer.bias.is_some()) {
        if let Some(layer) = layers.iter().find(|layer| layer.bias.is_none()) {
            return Err(unsupported!("it has no `lora_bias`, and other layers do").at_tensor(&layer.key));
        }
        settings.insert("lora_bias".into(), Value::Bool(true));
    }
    as_peft(&layers, &whole, settings)
}

/// What a configuration says once for all layers has to hold for each adapter.
fn check_alike(first: &Adapter, other: &Adapter) -> Result<()> {
    let prefixes: HashSet<&str> = first.layers.iter().map(|layer| layer.component.as_str()).collect();
    let parameters = |adapter: &Adapter| {
        let own = adapter.layers.iter().filter(|layer| !layer.weight.ends_with(".weight"));
        let mut own: Vec<_> = own.map(|layer| (layer.weight.clone(), layer.experts)).collect();
        own.sort();
        let transposes = adapter.config.as_ref().and_then(|config| config.transposes_experts());
        (transposes.filter(|_| !own.is_empty()), own)
    };
    if !other.layers.iter().any(|layer| prefixes.contains(layer.component.as_str())) {
        return Err(invalid!("the adapters' names have different prefixes, so their layers can't be paired"));
    }
    if parameters(first) != parameters(other) {
        return Err(invalid!(
            "the adapters have different `target_parameters`, or their versions of PEFT pack them differently"
        ));
    }
    Ok(())
}

/// One layer of the terms' total rank, and of scale 1.
fn side_by_side(terms: &[(&Layer, f64)]) -> Result<Layer> {
    let (first, _) = terms[0];
    let experts = first.experts.unwrap_or(1);
    let (mut ups, mut downs, mut biases) = (Vec::new(), Vec::new(), Vec::new());
    let mut shape = None;
    for &(layer, share) in terms {
        let (Some(Update::LowRank(factors)), None) = (&layer.update, &layer.magnitude) else {
            let refusal = unsupported!("it is not plain LoRA, so it can't be averaged into an adapter");
            return Err(refusal.with_remedy(Remedy::Merge));
        };
        let wanted = shape.get_or_insert_with(|| factors.shape());
        if *wanted != factors.shape() || layer.placement != first.placement {
            return Err(invalid!("its updates have different shapes: {wanted:?} and {:?}", factors.shape()));
        }
        ups.push(weighted_sum(&[(factors.up.clone().cast(DType::F32)?, share * layer.scale)])?);
        // Each expert's rows of `down` lie together, and their columns of `up` take turns.
        let by_expert = [&[experts, factors.rank() / experts], &factors.down.shape()[1..]].concat();
        downs.push(factors.down.clone().cast(DType::F32)?.reshape(by_expert.into())?);
        if let Some((bias, scale)) = &layer.bias {
            biases.push((bias.clone().cast(DType::F32)?, share * scale));
        }
    }
    let (up, down) = (Tensor::join(&ups, 1)?, Tensor::join(&downs, 1)?);
    let shape = [&up.shape()[1..], &down.shape()[2..]].concat();
    let update = Some(Update::LowRank(Factors { up, down: down.reshape(shape.into())? }));
    let bias = if biases.is_empty() { None } else { Some((weighted_sum(&biases)?, 1.0)) };
    let placement = match first.placement {
        Placement::LinearOrEmbedding if first.key.contains("embed") => Placement::Embedding,
        other => other,
    };
    Ok(Layer { update, bias, scale: 1.0, placement, ..first.clone() })
}

/// The base's values are not at hand, so they must cancel: every adapter has the tensor, and the shares add up to 1.
fn mean_of_whole(adapters: &[(Adapter, f64)]) -> Result<Vec<Whole>> {
    let mut terms: IndexMap<&str, Vec<(&Whole, f64)>> = IndexMap::default();
    for (adapter, share) in adapters {
        adapter
            .whole
            .iter()
            .for_each(|whole| terms.entry(unprefixed(&whole.tensor)).or_default().push((whole, *share)));
    }
    let mean = |terms: &Vec<(&Whole, f64)>| {
        let (first, _) = terms[0];
        if terms.len() != adapters.len() || (terms.iter().map(|(_, share)| share).sum::<f64>() - 1.0).abs() > 1e-9 {
            let refusal = invalid!(
                "it is a full weight, so every adapter must have it, and the averaging weights must have a positive sum"
            );
            return Err(refusal.with_remedy(Remedy::Merge).at_tensor(&first.name));
        }
        if !first.tensor.dtype().is_float() {
            return Ok(first.clone());
        }
        let terms: Vec<_> = terms.iter().map(|(whole, share)| (whole.tensor.clone(), *share)).collect();
        Ok(Whole { tensor: weighted_sum(&terms)?.named(first.tensor.name()), ..first.clone() })
    };
    terms.values().map(mean).collect()
}
