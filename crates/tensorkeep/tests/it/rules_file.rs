//! Rules as TOML.
#![cfg(feature = "toml")]

use tensorkeep::{Cast, Convention, DType, Pattern, Rotary, Rules};

use crate::support::{assert_says, fixtures};

fn first_rules() -> Rules {
    Rules::new()
        .subtree("state_dict")
        .keep("{module,head}.*")
        .drop(Pattern::regex("num_batches_tracked$"))
        .strip_prefix("module.")
        .add_prefix("model.")
        .rename(r"\.gamma$", ".weight")
        .renumber("*.fc")
        .cast(Cast::to(DType::BF16).only_from(DType::F32).matching("*").floats_only().spare_norms())
        .transpose("*.fc.*.weight")
        .permute("*.conv.weight", [0, 2, 3, 1])
        .reshape(Pattern::exact("model.cls"), [1, -1])
        .slice("*.positions", 0, 2..514)
        .rank("*.embed.weight", 0, 1, 4)
        .split_sized(r"qkv\.(weight|bias)$", 0, [("q.$1", 8), ("k.$1", 2), ("v.$1", 2)])
        .join([r"gate\.weight$", r"up\.weight$"], 0, "gate_up.weight")
        .convention("*.c_attn.weight", Convention::Burn)
        .tie("model.head.weight", "model.embed.weight")
}

fn every_rule() -> Rules {
    first_rules()
        .rotary("*.{q,k}.*", Rotary::to_pairs(64))
        .stack("*.experts")
        .unstack("*.experts")
        .reorder("*.gru.*", 0, [1, 0, 2])
        .regroup("*.query_key_value.*", 0, 8, [1, 1, 1])
        .interleave("*.query_key_value.*", 0, 8, [1, 1, 1])
        .as_is("*.norm.weight")
}

#[test]
fn a_stored_version_1_file_still_means_the_same() {
    assert_eq!(Rules::load(fixtures::path("tensorkeep/rules_version_1.toml")).unwrap(), first_rules());
}

#[test]
fn the_manuals_example_is_right() {
    let manual = include_str!("../../../../docs/rules.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(Rules::from_toml(example).unwrap(), every_rule());
}

#[test]
fn printed_rules_read_back() {
    let rules = every_rule().split("x", 1, ["a", "b"]).slice("y", 0, ..).cast(DType::F16).add_prefix("\"'\t\u{1b}é");
    let rules = rules.rotary("z", Rotary::to_halves(8).rotated(4).heads(3).axis(1));
    let text = rules.to_toml().unwrap();
    assert_eq!(Rules::from_toml(&text).unwrap(), rules);
    assert_eq!(Rules::from_toml(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), rules);
    assert_says(Rules::new().keep(Pattern::predicate(|_| true)).to_toml(), "can't be written");
}

#[test]
fn errors_give_the_line() {
    let cases = [
        ("{ renme = 'a' }", "unknown variant `renme`"),
        ("{ rename = { from = 'a' } }", "missing field `to`"),
        ("{ rename = { from = '(', to = '' } }", "not a valid regex"),
        ("{ cast = { to = 'f17' } }", "`f17` is unknown"),
        ("{ cast = { to = 'f16', float_only = true } }", "float_only"),
        ("{ keep = { regexp = 'a' } }", "a glob in quotes"),
        ("{ rotary = { matching = 'a', to = 'pairs', head_size = 7 } }", "an even number"),
        ("{ keep = a }", "quoted"),
    ];
    for (rule, words) in cases {
        let parse = || Rules::from_toml(&format!("version = 1\nrules = [\n  {{ drop = 'x' }},\n  {rule},\n]\n"));
        assert_says(parse(), "line 4: ");
        assert_says(parse(), words);
    }
    assert_says(Rules::from_toml("rules = []"), "must start with `version = 1`");
    assert_says(
        Rules::from_toml("\nversion = 2\nrules = [{ future = 1 }]"),
        "line 2: this tensorkeep reads only version 1",
    );
}
