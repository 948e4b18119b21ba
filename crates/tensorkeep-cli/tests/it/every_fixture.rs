//! Every kind of fixture through every job, which must give its writer's values or a true refusal.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    thread,
};

use serde_json::{Value, json};

use crate::support::{Folder, repository};

/// The type, shape and SHA-256 of each tensor. One without data has no hash.
type Fingerprints = BTreeMap<String, Value>;

/// Each with the path that it writes. `edit` keeps the format, so its result has no extension.
const JOBS: [(&str, &str); 8] = [
    ("convert IN out.safetensors", "out.safetensors"),
    ("convert IN out.pt", "out.pt"),
    ("convert IN out.bpk", "out.bpk"),
    ("convert IN out.npz", "out.npz"),
    ("convert IN folder/", "folder"),
    ("convert IN shards/ --max-shard-size 1GB", "shards"),
    ("edit IN edited", "edited"),
    ("average IN IN -o mean.safetensors", "mean.safetensors"),
];

fn fixtures() -> Vec<(PathBuf, Fingerprints)> {
    let mut all = Vec::new();
    for family in fs::read_dir(repository("crates/tensorkeep/tests/fixtures")).unwrap().map(Result::unwrap) {
        let Ok(manifest) = fs::read(family.path().join("expected.json")) else { continue };
        let files: BTreeMap<String, Fingerprints> = serde_json::from_slice(&manifest).unwrap();
        all.extend(files.into_iter().map(|(name, tensors)| (family.path().join(name), tensors)));
    }
    all
}

fn fingerprints(folder: &Folder, path: &str) -> Fingerprints {
    let listing = folder.run(&format!("inspect {path} --json --hash")).succeeds().json();
    let entry = |t: &Value| (t["name"].as_str().unwrap().into(), json!([t["dtype"], t["shape"], t["sha256"]]));
    listing["tensors"].as_array().unwrap().iter().map(entry).collect()
}

/// Whether the cause that a refusal gives holds for this job and these tensors.
fn is_true(refusal: &str, job: &str, expected: &Fingerprints) -> bool {
    let says = |words: &str| refusal.contains(words);
    let names_a_type = || expected.values().any(|tensor| says(tensor[0].as_str().unwrap()));
    ((says("can't hold") || says("can't be cast")) && names_a_type())
        || (job.starts_with("average") && says("it is quantized"))
        || (expected.values().any(|tensor| tensor[2].is_null()) && says("tensor `"))
        || (job.starts_with("edit") && (says("can't write the format") || says("convert it")))
}

/// What is wrong with the outcome of each job, and how many of them went ahead.
fn faults(input: &Path, expected: &Fingerprints) -> (Vec<String>, usize) {
    let (folder, mut faults, mut written) = (Folder::new(), Vec::new(), 0);
    let path = input.to_str().unwrap();
    let is_adapter = input.join("adapter_config.json").exists();
    // The mean of adapters has other factors than theirs.
    for (job, output) in JOBS.into_iter().filter(|(job, _)| !(is_adapter && job.starts_with("average"))) {
        let mut line = job.to_owned();
        let run = loop {
            let words = line.split(' ').map(|word| if word == "IN" { path } else { word });
            let run = folder.run_words(words);
            assert_eq!(run.code == 0, folder.path(output).exists(), "{}: {line}: {}", input.display(), run.stderr);
            // A refusal that names its permission must go ahead with it.
            match run.stderr.split_once("use `--allow ").and_then(|(_, rest)| rest.split_once('`')) {
                Some((kind, _)) if run.code != 0 && !line.contains(kind) => line += &format!(" --allow {kind}"),
                _ => break run,
            }
        };
        written += usize::from(run.code == 0);
        let is_right = match run.code {
            // A mean need not keep the payload of a NaN.
            0 if job.starts_with("average") => {
                fingerprints(&folder, output) == *expected || folder.run_words(["diff", path, output]).code == 0
            }
            0 => fingerprints(&folder, output) == *expected,
            2 => is_true(&run.stderr, job, expected),
            _ => false,
        };
        if !is_right {
            faults.push(format!("{}: {line}: exit {}: {}", input.display(), run.code, run.stderr));
        }
    }
    (faults, written)
}

#[test]
fn each_job_gives_the_writers_values_or_a_true_refusal() {
    let fixtures = fixtures();
    let outcomes: Vec<_> = thread::scope(|scope| {
        let check = |half: &[(PathBuf, Fingerprints)]| -> Vec<_> {
            half.iter().map(|(input, expected)| faults(input, expected)).collect()
        };
        let halves: Vec<_> =
            fixtures.chunks(fixtures.len().div_ceil(2)).map(|half| scope.spawn(move || check(half))).collect();
        halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    let faults: Vec<_> = outcomes.iter().flat_map(|(faults, _)| faults).map(String::as_str).collect();
    assert!(faults.is_empty(), "{}", faults.concat());
    let written: usize = outcomes.iter().map(|(_, written)| written).sum();
    assert!(written * 4 > fixtures.len() * JOBS.len() * 3, "only {written} jobs went ahead");
}
