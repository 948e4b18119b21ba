//! What a person reads when a checkpoint doesn't fit.

use std::collections::BTreeMap;

use tensorkeep::{Cast, DType, Module, Param, Rules};

use crate::support::{
    floats,
    models::{Linear, checkpoint},
};

#[test]
fn a_thousand_problems_fold_into_the_manuals_few_lines() {
    let model = vec![Linear::new(0.0); 500];
    let file =
        model.to_record().checkpoint().unwrap().apply(&Rules::new().rename("bias", "bais").transpose("*")).unwrap();
    let report = model.dry_run(file).unwrap();
    assert_eq!((report.missing.len(), report.unused.len(), report.wrong_shapes.len()), (500, 500, 500));
    assert!(include_str!("../../../../docs/modules.md").contains(&format!("```text\n{report}\n```")), "{report}");
}

#[test]
fn every_kind_of_problem_is_listed_at_once_and_on_one_screen() {
    let model: BTreeMap<_, _> =
        (0..1000).map(|n| (format!("{}{n}", ["a", "b", "c"][n % 3]), Param::new(floats(&[0.0])))).collect();
    let rules =
        Rules::new().rename("^a", "x").reshape("b*", [1, 1]).cast(Cast::to(DType::I8).matching("c*")).drop("none");
    let report = model.dry_run(model.to_record().checkpoint().unwrap().apply(&rules).unwrap()).unwrap().to_string();
    for words in [
        "missing from the checkpoint (334;",
        "unused by the model (334;",
        "wrong shape (333;",
        "wrong type (333;",
        "drop(\"none\")",
    ] {
        assert!(report.contains(words), "{report}");
    }
    assert!(report.lines().count() < 40, "{report}");
}

#[test]
fn names_in_a_report_cannot_steer_the_terminal() {
    let report = Linear::lazy().dry_run(checkpoint(&[("bias\x1b", floats(&[0.0]))])).unwrap().to_string();
    assert!(report.contains(r"bias\u{1b}") && !report.contains('\x1b'), "{report}");
}

#[test]
fn a_load_that_changes_a_type_says_so() {
    let half = Linear::new(1.0).to_record().checkpoint().unwrap().apply(&Rules::new().cast(DType::F16)).unwrap();
    let report = Linear::new(0.0).load_from(&half).unwrap();
    assert_eq!(
        (report.retyped.len(), report.retyped[0].expected, report.retyped[0].found),
        (2, DType::F32, DType::F16)
    );
    assert!(report.to_string().contains("changed type (2;"), "{report}");
    let record = tensorkeep::ModuleRecord::from(half).cast_to_module_dtype();
    assert!(Linear::new(0.0).load_from(record).unwrap().retyped.is_empty());
}

#[test]
fn a_report_has_the_warnings_of_its_checkpoint() {
    let idle = checkpoint(&[("net.bias", floats(&[0.0]))]).apply(&Rules::new().strip_prefix("typo.")).unwrap();
    assert!(!idle.warnings().is_empty());
    assert_eq!(Linear::lazy().dry_run(&idle).unwrap().warnings, idle.warnings());
}
