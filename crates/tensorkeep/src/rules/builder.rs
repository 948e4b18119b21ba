//! Writing rules in Rust.

use alloc::{string::String, vec::Vec};
use core::{
    fmt,
    ops::{Bound, RangeBounds},
};

use serde::Serialize;
use tensorkeep_core::base::{Convention, Rotary};

use super::{cast::Cast, pattern::Pattern, rotary::RotaryRule, rows::Heads, rule::Rule};

/// Steps that turn one checkpoint into another, for loading and saving in any format. See
/// [`Checkpoint::apply`](crate::Checkpoint::apply).
///
/// They run in order, each on the names that the last one left. They print as the Rust code that makes them.
///
/// ```
/// use tensorkeep::{DType, Rules};
///
/// let rules = Rules::new()
///     .subtree("state_dict")
///     .strip_prefix("module.")
///     .drop("*.num_batches_tracked")
///     .split(r"in_proj_(weight|bias)$", 0, ["query.$1", "key.$1", "value.$1"])
///     .cast(DType::BF16);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
#[must_use = "rules do nothing until they are applied"]
pub struct Rules(pub(crate) Vec<Rule>);

impl Rules {
    /// No rules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether there are no rules.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn with(mut self, rule: Rule) -> Self {
        self.0.push(rule);
        self
    }

    /// These rules, and after them `others`.
    pub fn then(mut self, others: Self) -> Self {
        self.0.extend(others.0);
        self
    }

    /// Keeps the tensors under a dotted path such as `state_dict`, and takes the path off their names.
    ///
    /// The [values](crate::Checkpoint::values) go the same way, so take any others from the checkpoint before this rule.
    pub fn subtree(self, path: impl Into<String>) -> Self {
        self.with(Rule::Subtree(path.into()))
    }

    /// Keeps only the tensors that match.
    pub fn keep(self, pattern: impl Into<Pattern>) -> Self {
        self.with(Rule::Keep(pattern.into()))
    }

    /// Leaves out the tensors that match.
    pub fn drop(self, pattern: impl Into<Pattern>) -> Self {
        self.with(Rule::Drop(pattern.into()))
    }

    /// Takes `prefix` off the names that start with it.
    pub fn strip_prefix(self, prefix: impl Into<String>) -> Self {
        self.with(Rule::StripPrefix(prefix.into()))
    }

    /// Puts `prefix` before every name.
    pub fn add_prefix(self, prefix: impl Into<String>) -> Self {
        self.with(Rule::AddPrefix(prefix.into()))
    }

    /// Replaces every match of the regex `from` in every name. In `to`, `$1` or `${1}` is the first group.
    pub fn rename(self, from: impl Into<String>, to: impl Into<String>) -> Self {
        self.with(Rule::Rename { from: from.into(), to: to.into() })
    }

    /// Closes the gaps in the indexes of each list whose path matches: `fc.0`, `fc.2` become `fc.0`, `fc.1`.
    pub fn renumber(self, lists: impl Into<Pattern>) -> Self {
        self.with(Rule::Renumber(lists.into()))
    }

    /// Casts every tensor to a [`DType`](crate::DType), or those that a [`Cast`] chooses.
    pub fn cast(self, cast: impl Into<Cast>) -> Self {
        self.with(Rule::Cast(cast.into()))
    }

    /// Transposes the matrices that match. Tensors of any other rank are left alone.
    pub fn transpose(self, pattern: impl Into<Pattern>) -> Self {
        self.with(Rule::Transpose(pattern.into()))
    }

    /// Reorders the axes of the tensors that match: axis `i` of the result is their axis `axes[i]`.
    pub fn permute(self, pattern: impl Into<Pattern>, axes: impl Into<Vec<usize>>) -> Self {
        self.with(Rule::Permute { matching: pattern.into(), axes: axes.into() })
    }

    /// Gives the tensors that match a new shape, in which one length may be -1 for whatever is left.
    pub fn reshape(self, pattern: impl Into<Pattern>, shape: impl Into<Vec<isize>>) -> Self {
        self.with(Rule::Reshape { matching: pattern.into(), shape: shape.into() })
    }

    /// Keeps a range of one axis of the tensors that match.
    pub fn slice(self, pattern: impl Into<Pattern>, axis: usize, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => Some(last.saturating_add(1)),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => None,
        };
        self.with(Rule::Slice { matching: pattern.into(), axis, start, end })
    }

    /// Keeps share number `rank`, from 0, when one axis of the tensors that match is divided between `of` machines.
    ///
    /// The shares are those of `torch.chunk`, so the last may be short or empty. Only the share's bytes are read,
    /// which leaves a checksum over the whole tensor unchecked.
    pub fn rank(self, pattern: impl Into<Pattern>, axis: usize, rank: usize, of: usize) -> Self {
        self.with(Rule::Rank { matching: pattern.into(), axis, rank, of })
    }

    /// Cuts each tensor that the regex `from` matches into equal parts, each [renamed](Self::rename) by one of `to`.
    pub fn split(self, from: impl Into<String>, axis: usize, to: impl IntoIterator<Item: Into<String>>) -> Self {
        self.with(Rule::Split { from: from.into(), axis, to: to.into_iter().map(Into::into).collect(), sizes: None })
    }

    /// Like [`split`](Self::split), with the length of each part.
    pub fn split_sized<S: Into<String>>(
        self,
        from: impl Into<String>,
        axis: usize,
        to: impl IntoIterator<Item = (S, usize)>,
    ) -> Self {
        let (to, sizes) = to.into_iter().map(|(name, size)| (name.into(), size)).unzip();
        self.with(Rule::Split { from: from.into(), axis, to, sizes: Some(sizes) })
    }

    /// Joins tensors end to end: one for each regex in `from`, all of which `to` [renames](Self::rename) alike.
    pub fn join(self, from: impl IntoIterator<Item: Into<String>>, axis: usize, to: impl Into<String>) -> Self {
        self.with(Rule::Join { from: from.into_iter().map(Into::into).collect(), axis, to: to.into() })
    }

    /// Makes one layer of each list whose path matches, however long: `experts.0.w`, `experts.1.w` become `experts.w`,
    /// with a new first axis.
    pub fn stack(self, lists: impl Into<Pattern>) -> Self {
        self.with(Rule::Stack(lists.into()))
    }

    /// Undoes [`stack`](Self::stack), for every tensor under a path that matches.
    pub fn unstack(self, lists: impl Into<Pattern>) -> Self {
        self.with(Rule::Unstack(lists.into()))
    }

    /// Puts the equal parts of an axis in another order: part `i` of the result is part `order[i]`.
    ///
    /// `[1, 0]` swaps halves, and `[1, 0, 2]` takes a GRU's gates between Keras's order and PyTorch's.
    pub fn reorder(self, pattern: impl Into<Pattern>, axis: usize, order: impl Into<Vec<usize>>) -> Self {
        self.with(Rule::Reorder { matching: pattern.into(), axis, order: order.into() })
    }

    /// Gathers the parts of a fused tensor that has each head's parts together, as GPT-NeoX does, so that they lie end
    /// to end. `parts` are their relative lengths: `[1, 1, 1]`, or `[4, 1, 1]` if four queries share a key and a value.
    pub fn regroup(self, pattern: impl Into<Pattern>, axis: usize, heads: usize, parts: impl Into<Vec<usize>>) -> Self {
        self.with(Rule::Regroup(Heads { matching: pattern.into(), axis, heads, parts: parts.into() }))
    }

    /// Undoes [`regroup`](Self::regroup).
    pub fn interleave(
        self,
        pattern: impl Into<Pattern>,
        axis: usize,
        heads: usize,
        parts: impl Into<Vec<usize>>,
    ) -> Self {
        self.with(Rule::Interleave(Heads { matching: pattern.into(), axis, heads, parts: parts.into() }))
    }

    /// States that the model takes the values of the tensors that match as they are, which answers a doubt about what
    /// they mean. It changes nothing in them, and doesn't get past a difference that is known.
    pub fn as_is(self, pattern: impl Into<Pattern>) -> Self {
        self.with(Rule::AsIs(pattern.into()))
    }

    /// Reorders the rows of each attention head in the tensors that match, for a model whose rotary position encoding
    /// pairs them the other way. Match everything that makes queries and keys: weights, biases and norms.
    pub fn rotary(self, pattern: impl Into<Pattern>, rotary: Rotary) -> Self {
        self.with(Rule::Rotary(RotaryRule::new(pattern.into(), rotary)))
    }

    /// States that the matrices that match are laid out as `convention` lays out a linear weight. It changes nothing
    /// in them, and overrides whatever the file says.
    pub fn convention(self, pattern: impl Into<Pattern>, convention: Convention) -> Self {
        self.with(Rule::Convention { matching: pattern.into(), is: convention })
    }

    /// The call that makes each of these rules.
    pub(crate) fn calls(&self) -> Vec<String> {
        self.0.iter().map(|rule| alloc::format!(".{rule}")).collect()
    }

    /// Makes `name` another name for the tensor `to`, unless there is a tensor of that name already.
    pub fn tie(self, name: impl Into<String>, to: impl Into<String>) -> Self {
        self.with(Rule::Tie { name: name.into(), to: to.into() })
    }
}

impl fmt::Display for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Rules::new()")?;
        self.0.iter().try_for_each(|rule| write!(f, "\n    .{rule}"))
    }
}
