//! From an adapter's tensors and settings to its changes.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{DType, Error, Result, invalid, unsupported},
    tensor::{
        Tensor,
        formulas::{hadamard_product, kronecker_product, product},
    },
};

use super::{
    Adapter, Config, Factors, Layer, METADATA_KEY, Magnitude, PEFT_PREFIX, Placement, Update, Whole,
    config::Settings,
    keys::{Dialect, Keys, Part, Parts, component_of, path_of, unprefixed},
    layer::as_matrix,
};
use crate::{
    Contents,
    folder::{Family, UsualName},
};

impl Adapter {
    /// Whether these are an adapter's tensors and no model's, which may hold factors beside its weights.
    pub fn is_one(contents: &Contents) -> bool {
        let lacks_weights = |keys: Keys<'_>| {
            let mut modules = HashSet::new();
            for name in keys.others.iter().map(|tensor| path_of(unprefixed(tensor))) {
                modules.extend(name.rmatch_indices('.').take(2).map(|(end, _)| name[..end].to_owned()));
            }
            keys.layers.iter().any(|(key, parts)| parts.has_factors() && !modules.contains(&path_of(key)))
        };
        let has_own_name = has_pefts_name(contents) || contents.metadata.contains_key(METADATA_KEY);
        has_own_name || Keys::of(contents.tensors()).is_ok_and(lacks_weights)
    }

    /// `config` is the `adapter_config.json` beside it. Only each layer's scalar `alpha` is read.
    pub fn read(contents: &Contents, config: Option<&[u8]>) -> Result<Self> {
        // The configuration in a folder is for the file that has PEFT's name, if another has its own.
        let settings = match (contents.metadata.get(METADATA_KEY), config) {
            (Some(json), _) if config.is_none() || !has_pefts_name(contents) => Settings::from_metadata(json)?,
            (_, Some(json)) => Settings::from_file(json)?,
            (_, None) => Settings::default(),
        };
        let keys = Keys::of(contents.tensors())?;
        let config = settings.peft.get("").cloned();
        if config.is_none() || keys.layers.is_empty() {
            keys.check_kind()?;
        }
        if keys.layers.is_empty() {
            return Err(invalid!("it is not an adapter: no tensor is named like a factor of LoRA, LoHa or LoKr"));
        }
        let is_pefts = has_pefts_name(contents) || contents.tensors().iter().any(|t| t.name().starts_with(PEFT_PREFIX));
        let reader = Reader { settings: &settings, keys: &keys, is_pefts };

        let read = |(&key, parts): (&&str, &Parts<'_>)| reader.layer(key, parts.clone()).map_err(|e| e.at_tensor(key));
        let layers = keys.layers.iter().map(read).collect::<Result<_>>()?;
        let whole = |&tensor: &&Tensor| {
            let wrappers = [".base_layer.", ".modules_to_save.", ".original_module."];
            let name = wrappers.iter().fold(unprefixed(tensor).to_owned(), |name, wrapper| name.replace(wrapper, "."));
            let config = config.as_ref().filter(|_| !name.contains(".lora_")).ok_or_else(|| leftover(tensor))?;
            let is_copy = config.copies(&name) && !tensor.name().contains(".original_module.");
            Ok(Whole { is_copy, name, tensor: tensor.clone() })
        };
        Ok(Self { layers, whole: keys.others.iter().map(whole).collect::<Result<_>>()?, config })
    }
}

fn has_pefts_name(contents: &Contents) -> bool {
    contents.origin.own_files.iter().filter_map(|name| UsualName::parse(name)).any(|name| name.family == Family::Peft)
}

fn leftover(tensor: &Tensor) -> Error {
    invalid!("it is not part of a LoRA, LoHa or LoKr layer, so a merge would leave it out").at_tensor(tensor.name())
}

fn needs_config() -> Error {
    invalid!("this adapter needs its `adapter_config.json` beside it, which gives the scale of its weights")
}

struct Reader<'a> {
    settings: &'a Settings,
    keys: &'a Keys<'a>,
    /// Whether PEFT itself saved it, which leaves the scale out of the tensors.
    is_pefts: bool,
}

