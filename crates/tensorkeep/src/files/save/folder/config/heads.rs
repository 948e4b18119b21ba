//! Following a model's head: a classifier with its class and labels, or a head that is no longer the token embedding.

use serde_json::{Map, Value as Json, json};
use tensorkeep_core::base::Warning;

use super::{
    Verdict,
    comparison::{Comparison, Entry},
    mismatch,
    settings::Settings,
};
use crate::model::{HeadKind, ties};

const SEQUENCES: &str = "ForSequenceClassification";
const ANSWERS: &str = "ForQuestionAnswering";
/// The layers that have a row for each label, with the task if only one has such a layer.
const CLASSIFIERS: [(&str, Option<&str>); 6] = [
    ("classifier.out_proj", Some(SEQUENCES)),
    ("classification_head.out_proj", Some(SEQUENCES)),
    ("qa_outputs", Some(ANSWERS)),
    ("classifier.1", None),
    ("classifier", None),
    ("score", None),
];
/// By the `task_type` of a PEFT adapter.
const TASKS: [(&str, &str); 3] =
    [("SEQ_CLS", SEQUENCES), ("TOKEN_CLS", "ForTokenClassification"), ("QUESTION_ANS", ANSWERS)];

pub(super) fn is_classifier_part(name: &str) -> bool {
    CLASSIFIERS.iter().any(|(layer, _)| layer.split('.').next() == name.split('.').next())
}

/// Returns whether the model has another classifier than its configuration came with.
pub(super) fn follow(comparison: &Comparison<'_>, settings: &mut Settings<'_>) -> Result<bool, Warning> {
    check_language_head(comparison, settings)?;
    let weight_of =
        |layer| comparison.entries.iter().find(|entry| entry.now.name().strip_suffix(".weight") == Some(layer));
    let found = CLASSIFIERS.iter().find_map(|&(layer, task)| Some((weight_of(layer)?, task)));
    let Some((entry, task)) = found.filter(|(entry, _)| entry.now.shape().len() == 2) else { return Ok(false) };
    let Some(class) = settings.config.class.as_deref().filter(|class| !class.ends_with("MultipleChoice")) else {
        return Ok(false);
    };

    let adapters = || comparison.weights.merged_adapters().rev();
    let trained_for = adapters().find_map(|adapter| adapter.model.adapter_task());
    let trained_for = TASKS.iter().find(|(name, _)| Some(*name) == trained_for.as_deref()).map(|(_, task)| *task);
    let classifies = class.ends_with("Classification") || class.ends_with(ANSWERS);
    let is_new =
        comparison.is_new(entry) || (comparison.described.is_none() && settings.config.is_known() && !classifies);
    let has_other_task = trained_for.is_some_and(|task| !class.ends_with(task));
    if (is_new || has_other_task) && !settings.is_stated("architectures") {
        let Some(task) = trained_for.or(task) else {
            let name = entry.now.name();
            return mismatch(format!("`{name}` is a new head, but `architectures` names {class}")).map(|()| true);
        };
        let body = class.split("For").next().unwrap_or(class).trim_end_matches("Model").trim_end_matches("LMHead");
        settings.follow("architectures", json!([format!("{body}{task}")]))?;
    }

    let is_changed = is_new || entry.is_computed || entry.before().is_some_and(|old| old.shape() != entry.now.shape());
    let is_stated = ["id2label", "num_labels"].into_iter().any(|key| settings.is_stated(key));
    if is_changed || is_stated || (settings.config.is_known() && classifies) {
        let trained = adapters().find_map(|adapter| adapter.model.config()?.json["id2label"].as_object());
        follow_labels(entry, trained, settings)?;
    }
    Ok(is_changed)
}

/// `trained` are the labels of a configuration that was saved with an adapter.
fn follow_labels(entry: &Entry<'_>, trained: Option<&Map<String, Json>>, settings: &mut Settings<'_>) -> Verdict {
    let count = entry.now.shape()[0];
    let own = settings.get("id2label").as_object();
    if settings.number("num_labels").is_some() {
        settings.follow("num_labels", count)?;
    }
    let labels = match (own, trained.filter(|labels| labels.len() == count)) {
        (Some(own), _) if settings.is_stated("id2label") && own.len() == count => own.clone(),
        (_, Some(trained)) if !settings.is_stated("id2label") => trained.clone(),
        // Without labels, transformers takes two.
        _ if own.map(Map::len).or(settings.number("num_labels").map(|_| count)).unwrap_or(2) == count => return Ok(()),
        // Nothing says which labels the rows that a rule has picked stand for.
        (Some(own), _)
            if settings.is_stated("id2label")
                || (!entry.is_computed && entry.before().is_some_and(|old| old.shape() != entry.now.shape())) =>
        {
            return mismatch(format!(
                "`{}` has {count} rows, but `id2label` has {} labels",
                entry.now.name(),
                own.len()
            ));
        }
        _ => (0..count).map(|id| (id.to_string(), format!("LABEL_{id}").into())).collect(),
    };
    let id_of = |(id, label): (&String, &Json)| Some((label.as_str()?.into(), id.parse::<usize>().ok()?.into()));
    let ids: Map<String, Json> = labels.iter().filter_map(id_of).collect();
    settings.follow("id2label", labels)?;
    if settings.is_stated("label2id") { Ok(()) } else { settings.follow("label2id", ids) }
}

/// Refuses a language model that has neither a head nor a tie to give it one.
fn check_language_head(comparison: &Comparison<'_>, settings: &Settings<'_>) -> Verdict {
    const KEY: &str = "tie_word_embeddings";
    let tensors = comparison.weights.tensors();
    let is_head = |name: &str| ties::is_over_vocabulary(name) || is_classifier_part(name);
    let lacks_head = settings.config.head == Some(HeadKind::Causal)
        && *settings.get(KEY) == false
        && (settings.config.is_known() || settings.is_stated(KEY))
        && tensors.iter().any(ties::is_token_embedding)
        && !tensors.iter().any(|tensor| is_head(tensor.name()));
    if lacks_head { mismatch(format!("they have no head, but `{KEY}` is false")) } else { Ok(()) }
}

/// Whether the head was the token embedding, and rules have made the two differ.
pub(super) fn is_untied(comparison: &Comparison<'_>) -> bool {
    let head = comparison.entries.iter().find(|entry| ties::is_head(entry.now.name()));
    let table = comparison.entries.iter().find(|entry| ties::is_token_embedding(entry.now));
    let Some((head, table)) = head.zip(table) else { return false };
    let were_one = comparison.is_new(head) || (head.before().is_some() && head.before() == table.before());
    comparison.weights.model.ties_head() && were_one && head.now != table.now
}
