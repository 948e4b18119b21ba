//! The steps of inference, in order.

use alloc::{format, vec, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::base::{Quoted, Result};

use super::{
    choices::{Choices, choices},
    earlier::earlier,
    frame::framed,
    leftovers::{self, Leftovers},
    links::{self, Link},
    meaning::{Layer, Lexicon},
    pairing::{Pairing, pair},
    proposal::{Doubt, Proposal},
    sides::{Sides, Target},
    strays,
    ties::{Ties, ties},
    turning::{self, Turn, Unsettled},
    writing,
};
use crate::{
    checkpoint::Checkpoint,
    load::{names::folded, script::Script},
};

/// A proposal that provides nothing.
pub(in crate::load) fn only_doubts(doubts: Vec<Doubt>, target: &Target<'_>) -> Proposal {
    Proposal { doubts, unmatched: target.slots.iter().map(|slot| slot.path.clone()).collect(), ..Proposal::default() }
}

pub(in crate::load) fn propose_for_weights(
    given: &Checkpoint,
    target: &Target<'_>,
    unsettled: Unsettled<'_>,
) -> Proposal {
    // Answers and doubts go by the names that it has now.
    let restarted = given.restarted();
    let (framed, frame) = match framed(&restarted, target.slots) {
        Ok(framed) => framed,
        Err(doubt) => return only_doubts(vec![doubt], target),
    };

    let sides = Sides::new(&restarted, &framed, target);
    let lexicon = Lexicon::default();
    let [sources, targets] = sides.layers(&lexicon);
    let earlier = earlier(given, &sides, [&sources, &targets], &lexicon);
    let pairing = pair(&sources, &targets, earlier, &lexicon);

    let findings = Findings::new(&pairing, &sides);
    let mut script = Script::short(framed.clone());
    script.rules = frame;
    findings.write(script, unsettled).unwrap_or_else(|_| {
        let mut doubts = findings.choices.doubts.clone();
        doubts.push(findings.too_irregular());
        only_doubts(doubts, target)
    })
}

/// What is to become of each tensor.
struct Findings<'a> {
    sides: &'a Sides<'a>,
    links: Vec<Link>,
    /// One for each link.
    turns: Vec<Turn>,
    choices: Choices,
    ties: Ties,
    /// The tensors that no link takes and no question is about.
    left: Vec<usize>,
    /// Empty until every layer of the model is accounted for, since till then they may be what is missing.
    leftovers: Leftovers,
}

impl<'a> Findings<'a> {
    fn new(pairing: &Pairing<'_>, sides: &'a Sides<'a>) -> Self {
        let mut choices = choices(pairing, sides);
        let mut links = links::all(pairing, &choices, sides);

        let (used, provided) = links::ends(&links);
        let is_left = |source: &usize| !used.contains(source) && !choices.sources.contains(source);
        let is_missing = |wanted: &usize| !provided.contains(wanted) && !choices.wanted.contains(wanted);
        let mut left: Vec<usize> = (0..sides.sources.len()).filter(is_left).collect();
        let missing: Vec<usize> = (0..sides.wanted.len()).filter(is_missing).collect();
        let ties = ties(&missing, &links, pairing.target.layers, sides);

        let mut absent: HashSet<usize> = missing.into_iter().collect();
        for tied in ties.known.iter().map(|(tied, _)| tied).chain(&ties.doubtful) {
            absent.remove(tied);
        }
        strays::ask(&mut choices, &absent, &left, pairing, sides);
        left.retain(|source| !choices.sources.contains(source));
        let is_absent = |layer: &Layer<'_>| layer.members.iter().all(|member| absent.contains(&member.tensor));
        let mut leftovers = Leftovers::default();
        if !pairing.target.layers.iter().any(is_absent) && !links.is_empty() {
            let unused: Vec<usize> = left.iter().copied().filter(|&source| !sides.is_ignored(source)).collect();
            leftovers = leftovers::sort(&unused, &links, &choices, pairing.source.layers, sides);
        }

        links::withdraw_blocked(&mut links, &leftovers.spare, sides);
        let turns = turning::settle(&mut links, sides);
        Self { sides, links, turns, choices, ties, left, leftovers }
    }

    fn write(&self, mut script: Script, unsettled: Unsettled<'_>) -> Result<Proposal> {
        let sides = self.sides;
        let name_of = |&source: &usize| sides.sources[source].name();
        script.drop(self.leftovers.spare.iter().map(name_of))?;
        writing::place(&mut script, &self.links, &self.left.iter().map(name_of).collect(), sides)?;
        let mut doubtful = turning::transpose(&mut script, &self.links, &self.turns, sides)?;
        for &(tied, twin) in &self.ties.known {
            writing::tie(&mut script, &sides.wanted[tied], &sides.wanted[twin])?;
        }
        let tied: Vec<usize> = self.ties.known.iter().map(|&(tied, _)| tied).collect();
        doubtful.extend(turning::state_layouts(&mut script, &self.links, &self.turns, &tied, sides, unsettled)?);

        let mut doubts = [&self.choices.doubts[..], &self.ties.doubts].concat();
        doubts.extend(turning::doubts(doubtful.iter().copied(), sides));
        if !sides.target.allows_unused {
            doubts.extend(self.leftovers.doubts(sides));
        }

        let (_, mut provided) = links::ends(&self.links);
        provided.extend(tied);
        for wanted in doubtful.iter().flat_map(|link| &link.wanted) {
            provided.remove(wanted);
        }
        let mut unmatched = Vec::new();
        for (number, wanted) in sides.wanted.iter().enumerate() {
            let fits = script.checkpoint.get(wanted.name).is_some_and(|tensor| wanted.fits(&tensor.shape));
            if !fits || !provided.contains(&number) {
                unmatched.push(wanted.name.into());
            }
        }
        let convention = sides.target.convention.filter(|_| unmatched.is_empty());
        Ok(Proposal { rules: script.finish(convention)?.rules, doubts, unmatched, ..Proposal::default() })
    }

    /// The pairs are known, but no short list of rules gives them.
    fn too_irregular(&self) -> Doubt {
        let sides = self.sides;
        let candidates =
            folded(self.links.iter().flat_map(|link| &link.sources).map(|&source| sides.given_name(source)));
        let wanted = folded(self.links.iter().flat_map(|link| &link.wanted).map(|&wanted| sides.wanted[wanted].name));
        let question =
            format!("{} would fit {}, but their names share no pattern", Quoted(&candidates), Quoted(&wanted));
        Doubt { wanted, candidates, ..Doubt::without_answers(question) }
    }
}