impl Reader<'_> {
    fn layer(&self, key: &str, mut parts: Parts<'_>) -> Result<Layer> {
        let path = path_of(key);
        let (update, rank) = update(&mut parts)?;
        let placement = match parts.dialect {
            Dialect::Plain if rank.is_none() => Placement::AsGiven,
            Dialect::Plain | Dialect::Peft => Placement::Linear,
            Dialect::PeftEmbedding => Placement::Embedding,
            Dialect::Mlx => Placement::LinearOrEmbedding,
        };
        let mut layer = Layer::new(&format!("{path}.weight"), update, 1.0, placement);
        (layer.key, layer.component) = (key.into(), component_of(&path).into());

        let config = self.settings.peft.iter().rfind(|(prefix, _)| path.starts_with(*prefix));
        match (parts.dialect, config.filter(|_| !layer.is_flattened())) {
            (Dialect::Mlx, _) => layer.scale = self.settings.mlx_scale.ok_or_else(needs_config)?,
            (Dialect::Peft | Dialect::PeftEmbedding, Some((prefix, config))) => {
                self.configure(&mut layer, &path[prefix.len()..], rank, config)?;
            }
            (Dialect::Peft | Dialect::PeftEmbedding, None) if self.is_pefts && !parts.has(Part::Alpha) => {
                return Err(needs_config());
            }
            // LoKr has no rank, and so no scale, if neither of its sides is factored.
            _ => {
                if let Some((alpha, rank)) = parts.take(Part::Alpha).zip(rank) {
                    layer.scale = scalar(alpha)? / rank as f64;
                }
            }
        }
        if !layer.scale.is_finite() {
            return Err(invalid!("its scale, which is alpha over the rank, is {}", layer.scale));
        }

        let scaled_bias = parts.take(Part::UpBias).map(|bias| (bias.clone(), layer.scale));
        layer.bias = scaled_bias.or_else(|| parts.take(Part::BiasDiff).map(|bias| (bias.clone(), 1.0)));
        if layer.update.is_some() {
            let own = if parts.dialect == Dialect::Mlx { Magnitude::OfRows } else { Magnitude::OfOutputs };
            let shaped = parts.take(Part::ShapedMagnitude).cloned().map(Magnitude::Shaped);
            layer.magnitude = shaped.or_else(|| parts.take(Part::Magnitude).cloned().map(own));
        }
        parts.left().next().map_or(Ok(layer), |tensor| Err(leftover(tensor)))
    }

    /// Gives `layer` what PEFT's settings say of the module at `path`.
    fn configure(&self, layer: &mut Layer, path: &str, rank: Option<usize>, config: &Config) -> Result<()> {
        let mut target = path.to_owned();
        let mut has_experts = false;
        if let Some(parameter) = self.parameter(&layer.key, &config.parameters_of(path))? {
            layer.weight = format!("{}.{parameter}", path_of(&layer.key));
            target = format!("{path}.{parameter}");
            has_experts = parameter != "weight" && path.ends_with("experts");
        }
        layer.scale = config.scale(&target);
        let (stated, Some(rank)) = (config.rank(&target), rank) else { return Ok(()) };
        if has_experts && stated >= 1.0 && stated.fract() == 0.0 && rank.is_multiple_of(stated as usize) {
            layer.experts = Some(rank / stated as usize);
        } else if stated != rank as f64 {
            return Err(invalid!("its rank is {rank}, but the adapter's config says {stated}"));
        }
        Ok(())
    }

    /// Which of its module's adapted `parameters` the layer at `key` is for, which the key doesn't say.
    ///
    /// PEFT wraps the module once for each, in the module's own order. The down projection of experts comes last, and
    /// is never the larger.
    fn parameter<'p>(&self, key: &str, parameters: &[&'p str]) -> Result<Option<&'p str>> {
        let outer = key.trim_end_matches(".base_layer");
        let size = |key: &str| {
            let mut parts = self.keys.layers.get(key)?.clone();
            parts.take(Part::Up)?.shape().first()?.checked_mul(*parts.take(Part::Down)?.shape().get(1)?)
        };
        match (parameters, size(outer).zip(size(&format!("{outer}.base_layer")))) {
            ([], _) => Ok(None),
            (&[only], _) => Ok(Some(only)),
            (&[down @ "down_proj", up], Some((outer_size, inner_size))) => {
                Ok(Some(if (key == outer) == (outer_size <= inner_size) { down } else { up }))
            }
            _ => Err(unsupported!("it is unclear which of the parameters {} it is for", parameters.join(", "))),
        }
    }
}

