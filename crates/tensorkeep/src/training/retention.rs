//! Which steps stay. Only a sound step counts, so a damaged one never takes the place of one that could be resumed.

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::Error;
use tensorkeep_formats::folder::steps::Listed;

use super::{shelf::Shelf, step::Step};

/// One decision. It reads a step only if another's removal depends on it, and then once.
pub(super) struct Retention<'a> {
    shelf: &'a Shelf,
    /// By the name of the step's folder.
    soundness: HashMap<&'a str, bool>,
    /// Why steps that may well be sound could not be read. They don't count either.
    pub(super) failed_reads: Vec<Error>,
}

impl<'a> Retention<'a> {
    pub(super) fn new(shelf: &'a Shelf, just_saved: &'a str) -> Self {
        Self { shelf, soundness: HashMap::from([(just_saved, true)]), failed_reads: Vec::new() }
    }

    /// The folders to keep, of `steps` that are listed the latest first.
    pub(super) fn kept(&mut self, steps: &'a [Listed]) -> HashSet<&'a str> {
        let current = self.not_replaced(steps);
        let mut kept = self.until_sound(&current, self.shelf.keep_last);

        let names: HashSet<&str> = current.iter().map(|step| step.name.as_str()).collect();
        let mut ranked = self.shelf.ranked(steps);
        ranked.retain(|step| names.contains(step.name.as_str()));
        if ranked.iter().any(|step| !kept.contains(step.name.as_str())) {
            kept.extend(self.until_sound(&ranked, 1));
        }
        kept
    }

    /// Leaves out each step that was saved again, unless that later save is damaged.
    fn not_replaced(&mut self, steps: &'a [Listed]) -> Vec<&'a Listed> {
        let mut latest_by_number = HashMap::new();
        let mut current = Vec::new();
        for step in steps {
            let Ok(manifest) = &step.manifest else { continue };
            let latest: &Listed = latest_by_number.entry(manifest.step).or_insert(step);
            if latest.name == step.name || !self.is_sound(latest) {
                current.push(step);
            }
        }
        current
    }

    /// The first `count` sound steps, and the damaged ones before them, which a resume still has to tell of.
    fn until_sound(&mut self, steps: &[&'a Listed], count: usize) -> HashSet<&'a str> {
        let mut kept = HashSet::new();
        let mut sound = 0;
        for (place, step) in steps.iter().enumerate() {
            if sound == count {
                break;
            }
            kept.insert(step.name.as_str());
            let all_stay = steps.len() - place <= count - sound;
            if !all_stay && self.is_sound(step) {
                sound += 1;
            }
        }
        kept
    }

    fn is_sound(&mut self, step: &'a Listed) -> bool {
        if let Some(&known) = self.soundness.get(step.name.as_str()) {
            return known;
        }
        let opened = Step::open(&*self.shelf.store, step);
        let is_sound = opened.is_ok();
        if let Err(error) = opened
            && !error.is_damage()
        {
            self.failed_reads.push(error.in_file(Some(&step.name)));
        }
        self.soundness.insert(&step.name, is_sound);
        is_sound
    }
}
