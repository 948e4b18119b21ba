use std::fs;

use tensorkeep::Checkpoint;

use crate::support::Folder;

#[test]
fn a_chain_of_conversions_keeps_tensors_values_and_convention() {
    let folder = Folder::new();
    folder.run("convert spirals.pt a.bpk --values --allow pytorch-layout").succeeds();
    folder.run("convert a.bpk b.safetensors --values").succeeds();
    let [before, after] =
        ["spirals.pt", "b.safetensors"].map(|file| folder.run(&format!("inspect {file} --json --hash")).json());
    for field in ["tensors", "values", "convention"] {
        assert_eq!(before[field], after[field]);
    }
}

#[test]
fn an_existing_file_is_replaced_only_by_force() {
    let folder = Folder::new();
    fs::write(folder.path("out.safetensors"), "precious").unwrap();
    folder.run("convert spirals.pt out.safetensors").fails_with("--force");
    assert_eq!(fs::read(folder.path("out.safetensors")).unwrap(), b"precious");
    folder.run("convert spirals.pt out.safetensors --force").succeeds();
    folder.run("convert out.safetensors out.safetensors --force").succeeds();
    let read = |file| Checkpoint::open(folder.path(file)).unwrap().read_all().unwrap();
    assert_eq!(read("out.safetensors"), read("spirals.pt"));
}

#[test]
fn a_failed_conversion_leaves_nothing_behind() {
    let folder = Folder::new();
    let sample = Checkpoint::open(folder.path("spirals.pt")).unwrap();
    let weights = sample.tensors()[0].read().unwrap();
    let mut bytes = fs::read(folder.path("spirals.pt")).unwrap();
    let at = bytes.windows(16).position(|window| window == &weights.as_bytes()[..16]).unwrap();
    bytes[at] ^= 1;
    fs::write(folder.path("spirals.pt"), bytes).unwrap();

    folder.run("convert spirals.pt out.safetensors").fails_with("checksum mismatch");
    folder.run("convert spirals.pt out.onnx").fails_with("use .safetensors");
    assert_eq!(folder.files(), ["spirals.pt"]);
    folder.run("convert spirals.pt out.safetensors --no-checksums").succeeds();
}

#[test]
fn flags_and_a_rules_file_apply_and_every_tensor_is_accounted_for() {
    let folder = Folder::new();
    fs::write(
        folder.path("r.toml"),
        "version = 1\nrules = [{ rename = { from = '^fc.2', to = 'head' } }, { drop = 'x' }]",
    )
    .unwrap();
    let line = "convert spirals.pt out.bpk --cast f16 --rules r.toml --subtree state_dict --drop *.0.* --rename layers fc --transpose *";
    let dry = folder.run(&format!("{line} --dry-run")).succeeds();
    assert!(
        dry.stdout.contains("state_dict.layers.2.weight -> head.weight: F16 [24, 2], renamed, cast, reshaped"),
        "{}",
        dry.stdout
    );
    assert!(dry.stdout.contains("state_dict.layers.0.bias: dropped"));
    assert_eq!(folder.files(), ["r.toml", "spirals.pt"]);

    let real = folder.run(line).succeeds().stderr;
    assert!(real.contains("the rule drop(\"x\") matched nothing"), "{real}");
    assert!(real.ends_with("4 tensors (4 renamed, 4 cast, 2 reshaped), 2 dropped\n"), "{real}");
    assert_eq!(dry.stderr.replace("would write", "wrote"), real);
    assert_eq!(Checkpoint::open(folder.path("out.bpk")).unwrap().tensor("head.weight").unwrap().shape(), [24, 2]);
}

#[test]
fn overflows_and_bad_rules_are_told() {
    let folder = Folder::new();
    folder.save("in.safetensors", &[("a", &[1e9, 1.0]), ("b", &[2.0])]);
    folder.run("convert in.safetensors half.bpk --cast f16").fails_with("`--allow lossy-cast`");
    assert!(
        folder
            .run("convert in.safetensors half.bpk --cast f16 --allow lossy-cast")
            .succeeds()
            .stderr
            .contains("overflow in a cast (1 in all")
    );
    folder.run("convert in.safetensors out.bpk --rename a b").fails_with("both `a` and `b`");
    folder.run("convert in.safetensors out.bpk --subtree nope").fails_with("matches nothing");
    folder.run("convert in.safetensors out.bpk --cast f8_e5m2 --dry-run").fails_with("--cast F8_E5M2=BF16");
    fs::write(folder.path("r.toml"), "version = 1\nrules = [\n{ kep = '*' }]").unwrap();
    folder.run("convert in.safetensors out.bpk --rules r.toml").fails_with("r.toml: line 3: ");
}

#[test]
fn parts_on_a_shared_disk_finish_only_with_their_own_conversion() {
    let folder = Folder::new();
    folder.save("old.bpk", &[("a", &[1.0]), ("b", &[2.0])]);
    folder.save("new.bpk", &[("a", &[3.0]), ("b", &[4.0])]);
    for (file, rank) in [("old", 0), ("new", 1), ("new", 2), ("new", 0)] {
        assert!(!folder.path("out/model.safetensors.index.json").exists());
        folder.run(&format!("convert {file}.bpk out --max-shard-size 1 --part {rank}/3")).succeeds();
    }
    folder.run("diff new.bpk out").succeeds();
    assert_eq!(folder.path("out").read_dir().unwrap().count(), 3);
}

#[test]
fn types_have_their_common_names() {
    let folder = Folder::new();
    for (name, dtype) in [("bfloat16", "BF16"), ("fp16", "F16"), ("float32=torch.float64", "F64")] {
        let report =
            folder.run(&format!("convert spirals.pt out.safetensors --cast {name} --dry-run --json")).succeeds().json();
        assert_eq!(report["tensors"][0]["dtype"], dtype);
    }
    folder.run("convert spirals.pt out.safetensors --cast float").fails_with("is unknown");
}

#[test]
fn a_rule_that_matches_nothing_is_refused_or_else_in_the_json() {
    let folder = Folder::new();
    let line = "convert spirals.pt out.safetensors --subtree state_dict --drop typo --drop *.bias";
    folder.run(line).fails_with("`--drop typo` matches nothing");
    folder.run(&format!("{line} --allow unmatched --strict")).fails_with("`--strict`");
    assert_eq!(folder.files(), ["spirals.pt"]);

    let report = folder.run(&format!("{line} --allow unmatched --json")).succeeds().json();
    assert_eq!(report["bytes"], std::fs::metadata(folder.path("out.safetensors")).unwrap().len());
    assert_eq!(report["tensors"][0]["sources"][0], "state_dict.layers.0.weight");
    assert_eq!(report["dropped"][0], "state_dict.layers.0.bias");
    assert!(report["idle_rules"][0].to_string().contains("typo") && report["warnings"][0].to_string().contains("typo"));
}

#[test]
fn a_prefix_without_its_dot_is_refused() {
    let folder = Folder::new();
    let strip = |prefix| folder.run(&format!("convert spirals.pt out.pt -n --strip-prefix {prefix}"));
    strip("state_dict").fails_with("such as `.layers.0.weight`; strip `state_dict.`");
    assert!(!strip("state_dict.").succeeds().stderr.contains("start with a dot"));
}
