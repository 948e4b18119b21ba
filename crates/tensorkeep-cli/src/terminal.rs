//! Writing for a person or a script. Only on a terminal is there colour, and are long lines wrapped.

use std::{
    fmt::{self, Display},
    io::{self, BufWriter, Write},
};

use anstyle::{AnsiColor, Style};
use console::Term;
use serde::Serialize;
use tensorkeep::text::steers_terminal;

use crate::wrap::{Wrapping, width_of, wrapped};

pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const TYPE: Style = AnsiColor::Cyan.on_default();

/// Prints `1 tensor` or `2 tensors`.
pub(crate) struct Count(pub(crate) usize, pub(crate) &'static str);

impl Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let &Self(count, noun) = self;
        if count == 1 { write!(f, "1 {noun}") } else { write!(f, "{count} {noun}s") }
    }
}

/// The columns of standard output, if it is a terminal.
pub(crate) fn width() -> Option<usize> {
    width_of(&Term::stdout())
}

/// Standard output, for text that a person reads.
pub(crate) fn stdout() -> impl Write {
    Wrapping::new(unwrapped_stdout(), width())
}

fn unwrapped_stdout() -> impl Write {
    BufWriter::new(anstream::stdout().lock())
}

/// A line on standard error.
pub(crate) fn say(message: impl Display) {
    say_unwrapped(wrapped(&message.to_string(), width_of(&Term::stderr())));
}

/// The same for a line that is meant to be copied. If standard error is closed there is nobody left to tell.
pub(crate) fn say_unwrapped(message: impl Display) {
    let _ = writeln!(anstream::stderr(), "{message}");
}

pub(crate) fn warning(message: impl Display) {
    labelled("warning", AnsiColor::Yellow, message);
}

pub(crate) fn error(message: impl Display) {
    labelled("error", AnsiColor::Red, message);
}

fn labelled(label: &str, color: AnsiColor, message: impl Display) {
    let style = color.on_default().bold();
    say(format_args!("{style}{label}:{style:#} {message}"));
}

/// One line of JSON.
pub(crate) fn print_json(value: &impl Serialize) -> io::Result<()> {
    print_escaped(&(serde_json::to_string(value)? + "\n"))
}

/// JSON or TOML, with the characters that they allow in a string but a terminal would obey escaped too.
pub(crate) fn print_escaped(text: &str) -> io::Result<()> {
    let (mut out, needs_escape) = (unwrapped_stdout(), |c| c != '\n' && steers_terminal(c));
    for piece in text.split_inclusive(needs_escape) {
        match piece.char_indices().next_back().filter(|&(_, last)| needs_escape(last)) {
            Some((end, last)) => write!(out, "{}\\u{:04x}", &piece[..end], u32::from(last))?,
            None => out.write_all(piece.as_bytes())?,
        }
    }
    out.flush()
}

/// For a command whose exit status is an answer, which a reader that has stopped listening must not change.
pub(crate) fn unless_closed(printed: io::Result<()>) -> io::Result<()> {
    printed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
