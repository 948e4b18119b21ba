//! Which square matrices lie the other way round.
//!
//! An oblong matrix shows it by its shape. A square one turns with the oblong ones of its block, or else of the
//! nearest module that has any, if they agree. Where there are none, what the two sides say of their conventions decides.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Convention, IndexMap, Quoted, Result},
    tensor::{AxisOrder, Orientation},
};

use super::{
    links::{Link, Usage},
    meaning::vocabulary::KERNEL,
    proposal::{Answer, Doubt},
    sides::Sides,
};
use crate::{
    checkpoint::Checkpoint,
    load::{
        names::{ancestors, descent, folded, is_index, is_tractable, join, leaf, parent, template},
        script::Script,
    },
    model::jury::{Jury, Verdict, shown_by_bias},
    rules::Rules,
};

/// Gives the names of the linear weights that the planner can't turn without a rule.
pub(crate) type Unsettled<'a> = &'a dyn Fn(&Checkpoint) -> Vec<String>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    /// The evidence shows whether it is turned.
    Shown(bool),
    /// Nothing suggests that it is.
    Unshown,
    Doubtful,
}

/// The verdict on each link, which also sets its `is_turned`.
pub(super) fn settle(links: &mut [Link], sides: &Sides<'_>) -> Vec<Turn> {
    let shown: Vec<Option<bool>> = shown_by_shapes(links, sides);
    let witnesses = Witnesses::new(links, &shown, sides);
    let mut turns = Vec::with_capacity(links.len());
    for (link, shown) in links.iter_mut().zip(shown) {
        let turn = match shown {
            Some(is_turned) => Turn::Shown(is_turned),
            None if is_square(link, sides) => witnesses.judge(link),
            None => Turn::Unshown,
        };
        link.is_turned = turn == Turn::Shown(true);
        turns.push(turn);
    }
    turns
}

fn is_matrix(link: &Link, sides: &Sides<'_>) -> bool {
    let wanted = &sides.wanted[link.wanted[0]];
    wanted.shape.len() == 2 && wanted.shape != [1, 1] && wanted.may_turn()
}

/// Whether it fits both ways round.
fn is_square(link: &Link, sides: &Sides<'_>) -> bool {
    is_matrix(link, sides) && link.axis(sides, false).is_some() && link.axis(sides, true).is_some()
}

/// For each link, whether it is turned, if its own shapes show that.
fn shown_by_shapes(links: &[Link], sides: &Sides<'_>) -> Vec<Option<bool>> {
    let is_oblong =
        |link: &&Link| is_matrix(link, sides) && link.axis(sides, false).is_some() != link.axis(sides, true).is_some();
    let (mut source_layouts, mut wanted_layouts) = (Vec::new(), Vec::new());
    for link in links.iter().filter(is_oblong) {
        if let Some(is_in_out) = source_is_in_out(link, sides) {
            source_layouts.push(is_in_out);
            wanted_layouts.push(is_in_out != link.is_turned);
        }
    }
    // Without a bias to show it, a side is taken to follow its convention, or else PyTorch's.
    let layout = |shown: &[bool], convention: Option<Convention>| match shown {
        [] => Some(convention == Some(Convention::Burn)),
        [first, rest @ ..] => rest.iter().all(|other| other == first).then_some(*first),
    };
    let source_layout = layout(&source_layouts, sides.framed.convention());
    let wanted_layout = layout(&wanted_layouts, sides.target.convention);

    let show = |link: &Link| {
        if is_oblong(&link) {
            return Some(link.is_turned);
        }
        if link.is_plain() || !is_square(link, sides) {
            return None;
        }
        // Square parts lie along the outputs of the whole, which shows its layout.
        let whole_is_in_out = link.axis(sides, false)? == 1;
        let parts_are_in_out = match link.sources[..] {
            [_] if sides.wanted[link.wanted[0]].slot.orientation.is_some() => false,
            [_] => wanted_layout?,
            _ => source_layout?,
        };
        Some(whole_is_in_out != parts_are_in_out)
    };
    links.iter().map(show).collect()
}

/// Whether an oblong source is `[in, out]`, if the length of its bias says.
fn source_is_in_out(link: &Link, sides: &Sides<'_>) -> Option<bool> {
    let weight = &sides.sources[link.sources[0]];
    let bias = sides.framed.get(&join(parent(weight.name()), "bias"))?;
    Some(shown_by_bias(weight, bias)? == Orientation::InOut)
}

