//! The listing of an exported program's weights, in a sound archive.
#![no_main]

use tensorkeep_fuzz::{file, zip};

libfuzzer_sys::fuzz_target!(|listing: &[u8]| {
    let records: [(&str, &[u8]); 4] = [
        ("archive_format", b"pt2"),
        ("models/model.json", b"{}"),
        ("data/weights/model_weights_config.json", listing),
        ("data/constants/model_constants_config.json", br#"{"config": {}}"#),
    ];
    let weights = (0..4).map(|number| (format!("data/weights/weight_{number}"), &[1; 64][..]));
    file(&zip(records.map(|(name, bytes)| (name.into(), bytes)).into_iter().chain(weights)));
});
