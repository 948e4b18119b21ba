//! How advice is spelled for the caller's language.

use alloc::{
    string::{String, ToString},
    vec::Vec,
};

use tensorkeep_core::base::Warning;

use crate::rules::Rules;

/// How a front end spells what a [`Report`](crate::Report) or a [`Doubt`](crate::Doubt) advises.
#[derive(Clone, Copy, Debug)]
pub struct Wording {
    /// The setting that lets parameters keep their values.
    pub allow_partial: &'static str,
    /// The setting that ignores unused tensors.
    pub allow_unused: &'static str,
    /// The setting that applies inferred rules.
    pub infer_rules: &'static str,
    /// The setting for a model that reorders rotary rows itself.
    pub keep_rotary_rows: &'static str,
    /// The setting that skips tensors of the wrong shape.
    pub skip_wrong_shapes: &'static str,
    /// The setting that casts to the model's types.
    pub cast_to_module: &'static str,
    /// The code for no rules, which calls then follow.
    pub no_rules: &'static str,
    /// The call that makes each rule, with its leading dot.
    pub calls: fn(&Rules) -> Vec<String>,
    /// A warning with its remedy.
    pub warning: fn(&Warning) -> String,
}

impl Wording {
    /// That of this library.
    pub const RUST: Self = Self {
        allow_partial: "allow_partial(true)",
        allow_unused: "allow_unused(true)",
        infer_rules: "infer_rules(true)",
        keep_rotary_rows: "keep_rotary_rows(true)",
        skip_wrong_shapes: "validate(false)",
        cast_to_module: "cast_to_module_dtype()",
        no_rules: "Rules::new()",
        calls: Rules::calls,
        warning: Warning::to_string,
    };
}