/// The matrices that show which way they lie.
struct Witnesses<'a> {
    sides: &'a Sides<'a>,
    /// Each says whether it is turned.
    jury: Jury<Scope<'a>, bool>,
    /// Whether rules have stated a convention for all of them, so that a statement is no exception.
    all_are_stated: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Scope<'a> {
    /// One of the model's modules. The weights that the planner turns are counted apart.
    Module { path: &'a str, is_oriented: bool },
    /// The lone parameters that stand for linear layers. They follow a habit of their own.
    LoneParameters,
}

impl<'a> Witnesses<'a> {
    fn new(links: &[Link], shown: &[Option<bool>], sides: &'a Sides<'a>) -> Self {
        let mut witnesses = Self { sides, jury: Jury::new(), all_are_stated: shown.iter().any(Option::is_some) };
        for (link, is_turned) in links.iter().zip(shown).filter_map(|(link, shown)| Some((link, (*shown)?))) {
            let source = &sides.sources[link.sources[0]];
            witnesses.all_are_stated &= matches!(source.layout.order(), AxisOrder::Stated(_));
            match link.usage {
                Usage::Table => {}
                // One that stays as it is may be a table under an unknown name.
                Usage::Unknown if !is_turned && witnesses.conventions_differ(link) => {}
                Usage::LoneAndLinear => witnesses.jury.hear_matrix(Scope::LoneParameters, source, is_turned),
                _ => witnesses.modules(link).for_each(|module| witnesses.jury.hear_matrix(module, source, is_turned)),
            }
        }
        witnesses
    }

    /// The scopes of a link, from its block or else its own module outwards.
    fn modules(&self, link: &Link) -> impl Iterator<Item = Scope<'a>> + use<'a> {
        let wanted = &self.sides.wanted[link.wanted[0]];
        let name = if is_tractable(wanted.name) { wanted.name } else { "" };
        let is_oriented = wanted.slot.orientation.is_some();
        let block = descent(parent(name)).skip(1).find(|path| is_index(leaf(path)));
        ancestors(name)
            .filter(move |module| block.is_none_or(|block| module.len() <= block.len()))
            .map(move |path| Scope::Module { path, is_oriented })
    }

    fn conventions_differ(&self, link: &Link) -> bool {
        let (source, wanted) = (&self.sides.sources[link.sources[0]], &self.sides.wanted[link.wanted[0]]);
        let stated = source.layout.order().known().or(self.sides.framed.convention().map(Orientation::from));
        let has_one_kernel = (leaf(source.name()) == KERNEL) != (leaf(wanted.name) == KERNEL);
        let by_leaf = |name| if leaf(name) == KERNEL { Orientation::InOut } else { Orientation::OutIn };
        let [from, to] = [(stated, source.name()), (self.sides.target.convention.map(Orientation::from), wanted.name)]
            .map(|(stated, name)| stated.or(has_one_kernel.then(|| by_leaf(name))));
        wanted.slot.orientation.is_none() && from.zip(to).is_some_and(|(from, to)| from != to)
    }

    fn judge(&self, link: &Link) -> Turn {
        let by_conventions = if self.conventions_differ(link) { Turn::Shown(true) } else { Turn::Unshown };
        match self.sides.sources[link.sources[0]].layout.order() {
            AxisOrder::Transposed(_) => return Turn::Unshown,
            AxisOrder::Stated(_) if !self.all_are_stated => return by_conventions,
            _ => {}
        }
        let turn = match self.jury.verdict(self.modules(link)) {
            Verdict::Silent => by_conventions,
            Verdict::Agreed(is_turned) => Turn::Shown(is_turned),
            Verdict::Split => Turn::Doubtful,
        };
        match (link.usage, turn) {
            (Usage::Table, _) => Turn::Unshown,
            // One that is not turned may be a table, and says nothing of the others.
            (Usage::LoneAndLinear, _) if self.jury.verdict([Scope::LoneParameters]).agreed() == Some(true) => {
                Turn::Shown(true)
            }
            (Usage::LoneAndLinear, _) | (Usage::Unknown, Turn::Shown(true)) => Turn::Doubtful,
            (_, turn) => turn,
        }
    }
}

