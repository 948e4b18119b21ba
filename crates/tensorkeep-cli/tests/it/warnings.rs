//! What a conversion says of its result.

use tensorkeep::Checkpoint;

use crate::support::Folder;

#[test]
fn a_conversion_names_the_values_that_it_carries() {
    let folder = Folder::new();
    let has_values = |name| !Checkpoint::open(folder.path(name)).unwrap().values().is_empty();

    let said = folder.run("convert spirals.pt all.pt").succeeds().stderr;
    assert!(
        said.contains("also saved the values `") && said.contains("`epoch`") && said.contains("--no-values"),
        "{said}"
    );
    assert!(has_values("all.pt") && !said.contains("not carried"), "{said}");

    let said = folder.run("convert spirals.pt bare.pt --no-values").succeeds().stderr;
    assert!(!has_values("bare.pt") && said.starts_with("left behind the values `epoch`"), "{said}");

    let said = folder.run("convert spirals.pt model.pt --subtree state_dict").succeeds().stderr;
    assert!(!has_values("model.pt") && said.starts_with("wrote"), "{said}");
}

#[test]
fn a_doubtful_result_is_refused_until_it_is_allowed() {
    let folder = Folder::new();
    folder.save("small.bpk", &[("moment", &[1e-12])]);
    for (line, kind, words) in [
        ("convert small.bpk a.safetensors --drop *", "empty", "the result has no tensors"),
        ("convert small.bpk b --max-shard-size 1GB --cast f16", "lossy-cast", "to zero (1 in all, first `moment`)"),
        ("convert spirals.pt c.bpk", "pytorch-layout", "`tensorkeep fit`"),
    ] {
        let before = folder.files();
        folder.run(line).fails_with(&format!("`--allow {kind}`"));
        assert_eq!(folder.files(), before);
        let said = folder.run(&format!("{line} --allow {kind}")).succeeds().stderr;
        assert!(said.contains("warning: ") && said.contains(words), "{said}");
    }
}
