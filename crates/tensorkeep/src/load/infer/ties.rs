//! Parameters that have no tensor of their own, because they share another's.

use alloc::{format, vec, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::base::ParamId;

use super::{
    links::{Link, Usage},
    meaning::{Layer, Role},
    proposal::{Answer, Doubt},
    sides::Sides,
};
use crate::rules::Rules;

/// No model has nearly as many tables of one shape.
const MOST_TABLES: usize = 16;

#[derive(Default)]
pub(super) struct Ties {
    /// Each parameter, and the one whose tensor it takes.
    pub(super) known: Vec<(usize, usize)>,
    pub(super) doubts: Vec<Doubt>,
    pub(super) doubtful: Vec<usize>,
}

/// Finds ties for the parameters in `missing`. `layers` are the model's.
pub(super) fn ties(missing: &[usize], links: &[Link], layers: &[Layer<'_>], sides: &Sides<'_>) -> Ties {
    let plain = || links.iter().filter(|link| link.is_plain());
    let by_id: HashMap<ParamId, usize> =
        plain().filter_map(|link| Some((sides.wanted[link.wanted[0]].slot.id?, link.wanted[0]))).collect();
    let roles: HashMap<usize, &Role> = layers
        .iter()
        .filter(|layer| !layer.is_fusion())
        .filter_map(|layer| Some((layer.members[0].tensor, layer.role.as_ref()?)))
        .collect();
    let is_of_tokens = |link: &&Link| {
        link.usage == Usage::Table && roles.get(&link.wanted[0]).is_none_or(|&role| *role == Role::TokenTable)
    };
    let tables: Vec<&Link> = plain().filter(is_of_tokens).take(MOST_TABLES).collect();

    let mut ties = Ties::default();
    for &missing in missing {
        let wanted = &sides.wanted[missing];
        let fits = |other: usize| wanted.fits(&sides.wanted[other].shape);
        if let Some(twin) = wanted.slot.id.and_then(|id| by_id.get(&id).copied()).filter(|&twin| fits(twin)) {
            ties.known.push((missing, twin));
            continue;
        }
        let role = roles.get(&missing).copied();
        if !matches!(role, None | Some(Role::Head | Role::TokenTable)) {
            continue;
        }
        let tables: Vec<&Link> = tables.iter().copied().filter(|table| fits(table.wanted[0])).collect();
        match tables[..] {
            [] => {}
            [table] if role == Some(&Role::Head) && sides.given.model.ties_missing_head() => {
                ties.known.push((missing, table.wanted[0]))
            }
            _ => {
                ties.doubts.push(doubt(missing, &tables, sides));
                ties.doubtful.push(missing);
            }
        }
    }
    ties
}

fn doubt(missing: usize, tables: &[&Link], sides: &Sides<'_>) -> Doubt {
    let name = sides.wanted[missing].name;
    let candidates: Vec<&str> = tables.iter().map(|table| sides.given_name(table.sources[0])).collect();
    let answer = |table: &&str| Answer::new(format!("if it is tied to `{table}`"), Rules::new().tie(name, *table));
    Doubt {
        question: format!("`{name}` has no tensor, and has the shape of an embedding; is it tied?"),
        wanted: vec![name.into()],
        answers: candidates.iter().map(answer).collect(),
        candidates: candidates.into_iter().map(Into::into).collect(),
    }
}
