//! Any fixture that is a folder, with files that disagree.
#![no_main]

use tensorkeep_fuzz::{
    exercise,
    files::{Edit, folder},
    options,
};

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<(u8, Edit)>)| {
    let (number, edits) = input;
    exercise(options().open_folder(folder(number).edited(edits)));
});
