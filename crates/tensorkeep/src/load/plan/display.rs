//! A report, for a person.

use alloc::{format, string::String, vec::Vec};
use core::fmt::{self, Display, Formatter};

use tensorkeep_core::base::{Count, DType, Escaped, fold, nearest};

use super::{
    matching::can_cast,
    report::{Ground, Mismatch, Report},
};
use crate::{load::Wording, rules::Rules};

/// Lines of each kind of finding, so that all kinds together fit a screen.
const MOST_LINES: usize = 5;
/// They are to be answered in one round, so more of them are shown.
const MOST_DOUBTS: usize = 12;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, &Wording::RUST)
    }
}

impl Report {
    /// As it prints, with its advice in another language.
    pub fn worded(&self, wording: &Wording) -> impl Display {
        fmt::from_fn(move |f| self.write(f, wording))
    }

    fn write(&self, f: &mut Formatter<'_>, wording: &Wording) -> fmt::Result {
        #[cfg(feature = "std")]
        if let Some(verdict) = &self.check {
            write!(f, "{}", verdict.worded(wording))?;
            // The checkpoint fits, so the rest has nothing to add.
            if !verdict.is_proven() && verdict.comparison.is_some() {
                return Ok(());
            }
            writeln!(f)?;
        }
        let Wording { allow_partial, allow_unused, cast_to_module, keep_rotary_rows, .. } = wording;
        let total = self.applied.len()
            + self.missing.len()
            + self.wrong_shapes.len()
            + self.wrong_dtypes.len()
            + self.unsettled.len();
        let (fitting, total) = (self.applied.len(), Count(total, "parameter"));
        if self.is_ok() {
            write!(f, "the checkpoint fits the model: it sets {fitting} of {total}")?;
        } else if self.applied.len() == total.0 && !self.unused.is_empty() && !self.options.allow_unused {
            let unused = Count(self.unused.len(), "tensor");
            write!(f, "nothing was loaded: the checkpoint has {unused} that the model doesn't use")?;
        } else if self.applied.len() == total.0 {
            write!(f, "nothing was loaded: the checkpoint's names and shapes match the model, but there is a problem")?;
        } else {
            write!(f, "nothing was loaded: the checkpoint doesn't fit the model; {fitting} of {total} match")?;
        }
        self.write_grounds(f)?;
        self.write_doubts(f, wording)?;
        let advice = |allowed: bool, advice: String| if allowed { "allowed".into() } else { advice };
        let no_hint = |_| None;
        let options = &self.options;

        let near_miss = |index: usize| {
            let nearest = nearest(&self.missing[index], self.unused.iter().map(String::as_str));
            nearest.first().map(|name| format!("near `{name}`"))
        };
        let keep = advice(options.allow_partial, format!("`{allow_partial}` keeps their values"));
        section(f, "missing from the checkpoint", &keep, plain(&self.missing), near_miss)?;
        let ignore = advice(options.allow_unused, format!("`{allow_unused}` ignores them"));
        section(f, "unused by the model", &ignore, plain(&self.unused), no_hint)?;

        let skip = match options.skip_wrong_shapes {
            true => "skipped".into(),
            false => format!("`{}` skips them", wording.skip_wrong_shapes),
        };
        let shapes = self
            .wrong_shapes
            .iter()
            .map(|m| (&*m.name, format!(": {:?}, but the model has {:?}", m.found, m.expected)));
        let reversed = |index: usize| {
            let Mismatch { expected, found, .. } = &self.wrong_shapes[index];
            found.iter().rev().eq(expected).then(|| "transposed?".into())
        };
        section(f, "wrong shape", &skip, shapes, reversed)?;

        let convert = match self.wrong_dtypes.iter().all(|mismatch| can_cast(mismatch.found, mismatch.expected)) {
            true => format!("`{cast_to_module}` converts them"),
            false => format!(
                "`{cast_to_module}` converts between floats or between integers, and a `cast` rule between any types"
            ),
        };
        section(f, "wrong type", &convert, types(&self.wrong_dtypes, ", but the model has"), no_hint)?;
        section(
            f,
            "unknown layout",
            "[out, in] or [in, out]? a `convention` rule says which",
            plain(&self.unsettled),
            no_hint,
        )?;
        let reorder = format!("a `rotary` rule reorders them, or `{keep_rotary_rows}` if the model does");
        section(f, "rotary rows in the other order", &reorder, plain(&self.wrong_rotary_rows), no_hint)?;
        section(f, "norms off by one", "an `add` rule corrects it", plain(&self.offset_norms), no_hint)?;
        if self.proposal.doubts.is_empty() {
            section(
                f,
                "unknown meaning",
                "an `as_is` rule accepts them unchanged",
                plain(&self.unknown_meanings),
                no_hint,
            )?;
        }
        let decode = "a `dequantize` rule converts them to floats";
        section(f, "quantized codes without their scales", decode, plain(&self.still_quantized), no_hint)?;
        section(f, "name clash", "several parameters have one path", plain(&self.name_clashes), no_hint)?;
        if self.is_ok() {
            section(f, "cast", "to the model's type", types(&self.cast, " to"), no_hint)?;
            let keep_types = format!("`{cast_to_module}` keeps the model's");
            section(f, "changed type", &keep_types, types(&self.retyped, " in place of"), no_hint)?;
            section(f, "now quantized", "as the checkpoint has them", plain(&self.quantized), no_hint)?;
            section(f, "no longer quantized", "the checkpoint has floats", plain(&self.dequantized), no_hint)?;
            section(f, "dropped", "bookkeeping that the model doesn't use", plain(&self.dropped), no_hint)?;
        }
        write_rules(f, "these rules were inferred and applied", &self.inferred, wording)?;
        let outcome = if self.proposal.unmatched.is_empty() { "make it fit" } else { "fix part of it" };
        let title = match self.options.infer_rules {
            true => format!("once that is answered, these rules {outcome}"),
            false => format!("these rules {outcome}; `apply` them, or load {}", self.again(wording)),
        };
        write_rules(f, &title, &self.proposal.rules, wording)?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\nwarning: {}", (wording.warning)(warning)))
    }