/// Transposes the matrices that the planner doesn't turn itself. Returns the links that may need it too.
pub(super) fn transpose<'l>(
    script: &mut Script,
    links: &'l [Link],
    turns: &[Turn],
    sides: &Sides<'_>,
) -> Result<Vec<&'l Link>> {
    let by_rule = || links.iter().zip(turns).filter(|(link, _)| sides.wanted[link.wanted[0]].needs_turning_by_rule());
    let turned = by_rule().filter(|(link, _)| link.is_turned).flat_map(|(link, _)| &link.wanted);
    script.each_matrix(turned.map(|&wanted| sides.wanted[wanted].name), Rules::transpose)?;
    Ok(by_rule().filter(|&(_, &turn)| turn == Turn::Doubtful).map(|(link, _)| link).collect())
}

/// Tells the planner the layouts that it can't work out. Returns the links whose layout nothing shows.
pub(super) fn state_layouts<'l>(
    script: &mut Script,
    links: &'l [Link],
    turns: &[Turn],
    tied: &[usize],
    sides: &Sides<'_>,
    unsettled: Unsettled<'_>,
) -> Result<Vec<&'l Link>> {
    let name = |&wanted: &usize| sides.wanted[wanted].name;
    let oriented =
        || links.iter().zip(turns).filter(|(link, _)| sides.wanted[link.wanted[0]].slot.orientation.is_some());
    // The planner doesn't see the shape that the parts were cut from, so it may be sure of them and wrong.
    let is_hidden =
        |link: &Link| !link.is_plain() && link.is_turned != (sides.framed.convention() == Some(Convention::Burn));
    let has_hidden = oriented().any(|(link, _)| is_hidden(link));
    let unsettled: HashSet<String> = unsettled(&script.checkpoint).into_iter().collect();
    if unsettled.is_empty() && !has_hidden {
        return Ok(Vec::new());
    }

    let (mut in_out, mut doubtful) = (Vec::new(), Vec::new());
    let mut out_in: Vec<&str> = tied.iter().map(name).filter(|&name| unsettled.contains(name)).collect();
    for (link, &turn) in oriented() {
        let is_stated = sides.sources[link.sources[0]].layout.order().known().is_some();
        let is_open = (has_hidden && !is_stated) || link.wanted.iter().any(|wanted| unsettled.contains(name(wanted)));
        match turn {
            _ if !is_open => {}
            Turn::Shown(true) => in_out.extend(link.wanted.iter().map(name)),
            Turn::Shown(false) => out_in.extend(link.wanted.iter().map(name)),
            Turn::Unshown | Turn::Doubtful if is_square(link, sides) => doubtful.push(link),
            Turn::Unshown | Turn::Doubtful => {}
        }
    }
    for (names, convention) in [(out_in, Convention::PyTorch), (in_out, Convention::Burn)] {
        script.each_matrix(names, |rules, pattern| rules.convention(pattern, convention))?;
    }
    Ok(doubtful)
}

/// A question for each family of square matrices in `links`.
pub(super) fn doubts<'l>(links: impl Iterator<Item = &'l Link>, sides: &Sides<'_>) -> Vec<Doubt> {
    let mut families: IndexMap<_, Vec<&Link>> = IndexMap::default();
    for link in links {
        families.entry(template(sides.wanted[link.wanted[0]].name)).or_default().push(link);
    }
    families.values().map(|family| doubt(family, sides)).collect()
}

fn doubt(family: &[&Link], sides: &Sides<'_>) -> Doubt {
    let sources: Vec<usize> = family.iter().flat_map(|link| &link.sources).copied().collect();
    let candidates = folded(sources.iter().map(|&source| sides.given_name(source)));
    let wanted = folded(family.iter().flat_map(|link| &link.wanted).map(|&wanted| sides.wanted[wanted].name));
    let stating = |convention| sides.answer_for(&sources, |rules, pattern| rules.convention(pattern, convention));

    let answers = if !sides.can_afford(2) {
        Vec::new()
    } else if sides.wanted[family[0].wanted[0]].slot.orientation.is_some() {
        vec![
            Answer::new("[out, in], as in nn.Linear", stating(Convention::PyTorch)),
            Answer::new("[in, out], as in Burn and in Conv1D", stating(Convention::Burn)),
        ]
    } else {
        vec![
            Answer::new("transposed relative to the model's", sides.answer_for(&sources, Rules::transpose)),
            Answer::new(
                "the same layout as the model's",
                stating(sides.target.convention.unwrap_or(Convention::PyTorch)),
            ),
        ]
    };
    let question = format!("{} is square, and nothing shows its layout; is it transposed?", Quoted(&candidates));
    Doubt { question, wanted, candidates, answers }
}
