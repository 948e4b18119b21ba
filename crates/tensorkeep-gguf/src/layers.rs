//! Which layers attend to the whole context.

use serde_json::Value as Json;
use tensorkeep_core::base::{Result, Warning, invalid};

use crate::{
    metadata::{Entries, Metadata},
    settings::{CONTEXT, LAYERS, Settings},
    table::LayerPattern,
};

const TYPES: &str = "layer_types";
const FULL: &str = "full_attention";
const SLIDING: &str = "sliding_attention";
const WINDOW: &str = "sliding_window";
const WINDOW_KEY: &str = "attention.sliding_window";
/// llama.cpp rounds every context up to a multiple of this.
const SHORTEST_CONTEXT: usize = 256;
/// Far more than llama.cpp runs. It bounds the lists that a few bytes of configuration can ask for.
const MOST_LAYERS: usize = 1 << 12;

/// The type of each layer, as `layer_types` names it.
pub(crate) fn types<'a>(settings: &'a Settings<'_>) -> Result<Vec<&'a str>> {
    let layers = count(settings)?;
    let Some(pattern) = &settings.recipe.row.pattern else { return Ok(vec![FULL; layers]) };
    let Some(stated) = settings.get(TYPES) else {
        let usual_period = settings.recipe.meanings.layer_period;
        let setting = pattern.setting.as_ref().filter(|key| settings.get(key).is_some());
        return Ok(periodic(pattern, setting.map_or(Ok(usual_period), |key| settings.count(key))?, layers));
    };
    let types: Vec<&str> = stated.as_array().into_iter().flatten().filter_map(Json::as_str).collect();
    if types.len() != layers || types.iter().any(|&name| name != FULL && name != pattern.others) {
        return Err(invalid!("its `{TYPES}` must have `{FULL}` or `{}` for each of {layers} layers", pattern.others));
    }
    Ok(types)
}

fn count(settings: &Settings<'_>) -> Result<usize> {
    match settings.count(LAYERS)? {
        layers if layers > MOST_LAYERS => Err(settings.cannot_run(format_args!("{layers} layers"))),
        layers => Ok(layers),
    }
}

fn periodic(pattern: &LayerPattern, period: usize, layers: usize) -> Vec<&str> {
    (1..=layers).map(|number| if number.is_multiple_of(period) { FULL } else { &pattern.others }).collect()
}

pub(crate) fn write(settings: &mut Settings<'_>, metadata: &mut Metadata, warnings: &mut Vec<Warning>) -> Result<()> {
    let row = settings.recipe.row;
    if let Some(pattern) = &row.pattern {
        let types = types(settings)?;
        let first_full = types.iter().position(|&name| name == FULL);
        let period = first_full.map_or(settings.recipe.meanings.layer_period.max(types.len() + 1), |layer| layer + 1);
        if period == 1 || types != periodic(pattern, period, types.len()) {
            return Err(
                settings.cannot_run(format_args!("`{TYPES}` that don't repeat a fixed pattern ending in `{FULL}`"))
            );
        }
        metadata.put_count(&pattern.key, period)?;
        if pattern.others == SLIDING {
            metadata.put_count(WINDOW_KEY, settings.count(WINDOW)?)?;
        }
    }
    if row.lacks_window {
        let context = settings.count(CONTEXT)?;
        let window = window_in_use(settings)?.filter(|&window| window < context);
        // Older builds require the key of a Phi-3, and take 0 for none.
        if window.is_some() || settings.recipe.architecture == "phi3" {
            metadata.put_count(WINDOW_KEY, window.unwrap_or(0))?;
        }
        // Inside the window the two agree.
        if let Some(window) = window {
            if window < SHORTEST_CONTEXT {
                return Err(settings.cannot_run(format_args!("a `{WINDOW}` of {window} tokens")));
            }
            settings.set(CONTEXT, window);
            warnings.push(Warning::ShorterContext { window, context });
        }
    }
    Ok(())
}

fn window_in_use(settings: &Settings<'_>) -> Result<Option<usize>> {
    let is_off = settings.get("use_sliding_window").is_some_and(|is_on| *is_on == false);
    let none_slides = settings.get(TYPES).and_then(Json::as_array).is_some_and(|all| all.iter().all(|one| one == FULL));
    if is_off || none_slides || settings.get(WINDOW).is_none() {
        return Ok(None);
    }
    settings.count(WINDOW).map(Some)
}

pub(crate) fn read(settings: &mut Settings<'_>, entries: Entries<'_>) -> Result<()> {
    let row = settings.recipe.row;
    let window = entries.own::<usize>(WINDOW_KEY)?.filter(|&window| window > 0);
    let slides = row.pattern.as_ref().is_some_and(|pattern| pattern.others == SLIDING);
    if let Some(window) = window.filter(|_| slides || row.lacks_window) {
        settings.set(WINDOW, window);
    }
    let Some(pattern) = &row.pattern else { return Ok(()) };

    // Newer files have a flag for each layer that is not full.
    let flags = [&pattern.key, "attention.recurrent_layers"].map(|key| entries.own::<Vec<bool>>(key).ok().flatten());
    let layers = count(settings)?;
    let types = match flags.into_iter().flatten().next() {
        Some(flags) => flags.iter().take(layers).map(|&flag| if flag { &pattern.others } else { FULL }).collect(),
        None if slides && window.is_none() && pattern.setting.is_some() => vec![FULL; layers],
        None => periodic(pattern, entries.own(&pattern.key)?.unwrap_or(settings.recipe.meanings.layer_period), layers),
    };
    settings.set(TYPES, types);
    Ok(())
}