    fn write_grounds(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.is_ok() || self.grounds.iter().all(|ground| matches!(ground, Ground::Same | Ground::Checked)) {
            return Ok(());
        }
        let count = |wanted| self.grounds.iter().filter(|&&ground| ground == wanted).count();
        let [same, known, inferred] = [Ground::Same, Ground::Known, Ground::Inferred].map(count);
        write!(f, " ({same} by the same name, {known} known from the config or format, {inferred} inferred)")
    }

    fn write_doubts(&self, f: &mut Formatter<'_>, wording: &Wording) -> fmt::Result {
        let (shown, rest) = self.proposal.doubts.split_at(self.proposal.doubts.len().min(MOST_DOUBTS));
        shown.iter().try_for_each(|doubt| write!(f, "\ndoubt: {}", doubt.worded(wording)))?;
        if !rest.is_empty() {
            write!(f, "\n… and {} more in `proposal.doubts`", rest.len())?;
        }
        if shown.iter().any(|doubt| !doubt.answers.is_empty()) {
            write!(f, "\nto answer, `apply` the answer's rules to the checkpoint, and load {}", self.again(wording))?;
        }
        Ok(())
    }

    /// How to load so that the rest is inferred.
    fn again(&self, wording: &Wording) -> String {
        if self.options.infer_rules { "again".into() } else { format!("with `{}`", wording.infer_rules) }
    }
}

/// The same as `Display`, so that a failed assertion or `unwrap` is readable.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

pub(in crate::load) fn write_rules(
    f: &mut Formatter<'_>,
    title: &str,
    rules: &Rules,
    wording: &Wording,
) -> fmt::Result {
    if rules.is_empty() {
        return Ok(());
    }
    write!(f, "\n{title}:\n  {}", wording.no_rules)?;
    (wording.calls)(rules).iter().try_for_each(|call| write!(f, "\n      {}", Escaped(call)))
}

fn plain(names: &[String]) -> impl Iterator<Item = (&str, String)> {
    names.iter().map(|name| (name.as_str(), String::new()))
}

fn types<'a>(mismatches: &'a [Mismatch<DType>], verb: &'a str) -> impl Iterator<Item = (&'a str, String)> {
    mismatches
        .iter()
        .map(move |mismatch| (&*mismatch.name, format!(": {}{verb} {}", mismatch.found, mismatch.expected)))
}

/// `hint` is asked only about the lines that are shown, by the place of their first name.
fn section<'a>(
    f: &mut Formatter<'_>,
    title: &str,
    advice: &str,
    lines: impl Iterator<Item = (&'a str, String)>,
    hint: impl Fn(usize) -> Option<String>,
) -> fmt::Result {
    let folded = fold(lines);
    let (shown, rest) = folded.split_at(folded.len().min(MOST_LINES));
    let hidden: usize = rest.iter().map(|line| line.count).sum();
    if !shown.is_empty() {
        write!(f, "\n{title} ({}; {advice}):", hidden + shown.iter().map(|line| line.count).sum::<usize>())?;
    }
    for line in shown {
        let notes: Vec<_> =
            (line.count > 1).then(|| format!("×{}", line.count)).into_iter().chain(hint(line.first)).collect();
        write!(f, "\n  {}", Escaped(&line.text))?;
        if !notes.is_empty() {
            write!(f, "  ({})", Escaped(notes.join(", ")))?;
        }
    }
    if hidden > 0 { write!(f, "\n  … and {hidden} more") } else { Ok(()) }
}
