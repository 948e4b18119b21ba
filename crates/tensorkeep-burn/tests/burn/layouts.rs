//! Which way round a linear weight is stored: taken from evidence, and never guessed.

use burn::{
    module::Module,
    nn::{LinearConfig, LinearLayout, transformer::*},
};
use tensorkeep::{Allow, Checkpoint, Convention, Format, ModuleRecord, Rules};
use tensorkeep_burn::Weights;

use crate::support::*;

#[test]
fn a_square_weight_of_unknown_origin_is_refused_with_the_rule_to_add() {
    let (mut model, checkpoint) = (square(&cpu()), anonymous(&weights("square")));
    for infer in [false, true] {
        let report = refusal(model.load_weights_from(ModuleRecord::from(&checkpoint).infer_rules(infer)));
        assert_eq!(report.unsettled, ["weight"]);
        assert!(report.to_string().contains(".convention("), "{report}");
    }
    let _ =
        model.load_weights_from(checkpoint.apply(&Rules::new().convention("*", Convention::PyTorch)).unwrap()).unwrap();
    assert_output("square", model.forward(input()));
}

#[test]
fn oblong_weights_settle_a_square_one_either_way() {
    let mut first = Mlp::new(&cpu());
    let _ = first.load_weights_from(anonymous(&weights("mlp"))).unwrap();
    assert_output("mlp", first.forward(input()));

    let mut second = Mlp::new(&cpu());
    let _ = second.load_weights_from(anonymous(&first.to_checkpoint(Convention::Burn).unwrap())).unwrap();
    assert_output("mlp", second.forward(input()));
}

#[test]
fn names_and_shapes_settle_an_encoder_either_way() {
    let new = || TransformerEncoderConfig::new(WIDTH, 8, 2, 2).with_norm_first(true).init(&cpu());
    let (mut first, mut second) = (new(), new());
    let _ = first.load_weights_from(anonymous(&weights("encoder_norm_first"))).unwrap();
    let _ = second.load_weights_from(anonymous(&first.to_checkpoint(Convention::Burn).unwrap())).unwrap();
    assert_output("encoder_norm_first", second.forward(TransformerEncoderInput::new(input())));
}

/// `up` and `mix` are GPT-2's `Conv1D`, and `down` is an `nn.Linear`.
#[test]
fn mixed_evidence_is_refused_until_rules_cover_the_square_weight() {
    for checkpoint in [weights("conv1d_mlp"), anonymous(&weights("conv1d_mlp"))] {
        let mut model = Mlp::new(&cpu());
        let marked = |pattern| checkpoint.apply(&Rules::new().convention(pattern, Convention::Burn)).unwrap();
        for unsettled in [checkpoint.clone(), marked("up.*")] {
            let report = refusal(model.load_weights_from(ModuleRecord::from(unsettled).infer_rules(true)));
            assert!(report.unsettled.contains(&"mix.weight".into()), "{report}");
            assert!(report.to_string().contains("Conv1D"), "{report}");
        }
        let _ = model.load_weights_from(marked("{up,mix}.*")).unwrap();
        assert_output("conv1d_mlp", model.forward(input()));
    }
}

#[test]
fn a_square_weight_survives_every_format_in_either_convention_and_layout() {
    for layout in [LinearLayout::Row, LinearLayout::Col] {
        let new = || LinearConfig::new(WIDTH, WIDTH).with_layout(layout).init(&cpu());
        let mut model = new();
        let _ = model.load_weights_from(weights("square")).unwrap();
        for convention in [Convention::Burn, Convention::PyTorch] {
            for format in [Format::Burnpack, Format::Safetensors, Format::PyTorchZip] {
                let saved = model.to_checkpoint(convention).unwrap();
                let is_misread_by_burn = (convention, format) == (Convention::PyTorch, Format::Burnpack);
                assert_eq!(saved.to_bytes(format).is_err(), is_misread_by_burn);
                let bytes = saved.allow(Allow::PyTorchLayout).to_bytes(format).unwrap();
                let mut loaded = new();
                let _ = loaded.load_weights_from(Checkpoint::from_bytes(bytes).unwrap()).unwrap();
                assert!(state(&loaded) == state(&model), "{layout:?}, {convention:?}, {format:?}");
            }
        }
    }
}

fn with_layouts(layouts: [LinearLayout; 3]) -> Mlp {
    let linear = |inputs, outputs, layout| LinearConfig::new(inputs, outputs).with_layout(layout).init(&cpu());
    Mlp { up: linear(WIDTH, 8, layouts[0]), down: linear(8, WIDTH, layouts[1]), mix: linear(WIDTH, WIDTH, layouts[2]) }
}

#[test]
fn a_model_that_mixes_layouts_loads_burns_record_of_it() {
    use LinearLayout::{Col, Row};
    for layouts in [[Col, Row, Col], [Col, Row, Row], [Row, Row, Col], [Col, Col, Col]] {
        let mut model = with_layouts(layouts);
        let _ = model.load_weights_from(weights("mlp")).unwrap();
        let mut loaded = with_layouts(layouts);
        let record = model.into_record().into_bytes().unwrap().to_vec();
        let _ = loaded.load_weights_from(Checkpoint::from_bytes(record).unwrap()).unwrap();
        assert_output("mlp", loaded.forward(input()));
    }
}

#[test]
fn burns_record_of_other_layouts_leaves_a_square_weight_in_doubt() {
    use LinearLayout::{Col, Row};
    for (saved, wanted) in [(Row, Col), (Col, Row)] {
        let record = with_layouts([saved; 3]).into_record().into_bytes().unwrap().to_vec();
        let record = Checkpoint::from_bytes(record).unwrap();
        let report = refusal(with_layouts([wanted; 3]).load_weights_from(record));
        assert!(report.unsettled.contains(&"mix.weight".into()), "{report}");
    }
}

#[test]
fn our_own_files_load_into_any_layouts() {
    use LinearLayout::{Col, Row};
    let cases = [([Row, Row, Col], [Row; 3]), ([Row; 3], [Row, Row, Col]), ([Col; 3], [Row; 3]), ([Row; 3], [Col; 3])];
    for (saved, wanted) in cases {
        let mut model = with_layouts(saved);
        let _ = model.load_weights_from(weights("mlp")).unwrap();
        for format in [Format::Burnpack, Format::Safetensors, Format::PyTorchZip] {
            let bytes = model.to_checkpoint(Convention::Burn).unwrap().to_bytes(format).unwrap();
            let there_and_back = Rules::new().add_prefix("a.").strip_prefix("a.");
            let mut loaded = with_layouts(wanted);
            let _ = loaded
                .load_weights_from(Checkpoint::from_bytes(bytes).unwrap().apply(&there_and_back).unwrap())
                .unwrap();
            assert_output("mlp", loaded.forward(input()));
        }
    }
}
