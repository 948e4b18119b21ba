//! Breaking lines between words, so that they fit a terminal.

use std::{
    borrow::Cow,
    io::{self, Write},
};

use console::Term;
use textwrap::{Options, WordSplitter};

/// The columns of a terminal. A pipe or a file has none, and gets every line whole.
pub(crate) fn width_of(term: &Term) -> Option<usize> {
    let (_, columns) = term.size_checked()?;
    Some(columns.into())
}

/// The line, or several of which all but the first are indented further.
pub(crate) fn wrapped(line: &str, width: Option<usize>) -> Cow<'_, str> {
    let Some(width) = width.filter(|&width| console::measure_text_width(line) > width) else { return line.into() };
    let plain = console::strip_ansi_codes(line);
    let margin = plain.chars().take_while(|c| " │├└─".contains(*c)).count();
    let indent = " ".repeat((margin + 2).min(width / 2));
    let options = Options::new(width).subsequent_indent(&indent).word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(line, options).into()
}

/// Wraps each line that is written to it.
pub(crate) struct Wrapping<W> {
    out: W,
    width: Option<usize>,
    line: Vec<u8>,
}

impl<W> Wrapping<W> {
    pub(crate) fn new(out: W, width: Option<usize>) -> Self {
        Self { out, width, line: Vec::new() }
    }
}

impl<W: Write> Write for Wrapping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.width.is_none() {
            return self.out.write(bytes);
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if let Some(line) = self.line.strip_suffix(b"\n") {
                writeln!(self.out, "{}", wrapped(&String::from_utf8_lossy(line), self.width))?;
                self.line.clear();
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.line)?;
        self.line.clear();
        self.out.flush()
    }
}
