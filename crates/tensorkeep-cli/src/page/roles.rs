//! Sorting tensors by role and layer, and choosing those that a page has room for.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Serialize;
use tensorkeep::text::{fold, parse_index};

use super::data::{Placed, Role, Row, Table, shown};

/// The JSON of all rows and roles, without their drawings.
const MOST_BYTES: usize = 3 << 20;
/// So many of the most notable rows come before the rows that fill the grid.
const LEADING: usize = 200;

pub(super) struct Roles<'a> {
    names: Vec<Cow<'a, str>>,
    /// The hash of each name without its indexes, which takes far less memory than the text.
    roles: Vec<u64>,
    /// The places of the names, with those of one role together.
    by_role: Vec<usize>,
}

impl<'a> Roles<'a> {
    /// It takes each tensor's name, and that of its parameter if it is an optimizer's state.
    pub(super) fn new(tensors: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        let names: Vec<_> = tensors.map(|(name, parameter)| filed_as(name, parameter)).collect();
        let role_of = |name: &Cow<'_, str>| {
            let mut hasher = DefaultHasher::new();
            name.split('.').for_each(|part| parse_index(part).is_none().then_some(part).hash(&mut hasher));
            hasher.finish()
        };
        let roles: Vec<u64> = names.iter().map(role_of).collect();
        let mut by_role: Vec<usize> = (0..names.len()).collect();
        by_role.sort_unstable_by_key(|&place| (roles[place], place));
        Self { names, roles, by_role }
    }

    /// The places of each role's tensors.
    pub(super) fn groups(&self) -> impl Iterator<Item = &[usize]> {
        self.by_role.chunk_by(|&a, &b| self.roles[a] == self.roles[b])
    }

    /// The rows of the places in `ranking`, which has the most notable first. If not all fit, each cell of the grid
    /// gets its most notable tensor before any gets a second.
    pub(super) fn table(&self, ranking: &[usize], row: impl Fn(usize) -> Row) -> Table {
        let mut cells = HashSet::new();
        let (first, then): (Vec<usize>, Vec<usize>) = (0..ranking.len()).partition(|&rank| {
            let (role, layer) =
                (self.roles[ranking[rank]], self.stack_and_layer(ranking[rank]).map(|(_, layer)| layer));
            cells.insert((role, layer)) || rank < LEADING
        });
        drop(cells);

        let (mut roles, mut numbers, mut rows, mut bytes) = (Vec::new(), HashMap::new(), Vec::new(), 0);
        for rank in first.into_iter().chain(then) {
            let place = ranking[rank];
            let new_role = (!numbers.contains_key(&self.roles[place])).then(|| self.role_of(place));
            let role = numbers.get(&self.roles[place]).copied().unwrap_or(roles.len());
            let layer = self.stack_and_layer(place).map(|(_, layer)| layer);
            let placed = Placed { place, role, layer, row: row(place) };
            let size = size_of_json(&placed) + new_role.as_ref().map_or(0, size_of_json);
            if size > MOST_BYTES / 4 {
                continue;
            }
            bytes += size;
            if bytes > MOST_BYTES {
                break;
            }
            numbers.insert(self.roles[place], role);
            roles.extend(new_role);
            rows.push((rank, placed));
        }
        rows.sort_unstable_by_key(|&(rank, _)| rank);
        Table { total: ranking.len(), roles, rows: rows.into_iter().map(|(_, placed)| placed).collect() }
    }

    fn role_of(&self, place: usize) -> Role {
        let start = self.by_role.partition_point(|&other| self.roles[other] < self.roles[place]);
        let end = self.by_role.partition_point(|&other| self.roles[other] <= self.roles[place]);
        let lines = fold(self.by_role[start..end].iter().map(|&member| (&self.names[member], "")));
        let stack = self.stack_and_layer(place).map(|(stack, _)| shown(stack));
        Role { folded: shown(&lines[0].text), stack, place: self.by_role[start], count: end - start }
    }

    /// What comes before the name's first index, and that index.
    fn stack_and_layer(&self, place: usize) -> Option<(&str, u64)> {
        let (name, mut start) = (&self.names[place], 0);
        for part in name.split('.') {
            if let Some(layer) = parse_index(part) {
                return Some((&name[..start], layer));
            }
            start += part.len() + 1;
        }
        None
    }
}

/// An optimizer's state is filed with its parameter's name in the place of its number, and so lies in that layer.
fn filed_as<'a>(name: &'a str, parameter: Option<&str>) -> Cow<'a, str> {
    let mut parts = name.rsplitn(3, '.');
    match (parameter, parts.next(), parts.nth(1)) {
        (Some(parameter), Some(kind), Some(optimizer)) => format!("{optimizer}.{parameter}.{kind}").into(),
        _ => name.into(),
    }
}

/// In the page each `<` takes six bytes.
fn size_of_json(value: &impl Serialize) -> usize {
    serde_json::to_string(value).map_or(0, |json| json.len() + 5 * json.matches('<').count())
}
