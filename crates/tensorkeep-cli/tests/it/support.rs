use std::{
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use tensorkeep::{Checkpoint, TensorData};

pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn fails_with(&self, words: &str) {
        assert_eq!((self.code, self.stdout.as_str()), (2, ""), "{}", self.stderr);
        assert!(self.stderr.contains(words), "{}", self.stderr);
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A folder to run the command in, with a copy of the sample as `spirals.pt`.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        std::fs::copy(repository("samples/spirals.pt"), folder.path("spirals.pt")).unwrap();
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn files(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Copies one of the library's fixtures here.
    pub(crate) fn add_fixture(&self, fixture: &str, name: &str) {
        std::fs::copy(repository("crates/tensorkeep/tests/fixtures").join(fixture), self.path(name)).unwrap();
    }

    /// Saves vectors of `f32` under the given names.
    pub(crate) fn save(&self, file: &str, tensors: &[(&str, &[f32])]) {
        let mut checkpoint = Checkpoint::new();
        for (name, values) in tensors {
            checkpoint.insert(name, TensorData::from_vec(values.to_vec(), [values.len()]).unwrap()).unwrap();
        }
        checkpoint.save(self.path(file)).unwrap();
    }

    /// The command with the words of `line` as its arguments, and no environment but `variables`.
    pub(crate) fn command(&self, line: &str, variables: &[(&str, &str)]) -> Command {
        let mut command = self.bare_command();
        command.args(line.split(' ')).envs(variables.iter().copied());
        command
    }

    fn bare_command(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tensorkeep"));
        command.current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command
    }

    /// For arguments that may have spaces.
    pub(crate) fn run_words<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> Run {
        Run::of(self.bare_command().args(words))
    }

    pub(crate) fn run(&self, line: &str) -> Run {
        self.run_with(line, &[])
    }

    pub(crate) fn run_with(&self, line: &str, variables: &[(&str, &str)]) -> Run {
        Run::of(&mut self.command(line, variables))
    }
}

pub(crate) fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
