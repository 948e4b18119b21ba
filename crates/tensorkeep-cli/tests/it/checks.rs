use std::fs;

use serde_json::json;

use crate::support::{Folder, repository};

#[test]
fn diff_answers_by_its_exit_status() {
    let folder = Folder::new();
    folder.run("convert spirals.pt same.safetensors").succeeds();
    assert_eq!(folder.run("diff spirals.pt same.safetensors").succeeds().stdout, "6 tensors the same, 0 different\n");

    folder.save("a.bpk", &[("w", &[1.0, 2.0]), ("old", &[7.0])]);
    folder.save("b.safetensors", &[("w", &[1.0, 2.5]), ("new", &[7.0])]);
    let run = folder.run("diff a.bpk b.safetensors");
    assert!(run.code == 1 && run.stdout.contains("renamed     old -> new: F32 [1]"), "{}", run.stdout);
    assert_eq!(folder.run("diff a.bpk b.safetensors --json").json()["different"][0]["max_absolute"], 0.5);
    fs::write(folder.path("r.toml"), "version = 1\nrules = [{ rename = { from = 'old', to = 'new' } }]").unwrap();
    folder.run("diff a.bpk b.safetensors --rules r.toml --rtol 0.2").succeeds();
    folder.run("diff a.bpk b.safetensors --atol nan").fails_with("expected a number");
}

#[test]
fn stats_show_in_both_listings() {
    let folder = Folder::new();
    folder.save("a.bpk", &[("w", &[0.0, 0.0, 3.0, f32::NAN])]);
    let listing = folder.run("inspect a.bpk --stats").succeeds().stdout;
    assert!(listing.contains("0.00e0 █              ▄ 3.00e0") && listing.contains("2 zero, 1 NaN"), "{listing}");
    assert_eq!(folder.run("inspect a.bpk --stats --json").json()["tensors"][0]["stats"]["mean"], 1.0);
}

#[test]
fn verify_says_when_there_is_nothing_to_check() {
    let folder = Folder::new();
    assert_eq!(folder.run("verify spirals.pt").succeeds().stdout, "intact: 6 tensors checked\n");
    fs::copy(repository("samples/spirals-legacy.pt"), folder.path("legacy.pt")).unwrap();
    assert!(folder.run("verify legacy.pt").succeeds().stdout.contains("has no checksums"));
    folder.run("verify absent.pt").fails_with("absent.pt");
}

#[test]
fn a_cut_off_download_is_verified_as_damaged_and_salvaged() {
    let folder = Folder::new();
    let bytes = fs::read(folder.path("spirals.pt")).unwrap();
    fs::write(folder.path("cut.pt"), &bytes[..3000]).unwrap();
    let verified = folder.run("verify cut.pt");
    assert!(verified.code == 1 && verified.stdout.contains("lost `state_dict.layers.1.weight`"), "{}", verified.stdout);

    let salvaged = folder.run("salvage cut.pt out.safetensors --json").succeeds().json();
    assert_eq!(salvaged["checked"], json!(["state_dict.layers.0.weight", "state_dict.layers.0.bias"]));
    assert_eq!(folder.run("diff out.safetensors spirals.pt --json").json()["same"], 2);

    fs::write(folder.path("cut.pt"), &bytes[..1200]).unwrap();
    folder.run("salvage cut.pt none.safetensors").fails_with("nothing was written");
}

#[cfg(unix)]
#[test]
fn ctrl_c_or_a_hangup_leaves_no_temporary_file() {
    use std::{
        os::unix::process::CommandExt,
        process::{Command, Stdio},
    };

    // A sparse file: it takes no room, and far longer to convert than a signal takes to arrive.
    let (folder, len) = (Folder::new(), 16u64 << 30);
    let header = format!(r#"{{"w":{{"dtype":"U8","shape":[{len}],"data_offsets":[0,{len}]}}}}"#);
    fs::write(folder.path("big.safetensors"), [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())
        .unwrap();
    fs::File::options()
        .write(true)
        .open(folder.path("big.safetensors"))
        .unwrap()
        .set_len(8 + header.len() as u64 + len)
        .unwrap();
    let before = folder.files();
    let outputs = [&["out.safetensors"][..], &["shards", "--max-shard-size", "1GB"]];
    for (signal, arguments) in ["INT", "HUP"].into_iter().flat_map(|signal| outputs.map(|output| (signal, output))) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensorkeep"));
        // SAFETY: `signal` may be called between a fork and an exec. The tests themselves may run under `nohup`.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            });
        }
        let mut child = command
            .current_dir(folder.path(""))
            .args(["convert", "big.safetensors"])
            .args(arguments)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        while folder.files() == before {
            assert!(child.try_wait().unwrap().is_none());
        }
        assert!(Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap().success());
        assert!(String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap().contains("cancelled"));
        assert_eq!(folder.files(), before);
    }
}

