//! What a person sees, on a pseudo-terminal.

use std::{
    fs::File,
    io::Read,
    os::fd::{FromRawFd, OwnedFd},
    ptr,
    time::Duration,
};

use tensorkeep::Format;

use crate::{remote::matrices, server::Server, support::Folder};

/// All that the command shows on a terminal with this many columns.
#[allow(unsafe_code, reason = "the standard library has no terminals")]
fn shown(folder: &Folder, line: &str, columns: u16) -> String {
    let size = libc::winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the pointers are valid or may be null, and on success the two descriptors are new and ours alone.
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, ptr::null_mut(), ptr::null(), &size), 0);
        (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    let mut command = folder.command(line, &[("TERM", "xterm")]);
    let mut child = command.stdout(terminal.try_clone().unwrap()).stderr(terminal).spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    let _fails_once_the_other_end_is_closed = screen.read_to_end(&mut bytes);
    child.wait().unwrap();
    console::strip_ansi_codes(&String::from_utf8(bytes).unwrap()).into()
}

#[test]
fn lines_fit_and_lose_no_figure() {
    let folder = Folder::new();
    folder.run("convert spirals.pt half.safetensors --cast f16").succeeds();
    for (line, figure) in [("inspect spirals.pt --stats", "mean"), ("diff spirals.pt half.safetensors", "cosine")] {
        let text = shown(&folder, line, 60);
        // What follows a lone carriage return replaces a progress bar.
        assert!(text.split(['\r', '\n']).all(|line| line.chars().count() <= 60), "{text}");
        assert_eq!(text.matches(figure).count(), folder.run(line).stdout.matches(figure).count());
    }
}

#[test]
fn a_long_step_shows_progress_on_a_terminal_alone() {
    let (server, folder) = (Server::start(), Folder::new());
    let url = server.put("model", matrices(2, 200, 200).to_bytes(Format::Safetensors).unwrap());
    server.state().delay = Duration::from_secs(1);
    assert!(shown(&folder, &format!("verify {url}"), 80).contains("verifying"));
    assert_eq!(folder.run(&format!("verify {url}")).succeeds().stderr, "");
}
