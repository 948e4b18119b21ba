//! PEFT's adapters of fused experts, as changes to the tensors in which the base stores them.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{IndexMap, Result, invalid, parse_index},
    tensor::{Tensor, formulas::Deinterleaver},
};
use tensorkeep_formats::adapters::{Adapter, Factors, Layer, Placement, Update};

use super::{base::Base, pairs::numbers};

/// For a parameter, each naming of the matrices that an expert has for it, in the order of their rows.
const SINGLY: [(&str, &[&str]); 4] = [
    ("gate_up_proj", &["gate_proj", "up_proj"]),
    ("gate_up_proj", &["w1", "w3"]),
    ("down_proj", &["w2"]),
    ("up_proj", &["w1"]),
];
/// Granite's names for the stacks.
const STACKED: [(&str, &str); 2] = [("gate_up_proj", "input_linear.weight"), ("down_proj", "output_linear.weight")];

/// How the base keeps one parameter of a module's experts.
enum Stored<'a> {
    Stacked(&'a Tensor),
    /// For each expert, its matrices.
    Singly(Vec<Vec<&'a Tensor>>),
}

/// The adapter's layers, with those of fused experts replaced by ones that name the base's own tensors.
pub(super) fn unpacked(adapter: &Adapter, base: &Base<'_>) -> Result<Vec<Layer>> {
    let mut layers = Vec::new();
    let mut by_module: IndexMap<&str, Vec<(&Layer, &str)>> = IndexMap::default();
    for layer in &adapter.layers {
        match layer.weight.rsplit_once('.').filter(|_| layer.experts.is_some()) {
            Some((module, parameter)) => by_module.entry(module).or_default().push((layer, parameter)),
            None => layers.push(layer.clone()),
        }
    }
    if by_module.is_empty() {
        return Ok(layers);
    }
    let mut unpacker = Unpacker { base, adapter, modules: HashMap::new(), deinterleaver: Deinterleaver::default() };
    for module in base.tensors.all.iter().filter_map(|tensor| module_of(tensor)) {
        let alike = unpacker.modules.entry(numbers(module)).or_default();
        if !alike.contains(&module) {
            alike.push(module);
        }
    }
    for (module, own) in by_module {
        layers.extend(unpacker.module(module, &own).map_err(|error| error.at_tensor(module))?);
    }
    Ok(layers)
}

/// The path of the experts that it is one of, or a stack of.
fn module_of(tensor: &Tensor) -> Option<&str> {
    let (name, is_stack) = (tensor.name(), tensor.shape().len() == 3);
    match name.split_once("experts.") {
        Some((start, rest)) if is_stack || rest.split('.').next().and_then(parse_index).is_some() => {
            Some(&name[..start.len() + "experts".len()])
        }
        _ => STACKED.iter().find_map(|(_, end)| name.strip_suffix(end)?.strip_suffix('.')).filter(|_| is_stack),
    }
}

struct Unpacker<'a> {
    base: &'a Base<'a>,
    adapter: &'a Adapter,
    /// The paths of the base's experts, by the numbers in them.
    modules: HashMap<Vec<u64>, Vec<&'a str>>,
    deinterleaver: Deinterleaver,
}

