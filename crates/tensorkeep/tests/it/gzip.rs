//! Checkpoints inside gzip.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use tensorkeep::{Checkpoint, Limits, OpenOptions};

use crate::support::{
    assert_says, fixtures,
    torch::{self, byte_tensor},
};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn unpacking_stays_within_the_limit() {
    let inner = torch::zip_file(&byte_tensor(1 << 20), &vec![7; 1 << 20]);
    let open = |limit: usize| {
        let mut limits = Limits::default();
        limits.decompressed_bytes = limit as u64;
        OpenOptions::new().limits(limits).open_bytes(gzip(&inner))
    };
    assert_says(open(inner.len() - 1), "raise `Limits::decompressed_bytes`");
    assert!(open(inner.len()).unwrap().read_all().unwrap()["tensor"].as_bytes() == vec![7; 1 << 20]);
}

#[test]
fn bad_content_is_named() {
    let whole = fixtures::bytes("gzipped/zip.pt.gz");
    let mut wrong_crc = whole.clone();
    wrong_crc[whole.len() - 8] ^= 1;
    for (file, words) in [
        (whole[..whole.len() - 30].into(), "truncated"),
        (wrong_crc, "checksum"),
        (gzip(&whole), "compressed twice"),
        (gzip(b"some notes\n"), "plain text"),
        (gzip(b""), "empty"),
    ] {
        assert_says(Checkpoint::from_bytes(file), words);
    }
}
