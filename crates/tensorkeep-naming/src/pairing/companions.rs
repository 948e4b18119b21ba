//! Pairing the norm that goes with a convolution, once the convolutions are paired.

use alloc::{vec, vec::Vec};

use hashbrown::HashMap;

use super::{
    alignment::{Alignment, Pair, Way},
    evidence::are_compatible,
    state::Pairing,
};
use crate::meaning::Layer;

pub(super) fn pair(pairing: &mut Pairing<'_>) {
    let (sources, targets) = (norms_by_convolution(pairing.source.layers), norms_by_convolution(pairing.target.layers));
    let norms = |of: Pair| Some(Pair { source: *sources.get(&of.source)?, target: *targets.get(&of.target)? });
    let found: Vec<Pair> = pairing.pairs().filter_map(norms).collect();
    for pair in found {
        let (source, target) = pairing.layers(pair);
        if pairing.is_free(pair) && source.fits(target) && are_compatible(source, target) {
            pairing.accept(Alignment { pairs: vec![pair], way: Way::Partial });
        }
    }
}

/// The norm of each convolution, where one module has just one of each with that many channels.
fn norms_by_convolution(layers: &[Layer<'_>]) -> HashMap<usize, usize> {
    #[derive(Default)]
    struct Alike {
        convolutions: Vec<usize>,
        norms: Vec<usize>,
    }
    let mut modules: HashMap<(&str, usize), Alike> = HashMap::new();
    let mut members: HashMap<&str, Vec<usize>> = HashMap::new();
    for (number, layer) in layers.iter().enumerate().filter(|(_, layer)| !layer.is_bare && !layer.is_fusion()) {
        members.entry(layer.parent()).or_default().push(number);
        match *layer.shape() {
            [channels] => modules.entry((layer.parent(), channels)).or_default().norms.push(number),
            [channels, _, _, ..] => modules.entry((layer.parent(), channels)).or_default().convolutions.push(number),
            _ => {}
        }
    }
    let only = |alike: Alike| match (&alike.convolutions[..], &alike.norms[..]) {
        (&[convolution], &[norm]) => Some((convolution, norm)),
        _ => None,
    };
    // A module of two may norm the convolution's inputs.
    let leading = |members: Vec<usize>| {
        let &[a, b] = &members[..] else { return None };
        [(a, b), (b, a)].into_iter().find(|&(convolution, norm)| {
            matches!((layers[convolution].shape(), layers[norm].shape()), ([_, inputs, _, ..], [channels]) if inputs == channels)
        })
    };
    members.into_values().filter_map(leading).chain(modules.into_values().filter_map(only)).collect()
}
