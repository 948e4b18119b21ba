//! What a read over HTTP fetches, against a server of our own.

use std::{fs, io::Write, time::Duration};

use flate2::{Compression, write::GzEncoder};
use tensorkeep::{Checkpoint, Format, Rules, TensorData, Tolerance};

use crate::{
    server::Server,
    support::{Folder, repository},
};

pub(crate) fn matrices(count: usize, rows: usize, columns: usize) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for index in 0..count {
        let values = (0..rows * columns).map(|n| (n + index) as f32).collect();
        checkpoint.insert(&format!("t{index}"), TensorData::from_vec(values, [rows, columns]).unwrap()).unwrap();
    }
    checkpoint
}

pub(crate) fn sample() -> Vec<u8> {
    fs::read(repository("samples/spirals.pt")).unwrap()
}

#[test]
fn a_thousand_tensors_open_and_read_in_a_handful_of_requests() {
    let (server, local) = (Server::start(), matrices(1000, 40, 50));
    for format in [Format::PyTorchZip, Format::Safetensors, Format::Burnpack] {
        let remote = Checkpoint::open(server.put("model", local.to_bytes(format).unwrap())).unwrap();
        let (requests, bytes) = server.traffic();
        assert!(requests <= 6 && bytes < 400_000, "{format}: {requests} requests, {bytes} bytes");
        assert_eq!(remote.tensor("t500").unwrap().read().unwrap(), local.tensor("t500").unwrap().read().unwrap());
        assert!(matches!(server.traffic(), (1, 8000..8200)));
        assert_eq!(remote.read_all().unwrap(), local.read_all().unwrap());
        assert!(server.traffic().0 <= 6);
    }
}

#[test]
fn a_rank_fetches_only_its_own_bytes() {
    let (server, local) = (Server::start(), matrices(1, 64, 32768));
    for (format, axis) in [(Format::PyTorchZip, 0), (Format::Safetensors, 1)] {
        let (remote, rules) = (
            Checkpoint::open(server.put("model", local.to_bytes(format).unwrap())).unwrap(),
            Rules::new().rank("*", axis, 2, 4),
        );
        server.traffic();
        let share = Rules::new().slice("*", axis, if axis == 0 { 32..48 } else { 16384..24576 });
        assert_eq!(remote.apply(&rules).unwrap().read_all().unwrap(), local.apply(&share).unwrap().read_all().unwrap());
        assert!(server.traffic().1.abs_diff(2 << 20) < 200);
    }
}

#[test]
fn folders_open_over_http() {
    let (server, folder) = (Server::start(), Folder::new());
    folder.run("convert spirals.pt shards --max-shard-size 1KB").succeeds();
    let distributed = repository("crates/tensorkeep/tests/fixtures/torch_distributed").read_dir().unwrap();
    for local in
        distributed.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).chain([folder.path("shards")])
    {
        let name = local.file_name().unwrap().to_str().unwrap();
        for file in local.read_dir().unwrap().map(Result::unwrap) {
            server.put(&format!("{name}/{}", file.file_name().display()), fs::read(file.path()).unwrap());
        }
        let remote = Checkpoint::open(format!("{}/{name}/", server.url)).unwrap();
        assert_eq!(remote.read_all().unwrap(), Checkpoint::open(&local).unwrap().read_all().unwrap());
    }
    folder.run(&format!("diff spirals.pt {}/shards/model.safetensors.index.json", server.url)).succeeds();
}

/// A pickle of a dict of NumPy arrays of bytes, opcode by opcode.
fn pickled_arrays(count: usize, len: u32) -> Vec<u8> {
    let mut pickle = b"\x80\x03}(".to_vec();
    for index in 0..count {
        pickle.extend(format!("Vt{index}\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n").bytes());
        pickle.extend(b"K\x00\x85C\x01btR(K\x01J");
        pickle.extend(len.to_le_bytes());
        pickle
            .extend(b"\x85cnumpy\ndtype\n(Vu1\n\x89\x88tR(K\x03V|\nNNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89B");
        pickle.extend(len.to_le_bytes());
        pickle.resize(pickle.len() + len as usize, index as u8);
        pickle.extend(b"tb");
    }
    [&pickle[..], b"u."].concat()
}