impl<'a> Unpacker<'a> {
    fn module(&mut self, path: &str, layers: &[(&Layer, &str)]) -> Result<Vec<Layer>> {
        let missing = || invalid!("the base has no such experts; check that the adapter was trained on this model");
        let module = self.in_base(path).ok_or_else(missing)?;
        let (mut found, mut is_transposed) = (Vec::new(), None);
        for &(layer, parameter) in layers {
            let count = layer.experts.unwrap_or(1);
            let factors =
                layer.plain_factors().ok_or_else(|| invalid!("only plain LoRA can be merged into experts"))?;
            let stored = self.stored(module, parameter, count).ok_or_else(missing)?;
            let (given, [rows, columns]) = (factors.shape(), stored.shape());
            let is_reversed = given != [rows, columns];
            let disagrees = rows != columns && is_transposed.replace(is_reversed) == Some(!is_reversed);
            if disagrees || (is_reversed && given != [columns, rows]) {
                return Err(invalid!(
                    "its updates of {given:?} don't fit the base's `{parameter}` of {:?}",
                    [rows, columns]
                ));
            }
            found.push((layer, factors, stored));
        }
        let is_transposed =
            is_transposed.or_else(|| self.is_square_transposed(module, &found[0].2)).ok_or_else(|| {
                invalid!("its experts are square, and it is unknown whether this version of PEFT transposed them")
            })?;

        let mut unpacked = Vec::new();
        for (layer, factors, stored) in found {
            let count = layer.experts.unwrap_or(1);
            let ups = self.deinterleaver.deinterleave(factors.up.clone(), count)?;
            let downs = factors.down.clone().reshape([count, factors.rank() / count, factors.shape()[1]].into())?;
            let mut each = Factors::of_each(&ups, &downs)?;
            if is_transposed {
                each = each.iter().map(Factors::transposed).collect::<Result<_>>()?;
            }
            let mut add = |weight: &Tensor, update| {
                unpacked.push(Layer::new(weight.name(), Some(update), layer.scale, Placement::AsGiven));
            };
            match stored {
                Stored::Stacked(stack) => add(stack, Update::Stack(each)),
                Stored::Singly(experts) => {
                    for (matrices, Factors { up, down }) in experts.into_iter().zip(each) {
                        let mut start = 0;
                        for matrix in matrices {
                            let rows = start..start + matrix.shape()[0];
                            start = rows.end;
                            add(matrix, Update::LowRank(Factors { up: up.slice(0, rows)?, down: down.clone() }));
                        }
                    }
                }
            }
        }
        Ok(unpacked)
    }

    /// The experts of the same block. Of several, they are those whose path is nearer than any other's.
    fn in_base(&self, path: &str) -> Option<&'a str> {
        let unshared = |a: &str, b: &str| a.split('.').filter(|word| !b.split('.').any(|own| own == *word)).count();
        let distance = |module: &&str| unshared(path, module) + unshared(module, path);
        let modules = self.modules.get(&numbers(path))?;
        let least = modules.iter().map(distance).min()?;
        let mut nearest = modules.iter().copied().filter(|module| distance(module) == least);
        nearest.next().filter(|_| nearest.next().is_none())
    }

    fn stored(&self, module: &str, parameter: &str, count: usize) -> Option<Stored<'a>> {
        let get = |end: &str| self.base.tensors.get(&format!("{module}.{end}"));
        let others = STACKED.iter().filter(|(own, _)| *own == parameter).map(|(_, name)| *name);
        if let Some(stack) = [parameter, &format!("{parameter}.weight")].into_iter().chain(others).find_map(get) {
            return matches!(stack.shape(), &[height, _, _] if height == count).then_some(Stored::Stacked(stack));
        }
        let own_name = [parameter];
        let namings = SINGLY.iter().filter(|(own, _)| *own == parameter).map(|(_, names)| *names);
        namings.chain([&own_name[..]]).find_map(|names| {
            let matrix = |expert, name| get(&format!("{expert}.{name}.weight")).filter(|it| it.shape().len() == 2);
            let expert = |expert: usize| names.iter().map(|name| matrix(expert, name)).collect::<Option<Vec<_>>>();
            (0..count).map(expert).collect::<Option<_>>().filter(|_| expert(count).is_none()).map(Stored::Singly)
        })
    }

    fn is_square_transposed(&self, module: &str, stored: &Stored<'_>) -> Option<bool> {
        match stored {
            Stored::Singly(_) => self.adapter.config.as_ref()?.transposes_experts(),
            // gpt-oss alone has these, and every version knows that its stacks are `[in, out]`.
            Stored::Stacked(_) => self.base.tensors.get(&format!("{module}.gate_up_proj_bias")).map(|_| true),
        }
    }
}

impl Stored<'_> {
    /// Of one expert's share.
    fn shape(&self) -> [usize; 2] {
        match self {
            Self::Stacked(stack) => [stack.shape()[1], stack.shape()[2]],
            Self::Singly(all) => [all[0].iter().map(|matrix| matrix.shape()[0]).sum(), all[0][0].shape()[1]],
        }
    }
}
