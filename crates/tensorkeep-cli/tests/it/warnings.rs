//! What a conversion says of its result.

use tensorkeep::Checkpoint;

use crate::support::Folder;

#[test]
fn a_conversion_names_the_values_that_it_carries() {
    let folder = Folder::new();
    let has_values = |name| !Checkpoint::open(folder.path(name)).unwrap().values().is_empty();

    let said = folder.run("convert spirals.pt all.pt").succeeds().stderr;
    assert!(
        said.contains("carries the values `") && said.contains("`epoch`") && said.contains("--no-values"),
        "{said}"
    );
    assert!(has_values("all.pt") && !said.contains("not carried"), "{said}");

    let said = folder.run("convert spirals.pt bare.pt --no-values").succeeds().stderr;
    assert!(!has_values("bare.pt") && !said.contains("values"), "{said}");

    let said = folder.run("convert spirals.pt model.pt --subtree state_dict").succeeds().stderr;
    assert!(
        !has_values("model.pt") && said.starts_with("left behind: the values outside the subtree\nwrote"),
        "{said}"
    );
}

#[test]
fn a_doubtful_result_gets_a_warning() {
    let folder = Folder::new();
    folder.save("empty.bpk", &[]);
    folder.save("small.bpk", &[("moment", &[1e-12])]);
    for (line, words) in [
        ("convert empty.bpk a.safetensors", "warning: the result has no tensors"),
        ("convert small.bpk b --max-shard-size 1GB --cast f16", "to zero (1 in all, first `moment`)"),
        ("convert spirals.pt c.bpk", "warning: the matrices keep PyTorch's layout"),
    ] {
        let said = folder.run(line).succeeds().stderr;
        assert!(said.contains(words), "{said}");
    }
}