#[test]
fn a_pickle_and_a_gzip_open_in_a_few_requests() {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(&matrices(200, 20, 250).to_bytes(Format::Safetensors).unwrap()).unwrap();
    let server = Server::start();
    for (file, most) in [(pickled_arrays(200, 100_000), 20), (gzip.finish().unwrap(), 3)] {
        assert_eq!(Checkpoint::open(server.put("model", file)).unwrap().tensors().len(), 200);
        let requests = server.traffic().0;
        assert!(requests <= most, "{requests} requests");
    }
}

#[test]
fn the_headers_in_an_npz_are_fetched_together_and_without_the_arrays() {
    let server = Server::start();
    let url = server.put("model", matrices(100, 100, 250).to_bytes(Format::Npz).unwrap());
    server.state().delay = Duration::from_millis(200);
    assert_eq!(Checkpoint::open(url).unwrap().tensors().len(), 100);
    assert!(server.state().most_at_once >= 8);
    assert!(server.traffic().1 < 1 << 20);
}

#[test]
fn a_transposition_larger_than_the_budget_downloads_its_tensor_once() {
    let (server, folder, mut local) = (Server::start(), Folder::new(), Checkpoint::new());
    let (rows, columns) = (2048, 7168);
    let values: Vec<u64> = (0..(rows * columns) as u64).collect();
    local.insert("w", TensorData::from_vec(values, [rows, columns]).unwrap()).unwrap();
    let url = server.put("model", local.to_bytes(Format::Safetensors).unwrap());
    folder.run(&format!("convert {url} turned.safetensors --transpose w")).succeeds();
    assert!(server.traffic().1 < rows * columns * 8 + (1 << 20));

    let turned = Checkpoint::open(folder.path("turned.safetensors")).unwrap();
    let last_column = turned.apply(&Rules::new().slice("w", 0, columns - 1..columns)).unwrap();
    let expected: Vec<u64> = (1..=rows).map(|row| (row * columns - 1) as u64).collect();
    assert_eq!(last_column.read_all().unwrap()["w"], TensorData::from_vec(expected, [1, rows]).unwrap());
}

#[test]
fn a_diff_of_many_tensors_takes_a_handful_of_requests() {
    let (server, local) = (Server::start(), matrices(300, 20, 20));
    let open = |name, rules: Rules| {
        Checkpoint::open(server.put(name, local.apply(&rules).unwrap().to_bytes(Format::Safetensors).unwrap())).unwrap()
    };
    let first = open("first", Rules::new());
    for (rules, same) in [(Rules::new(), 300), (Rules::new().add_prefix("a."), 0), (Rules::new().transpose("*"), 0)] {
        let diff = first.diff(&open("second", rules), Tolerance::default()).unwrap();
        assert_eq!((diff.same, diff.different.len()), (same, 300 - same));
        assert!(server.traffic().0 <= 8);
    }
}

#[test]
#[cfg(unix)]
#[allow(unsafe_code, reason = "the standard library has no fork")]
fn a_forked_process_reads_what_its_parent_opened_and_opens_more() {
    let (server, local) = (Server::start(), matrices(20, 100, 250));
    let url = server.put("model", local.to_bytes(Format::Safetensors).unwrap());
    let remote = Checkpoint::open(&url).unwrap();
    let reads = |from: &Checkpoint, name| {
        from.tensor(name).and_then(|tensor| tensor.read()).ok() == Some(local.tensor(name).unwrap().read().unwrap())
    };
    assert!(reads(&remote, "t1"));

    // SAFETY: the child leaves by `_exit`, so it runs nothing of the test harness, and an alarm ends it if it hangs.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            let is_right = reads(&remote, "t10") && Checkpoint::open(&url).is_ok_and(|again| reads(&again, "t11"));
            libc::_exit(i32::from(!is_right));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
    assert!(reads(&remote, "t12"));
}