fn scalar(tensor: &Tensor) -> Result<f64> {
    if tensor.element_count() != 1 {
        return Err(invalid!("it is {:?}, but an alpha is one number", tensor.shape()).at_tensor(tensor.name()));
    }
    Ok(tensor.clone().cast(DType::F64)?.read()?.to_vec::<f64>()?[0])
}

/// Takes the parts that make the layer's update. Its rank comes with it, if it has one.
fn update(parts: &mut Parts<'_>) -> Result<(Option<Update>, Option<usize>)> {
    if let Some((up, down)) = pair(parts, Part::Up, Part::Down)? {
        let factors = match (parts.dialect, parts.take(Part::Core)) {
            (Dialect::Mlx, None) if up.shape().len() == 3 => {
                return Ok((Some(Update::Stack(Factors::of_each(up, down)?)), None));
            }
            (Dialect::Mlx, None) => Factors::new(down, up)?.transposed()?,
            (_, None) => Factors::new(up, down)?,
            (_, Some(core)) => Factors::new(up, &through_core(core, down)?)?,
        };
        let rank = factors.rank();
        return Ok((Some(Update::LowRank(factors)), Some(rank)));
    }

    let mut hadamard =
        |side| lycoris(parts, Part::HadamardUp(side), Part::HadamardDown(side), Part::HadamardCore(side));
    match (hadamard(1)?, hadamard(2)?) {
        (Some((first, rank)), Some((second, _))) => {
            return Ok((Some(Update::Dense(hadamard_product(first, second)?)), rank));
        }
        (None, None) => {}
        _ => return Err(invalid!("the adapter lacks one of this layer's two LoHa products")),
    }

    let mut kronecker = |side| match parts.take(Part::Kronecker(side)) {
        Some(whole) => as_matrix(whole).map(|matrix| Some((matrix, None))),
        None => lycoris(parts, Part::KroneckerUp(side), Part::KroneckerDown(side), Part::KroneckerCore(side)),
    };
    match (kronecker(1)?, kronecker(2)?) {
        (Some((first, first_rank)), Some((second, rank))) => {
            Ok((Some(Update::Dense(kronecker_product(first, second)?)), rank.or(first_rank)))
        }
        (None, None) => Ok((parts.take(Part::Diff).cloned().map(Update::Dense), None)),
        _ => Err(invalid!("the adapter lacks one of this layer's two LoKr sides")),
    }
}

fn pair<'a>(parts: &mut Parts<'a>, up: Part, down: Part) -> Result<Option<(&'a Tensor, &'a Tensor)>> {
    match (parts.take(up), parts.take(down)) {
        (Some(_), None) | (None, Some(_)) => Err(invalid!("the adapter lacks one of this layer's two factors")),
        (up, down) => Ok(up.zip(down)),
    }
}

/// One side of LoHa or LoKr as a matrix, with its rank. Beside a core, `up` is stored transposed.
fn lycoris(parts: &mut Parts<'_>, up: Part, down: Part, core: Part) -> Result<Option<(Tensor, Option<usize>)>> {
    let Some((up, down)) = pair(parts, up, down)? else { return Ok(None) };
    let factors = match parts.take(core) {
        Some(core) => Factors::new(&as_matrix(up)?.permute(&[1, 0])?, &through_core(core, down)?)?,
        None => Factors::new(up, down)?,
    };
    Ok(Some((product(factors.up.clone(), as_matrix(&factors.down)?)?, Some(factors.rank()))))
}

/// The one factor `[rank, in, kernel..]` that a Tucker `core`, `[rank, inner, kernel..]`, makes with `down`.
fn through_core(core: &Tensor, down: &Tensor) -> Result<Tensor> {
    let &[rank, inner, ref kernel @ ..] = core.shape() else {
        return Err(invalid!("it is {:?}, but a core has two ranks", core.shape()).at_tensor(core.name()));
    };
    let (down, taps) = (as_matrix(down)?, kernel.iter().product());
    let inputs = down.shape()[1];
    let by_tap = core.clone().reshape([rank, inner, taps].into())?.permute(&[0, 2, 1])?;
    let spread = product(by_tap.reshape([rank * taps, inner].into())?, down)?;
    spread.reshape([rank, taps, inputs].into())?.permute(&[0, 2, 1])?.reshape([&[rank, inputs], kernel].concat().into())
}
