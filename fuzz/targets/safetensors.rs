//! Safetensors, with our metadata. The input is the header, a zero byte and the data, so that the header may grow.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let (header, data) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    tensorkeep_fuzz::file(&[&(header.len() as u64).to_le_bytes(), header, data].concat());
});
