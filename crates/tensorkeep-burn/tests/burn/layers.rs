//! Each of Burn's layers gives PyTorch's output from PyTorch's weights, and exports them unchanged.

use burn::{
    module::{Module, Param},
    nn::{
        attention::{MhaInput, MultiHeadAttentionConfig},
        conv::Conv1dConfig,
        gru::{BiGruConfig, GruConfig},
        norm::{Normalization, NormalizationConfig},
        transformer::*,
        *,
    },
    tensor::Tensor,
};
use tensorkeep::{Convention, Rules};
use tensorkeep_burn::Weights;

use crate::support::*;

#[test]
fn linear_in_both_layouts_lazy_or_not() {
    for (case, outputs) in [("square", WIDTH), ("oblong", 3)] {
        for layout in [LinearLayout::Row, LinearLayout::Col] {
            let new = || LinearConfig::new(WIDTH, outputs).with_layout(layout).init(&cpu());
            assert_round_trip(case, new(), Linear::forward);
            assert_round_trip(case, new().valid(), Linear::forward);
        }
    }
}

#[test]
fn convolution() {
    assert_round_trip("conv", Conv1dConfig::new(STEPS, STEPS, 3).init(&cpu()), |conv, x| conv.forward(x));
}

#[test]
fn rnn() {
    assert_round_trip("rnn", RnnConfig::new(WIDTH, 3, true).init(&cpu()), |rnn, x| rnn.forward(x, None).0);
}

#[test]
fn lstm_in_one_direction_and_in_both() {
    assert_round_trip("lstm", LstmConfig::new(WIDTH, WIDTH, true).init(&cpu()), |lstm, x| lstm.forward(x, None).0);
    assert_round_trip("bilstm", BiLstmConfig::new(WIDTH, 3, true).init(&cpu()), |lstm, x| lstm.forward(x, None).0);
}

#[test]
fn gru_in_one_direction_and_in_both() {
    assert_round_trip("gru", GruConfig::new(WIDTH, WIDTH, true).init(&cpu()), |gru, x| gru.forward(x, None));
    assert_round_trip("bigru", BiGruConfig::new(WIDTH, 3, true).init(&cpu()), |gru, x| gru.forward(x, None).0);
}

#[test]
fn a_stacked_lstm_loads_into_a_list_which_exports_as_a_module_list() {
    let mut stack = Vec::from([WIDTH, 3].map(|inputs| LstmConfig::new(inputs, 3, true).init(&cpu())));
    let _ = stack.load_weights_from(weights("stacked_lstm")).unwrap();
    assert_output("stacked_lstm", stack.iter().fold(input(), |x, lstm| lstm.forward(x, None).0));

    let restack = Rules::new().rename(r"(\d+)\.(\w+)_l0", "${2}_l$1");
    let exported = stack.to_checkpoint(Convention::PyTorch).unwrap().apply(&restack).unwrap();
    assert_eq!(contents(&exported), contents(&weights("stacked_lstm")));
}

#[test]
fn stacked_bidirectional_lstm() {
    let mut stack = [(); 2].map(|()| BiLstmConfig::new(WIDTH, 3, true).init(&cpu()));
    let _ = stack.load_weights_from(weights("stacked_bilstm")).unwrap();
    assert_output("stacked_bilstm", stack.iter().fold(input(), |x, lstm| lstm.forward(x, None).0));
}

#[test]
fn attention() {
    let attention = MultiHeadAttentionConfig::new(WIDTH, 2).init(&cpu());
    assert_round_trip("attention", attention, |attention, x| attention.forward(MhaInput::self_attn(x)).context);
}

fn new_encoder(norm_first: bool) -> TransformerEncoder {
    TransformerEncoderConfig::new(WIDTH, 8, 2, 2).with_norm_first(norm_first).init(&cpu())
}

fn encode(encoder: &TransformerEncoder, x: Tensor<3>) -> Tensor<3> {
    encoder.forward(TransformerEncoderInput::new(x))
}

#[test]
fn encoder_with_and_without_norm_first() {
    assert_round_trip("encoder", new_encoder(false), encode);
    assert_round_trip("encoder_norm_first", new_encoder(true), encode);
}

#[test]
fn each_encoder_of_a_model_has_its_own_norm_first() {
    let mut both = weights("encoder").apply(&Rules::new().add_prefix("0.")).unwrap();
    for tensor in weights("encoder_norm_first").tensors() {
        both.insert(&format!("1.{}", tensor.name()), tensor.clone()).unwrap();
    }
    let mut encoders = [false, true].map(new_encoder);
    let _ = encoders.load_weights_from(both).unwrap();
    assert_output("encoder", encode(&encoders[0], input()));
    assert_output("encoder_norm_first", encode(&encoders[1], input()));
}

#[test]
fn decoder_with_and_without_norm_first() {
    for (case, norm_first) in [("decoder", false), ("decoder_norm_first", true)] {
        let decoder = TransformerDecoderConfig::new(WIDTH, 8, 2, 1).with_norm_first(norm_first).init(&cpu());
        assert_round_trip(case, decoder, |decoder, x| {
            decoder.forward(TransformerDecoderInput::new(x.clone(), x.clone() * x))
        });
    }
}