#[cfg(unix)]
#[test]
fn a_save_under_nohup_outlives_hangups() {
    let folder = Folder::new();
    // The `trap` does what `nohup` does.
    let script = r#"trap "" HUP; "$0" convert spirals.pt out --max-shard-size 1 & pid=$!
        (while kill -HUP $pid; do :; done) & wait $pid"#;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_tensorkeep")]).current_dir(folder.path(""));
    assert!(shell.output().unwrap().status.success());
    folder.run("diff spirals.pt out").succeeds();
}

#[test]
fn diff_folds_layers_and_leads_with_nan_and_then_the_largest_change() {
    let folder = Folder::new();
    let names = ["small", "h.0.w", "h.1.w", "h.2.w", "h.3.w"];
    folder.save("a.bpk", &names.map(|name| (name, &[1.0f32][..])));
    let values: [&[f32]; 5] = [&[1.5], &[2.0], &[9.0], &[3.0], &[f32::NAN]];
    folder.save("b.bpk", &names.into_iter().zip(values).collect::<Vec<_>>());
    let stdout = folder.run("diff a.bpk b.bpk").stdout;
    let lines: Vec<_> = stdout.lines().collect();
    assert_eq!(lines[0], "changed     h.3.w: F32 [1], NaN in B, 1 outside the tolerance, 1 of them NaN");
    assert!(lines[1].starts_with("changed     h.{0..2}.w: F32 [1]; the largest of 3 is h.1.w"), "{stdout}");
    assert!(lines[1].contains("max abs 8.000e0") && lines[2].starts_with("changed     small"), "{stdout}");
    assert_eq!(folder.run("diff a.bpk b.bpk --json").json()["different"][4]["b_nans"], 1);
}

#[test]
fn diff_selects_on_both_sides_and_can_ignore_types() {
    let folder = Folder::new();
    folder.run("convert spirals.pt half.safetensors --subtree state_dict --cast bfloat16").succeeds();
    let line = "diff spirals.pt half.safetensors --subtree state_dict --keep *.bias --rtol 0.004";
    assert!(folder.run(line).stdout.starts_with("retyped"));
    let run = folder.run(&format!("{line} --ignore-types")).succeeds();
    assert_eq!((&*run.stdout, &*run.stderr), ("3 tensors the same, 0 different\n", ""));
    assert_eq!(folder.run("diff spirals.pt half.safetensors --subtree state_dict --ignore-types").code, 1);
    folder.run("diff spirals.pt half.safetensors --subtree absent").fails_with("matches nothing");
    folder.run("diff spirals.pt half.safetensors --keep absent").fails_with("matches nothing");
}

#[test]
fn stats_end_by_naming_what_is_not_finite_and_a_flag_makes_that_the_exit_status() {
    let folder = Folder::new();
    let nan = &[f32::NAN][..];
    folder.save("a.bpk", &[("h.0.w", nan), ("h.1.w", nan), ("fine", &[1.0]), ("mask", &[f32::NEG_INFINITY])]);
    let listing = folder.run("inspect a.bpk --stats").succeeds().stdout;
    assert!(listing.ends_with("in 3 tensors\n  h.{0..1}.w: NaN\n  mask: infinities\n"), "{listing}");
    let run = folder.run("inspect a.bpk --check-finite --json");
    assert_eq!((run.code, &run.json()["not_finite"]), (1, &json!(["h.0.w", "h.1.w", "mask"])));
    assert!(
        folder.run("inspect a.bpk --check-finite --keep fine").succeeds().stdout.ends_with("No NaN or infinities\n")
    );
}

#[test]
fn track_orders_its_inputs_and_names_the_start_of_a_jump() {
    let folder = Folder::new();
    for (step, grown) in [(8, 1.0), (9, 1.01), (10, 1.02), (11, 3.0), (12, 9.0)] {
        let tensors: [(_, &[f32]); 3] =
            [("step", &[step as f32]), ("mask", &[0.0, f32::NEG_INFINITY]), ("w", &[3.0 * grown, 4.0 * grown])];
        folder.save(&format!("s{step}.bpk"), &tensors);
    }
    let report = folder.run("track s10.bpk s11.bpk s12.bpk s8.bpk s9.bpk --json").succeeds().json();
    let tensors = report["tensors"].as_array().unwrap();
    let findings: Vec<_> = tensors.iter().map(|tensor| json!([tensor["name"], tensor["since"]])).collect();
    assert_eq!(findings, [json!(["w", "s11.bpk"]), json!(["mask", null]), json!(["step", null])]);
    assert_eq!((&tensors[0]["norms"][0], &tensors[0]["changes"][4]), (&json!(5.0), &json!(2.0)));

    let track = tensorkeep::Track::open(&[folder.path("")]).unwrap();
    assert_eq!((track.inputs.len(), track.tensors[0].since()), (5, Some(3)));
    folder.run("track s8.bpk").fails_with("name at least two");
}
