//! The pickle of a PyTorch zip. It is put in a sound archive with storages, so that every mutation reaches it.
#![no_main]

use std::io::Write;

use rawzip::ZipArchiveWriter;

const STORAGES: usize = 24;

libfuzzer_sys::fuzz_target!(|pickle: &[u8]| {
    // Small 64-bit numbers, which can serve as a sparse tensor's indices.
    let storage: Vec<u8> = (0..64u64).flat_map(|index| (index % 3).to_le_bytes()).collect();
    let storages = (0..STORAGES).map(|key| (format!("model/data/{key}"), &storage[..]));
    let mut archive = ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in storages.chain([("model/data.pkl".into(), pickle)]) {
        let (mut entry, config) = archive.new_file(name.as_str()).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(bytes).unwrap();
        let descriptor = writer.finish().unwrap().1;
        entry.finish(descriptor).unwrap();
    }
    tensorkeep_fuzz::file(&archive.finish().unwrap());
});