#[test]
fn every_norm_alone_and_in_the_enum() {
    let (batch, group) = (BatchNormConfig::new(STEPS), GroupNormConfig::new(2, STEPS));
    let (instance, layer, rms) =
        (InstanceNormConfig::new(STEPS), LayerNormConfig::new(WIDTH), RmsNormConfig::new(WIDTH));
    assert_round_trip("batch_norm", batch.init(&cpu()), BatchNorm::forward);
    assert_round_trip("group_norm", group.init(&cpu()), GroupNorm::forward);
    assert_round_trip("instance_norm", instance.init(&cpu()), InstanceNorm::forward);
    assert_round_trip("layer_norm", layer.init(&cpu()), LayerNorm::forward);
    assert_round_trip("rms_norm", rms.init(&cpu()), RmsNorm::forward);
    for (case, config) in [
        ("batch_norm", NormalizationConfig::Batch(batch)),
        ("group_norm", NormalizationConfig::Group(group)),
        ("instance_norm", NormalizationConfig::Instance(instance)),
        ("layer_norm", NormalizationConfig::Layer(layer)),
        ("rms_norm", NormalizationConfig::Rms(rms)),
    ] {
        assert_round_trip(case, config.init(&cpu()), Normalization::forward);
    }
}

#[test]
fn bookkeeping_is_dropped_and_listed() {
    let report = BatchNormConfig::new(STEPS).init(&cpu()).load_weights_from(weights("batch_norm")).unwrap();
    assert_eq!(report.dropped, ["num_batches_tracked"]);
    assert!(report.unused.is_empty());
}

#[test]
fn prelu() {
    assert_round_trip("prelu", PReluConfig::new().with_num_parameters(STEPS).init(&cpu()), PRelu::forward);
}

#[derive(Module, Debug)]
#[expect(clippy::large_enum_variant)]
enum Head {
    Shallow(Linear),
    Deep(Mlp),
}

#[test]
fn enum_variants_are_no_part_of_a_pytorch_name() {
    let forward = |head: &Head, x| match head {
        Head::Shallow(linear) => linear.forward(x),
        Head::Deep(mlp) => mlp.forward(x),
    };
    assert_round_trip("square", Head::Shallow(square(&cpu())), forward);
    assert_round_trip("mlp", Head::Deep(Mlp::new(&cpu())), forward);
}

#[derive(Module, Debug)]
struct Tied {
    embedding: Embedding,
    output: Linear,
}

impl Tied {
    fn new() -> Self {
        let embedding = EmbeddingConfig::new(WIDTH, WIDTH).init(&cpu());
        let weight: Param<_> = embedding.weight.clone().map(Tensor::transpose);
        Self { embedding, output: Linear { weight, bias: None } }
    }

    fn forward(&self) -> Tensor<3> {
        self.output.forward(self.embedding.forward(Tensor::from_data([[0, 5, 2]], &cpu())))
    }
}

#[test]
fn a_tied_output_loads_whether_or_not_the_file_repeats_it() {
    assert_round_trip("tied", Tied::new(), |model, _| model.forward());

    let mut model = Tied::new();
    let _ =
        model.load_weights_from(anonymous(&weights("tied").apply(&Rules::new().drop("output.*")).unwrap())).unwrap();
    assert_output("tied", model.forward());
    assert_eq!(model.output.weight.id, model.embedding.weight.id);
}

#[test]
fn a_gru_that_resets_before_the_product_is_not_shared_with_pytorch() {
    let new = || GruConfig::new(WIDTH, WIDTH, true).with_reset_after(false).init(&cpu());
    let mut both_ways = BiGruConfig::new(WIDTH, 3, true).with_reset_after(false).init(&cpu());
    let refusals = [
        new().load_weights_from(weights("gru")).map(drop),
        new().load_weights_from(anonymous(&weights("gru"))).map(drop),
        both_ways.load_weights_from(weights("bigru")).map(drop),
        new().to_checkpoint(Convention::PyTorch).map(drop),
    ];
    for refusal in refusals {
        assert!(refusal.unwrap_err().to_string().contains("`with_reset_after(true)`"));
    }

    let (saved, mut loaded) = (new(), new());
    let _ = loaded.load_weights_from(saved.to_checkpoint(Convention::Burn).unwrap()).unwrap();
    assert!(state(&loaded) == state(&saved));
}

/// Its `Debug` text hides the settings of what it holds.
#[derive(Module)]
struct Terse {
    gru: Option<gru::Gru>,
    encoder: Option<TransformerEncoder>,
}

impl std::fmt::Debug for Terse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Terse")
    }
}

#[test]
fn a_layer_whose_settings_do_not_show_is_not_shared_with_pytorch() {
    let mut recurrent = Terse { gru: Some(GruConfig::new(WIDTH, WIDTH, true).init(&cpu())), encoder: None };
    let source = weights("gru").apply(&Rules::new().rename("^", "gru.")).unwrap();
    assert!(recurrent.load_weights_from(source).unwrap_err().to_string().contains("`reset_after`"));

    let mut model = Terse { gru: None, encoder: Some(TransformerEncoderConfig::new(WIDTH, 8, 2, 1).init(&cpu())) };
    assert!(model.to_checkpoint(Convention::PyTorch).unwrap_err().to_string().contains("`norm_first`"));
    assert!(model.load_weights_from(model.to_checkpoint(Convention::Burn).unwrap()).unwrap().is_ok());
}
