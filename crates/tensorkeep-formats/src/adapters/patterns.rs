//! PEFT's `rank_pattern` and `alpha_pattern`.

use hashbrown::HashMap;
use regex::{RegexSet, RegexSetBuilder};
use tensorkeep_core::base::{Result, unsupported};

/// Some thousands of patterns, compiled.
const LARGEST_SET: usize = 128 << 20;

/// A number with exceptions, of which the first that matches the end of a layer's path counts.
///
/// There may be one for each layer. Nearly all are plain paths, which are looked up and not searched for.
#[derive(Clone)]
pub(super) struct ByLayer {
    usual: f64,
    values: Vec<f64>,
    /// The place of each pattern that is a path. It starts with `^` if it has to be the whole of one.
    paths: HashMap<String, usize>,
    regexes: RegexSet,
    places_of_regexes: Vec<usize>,
}

impl ByLayer {
    pub(super) fn new(usual: f64, exceptions: Vec<(String, f64)>) -> Result<Self> {
        let (mut paths, mut regexes, mut places_of_regexes) = (HashMap::new(), Vec::new(), Vec::new());
        for (place, (pattern, _)) in exceptions.iter().enumerate() {
            let path = pattern.strip_suffix('$').unwrap_or(pattern).replace(r"\.", ".");
            let is_plain = |letter: char| letter.is_alphanumeric() || letter == '_' || letter == '.';
            if path.strip_prefix('^').unwrap_or(&path).chars().all(is_plain) {
                paths.entry(path).or_insert(place);
            } else {
                regexes.push(format!(r"^(.*\.)?({pattern})$"));
                places_of_regexes.push(place);
            }
        }
        let regexes = RegexSetBuilder::new(&regexes)
            .size_limit(LARGEST_SET)
            .build()
            .map_err(|error| unsupported!("a pattern of ranks or alphas is no regex that can be run here: {error}"))?;
        let values = exceptions.into_iter().map(|(_, value)| value).collect();
        Ok(Self { usual, values, paths, regexes, places_of_regexes })
    }

    pub(super) fn of(&self, layer: &str) -> f64 {
        let whole = format!("^{layer}");
        let ends = layer.match_indices('.').map(|(dot, _)| &layer[dot + 1..]).chain([layer, &whole]);
        let by_path = ends.filter_map(|end| self.paths.get(end).copied());
        let by_regex = self.regexes.matches(layer).into_iter().map(|number| self.places_of_regexes[number]);
        by_path.chain(by_regex).min().map_or(self.usual, |place| self.values[place])
    }
}
