//! Saving where the file system refuses something.

use std::fs;

use tempfile::TempDir;
use tensorkeep::{Checkpoint, SaveOptions};

use crate::{
    replacing_folders::{save, version, which},
    support::{assert_says, folder},
};

#[test]
fn a_folder_that_is_missing_or_is_a_file_is_named_by_a_dry_run_too() {
    let parent = TempDir::new().unwrap();
    fs::write(parent.path().join("file"), "").unwrap();
    let sharded = SaveOptions::new().max_shard_size(4);
    for (above, words) in [("absent", "absent` doesn't exist"), ("file", "file`: not a directory")] {
        for (options, name) in [(&SaveOptions::new(), "model.safetensors"), (&sharded, "model")] {
            let path = parent.path().join(above).join(name);
            assert_says(options.dry_run(&version(1, 1), &path), words);
            assert_says(options.save(&version(1, 1), &path), words);
        }
    }
    assert_eq!(folder::names(parent.path()), ["file"]);
}

#[test]
fn a_file_that_we_hold_open_is_replaced() {
    let parent = TempDir::new().unwrap();
    let (file, shards) = (parent.path().join("model.safetensors"), parent.path().join("shards"));
    version(1, 2).save(&file).unwrap();
    save(&version(1, 2), &shards).unwrap();
    let held = [&file, &shards].map(|path| Checkpoint::open(path).unwrap());
    version(2, 2).save(&file).unwrap();
    save(&version(2, 2), &shards).unwrap();
    assert_eq!(held.map(|checkpoint| which(&checkpoint).unwrap()), [1, 1]);
    assert_eq!([file, shards].map(|path| which(&Checkpoint::open(path).unwrap()).unwrap()), [2, 2]);
}

/// The kernel is told to refuse some calls of one thread, as a mount would.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod refused_calls {
    use libc::{EINVAL, ENOSYS, EPERM, EROFS};
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
    use tensorkeep::{Checkpointer, ErrorKind, Parts};

    use super::*;

    fn refusing(calls: &[i64], errno: i32, work: impl FnOnce() + Send) {
        let calls = calls.iter().map(|&call| (call, Vec::new())).collect();
        let refusal = SeccompAction::Errno(errno as u32);
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, refusal, TargetArch::x86_64).unwrap();
        let program = BpfProgram::try_from(filter).unwrap();
        // The readers' threads would inherit the filter if they started under it.
        version(1, 2).read_all().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                seccompiler::apply_filter(&program).unwrap();
                work();
            });
        });
    }

    #[test]
    fn saves_need_no_hard_links_nor_exclusive_renames_nor_modes() {
        let calls = [libc::SYS_link, libc::SYS_linkat, libc::SYS_renameat2, libc::SYS_fchmod, libc::SYS_fchown];
        for errno in [EPERM, ENOSYS, EINVAL, libc::EOPNOTSUPP] {
            let parent = TempDir::new().unwrap();
            let [file, shards, run] = ["model.safetensors", "shards", "run"].map(|name| parent.path().join(name));
            refusing(&calls, errno, || {
                let keeping = SaveOptions::new().overwrite(false);
                keeping.save(&version(1, 2), &file).unwrap();
                assert!(matches!(keeping.save(&version(2, 2), &file).unwrap_err().kind(), ErrorKind::AlreadyExists));
                assert!(fs::hard_link(&file, parent.path().join("link")).is_err());

                let mut checkpointer = Checkpointer::open(&run).unwrap().keep_last(1);
                for number in 2..5 {
                    version(number, 2).save(&file).unwrap();
                    save(&version(number, 2), &shards).unwrap();
                    checkpointer.save(number.into(), Parts::new().tensors("model", version(number, 2))).unwrap();
                    for path in [&file, &shards, &run] {
                        assert_eq!(which(&Checkpoint::open(path).unwrap()).unwrap(), number);
                    }
                    assert_eq!(folder::names(&shards).len(), 3);
                }
            });
            assert_eq!(folder::names(parent.path()), ["model.safetensors", "run", "shards"]);
        }
    }

    #[test]
    fn shards_are_replaced_where_nothing_can_be_locked() {
        let shards = TempDir::new().unwrap();
        refusing(&[libc::SYS_flock], ENOSYS, || {
            save(&version(1, 2), shards.path()).unwrap();
            save(&version(2, 2), shards.path()).unwrap();
        });
        assert_eq!(which(&Checkpoint::open(&shards).unwrap()).unwrap(), 2);
        assert_eq!(folder::names(shards.path()).len(), 3);
    }

    #[test]
    fn a_dry_run_finds_a_read_only_folder() {
        let parent = TempDir::new().unwrap();
        let words = format!("can't write in the folder `{}`: read-only", parent.path().display());
        refusing(&[libc::SYS_faccessat, libc::SYS_faccessat2], EROFS, || {
            assert_says(SaveOptions::new().dry_run(&version(1, 1), parent.path().join("model.bpk")), &words);
            for path in [parent.path(), &parent.path().join("new")] {
                assert_says(SaveOptions::new().max_shard_size(4).dry_run(&version(1, 1), path), &words);
            }
        });
    }
}
