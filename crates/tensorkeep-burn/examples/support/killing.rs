//! Killing a training run, to show that it loses nothing.

use std::{
    env,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use tempfile::TempDir;
use tensorkeep::{Checkpoint, Rules};

use super::Result;

/// Runs this program on two folders, and compares the weights. One run is killed three times, and its folder returned.
///
/// The program must take its folder as an argument, and print a line that starts with `saving` before each save.
pub(crate) fn compare_with_unbroken() -> Result<TempDir> {
    let (unbroken, broken) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let start = |folder: &Path| Command::new(env::current_exe()?).arg(folder).stdout(Stdio::piped()).spawn();
    for saves in [5, 9, 7] {
        let mut run = start(broken.path())?;
        let lines = BufReader::new(run.stdout.take().ok_or("no output")?).lines();
        let mut announcements = lines.map_while(std::io::Result::ok).filter(|line| line.starts_with("saving"));
        let last = announcements.nth(saves).ok_or("the run ended by itself")?;
        run.kill()?;
        run.wait()?;
        println!("killed while {last}");
    }
    for folder in [&broken, &unbroken] {
        assert!(start(folder.path())?.wait_with_output()?.status.success());
    }

    let weights = |folder: &Path| Checkpoint::open(folder)?.apply(&Rules::new().subtree("model"))?.read_all();
    let ours = weights(broken.path())?;
    assert!(!ours.is_empty() && ours == weights(unbroken.path())?);
    println!("the weights are the same, bit for bit");
    Ok(broken)
}
