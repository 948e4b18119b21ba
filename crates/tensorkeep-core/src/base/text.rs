//! Reading text files, and showing names from a file to a person.

use alloc::{borrow::Cow, string::String, vec::Vec};
use core::fmt::{self, Display, Write};

/// Prints its content with every character that could steer a terminal escaped.
///
/// ```
/// assert_eq!(tensorkeep::text::Escaped("fc\x1b[2J").to_string(), r"fc\u{1b}[2J");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Escaping<'a, 'b>(&'a mut fmt::Formatter<'b>);
        impl Write for Escaping<'_, '_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|c| match steers_terminal(c) {
                    true => write!(self.0, "{}", c.escape_default()),
                    false => self.0.write_char(c),
                })
            }
        }
        write!(Escaping(f), "{}", self.0)
    }
}

/// Whether `c` is a control character, or one that breaks lines or reverses the direction of text.
pub fn steers_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{061c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A text file's content: UTF-8, unless a byte-order mark says otherwise. Windows PowerShell's `>` writes UTF-16.
pub fn decode_text(file: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(file).0
}

/// Prints `1 tensor` or `2 tensors`.
pub struct Count<'a>(pub usize, pub &'a str);

impl Display for Count<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}

/// Prints names in backticks, with commas between them.
pub struct Quoted<'a, T>(pub &'a [T]);

impl<T: Display> Display for Quoted<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(i, name)| write!(f, "{}`{name}`", if i == 0 { "" } else { ", " }))
    }
}

/// Up to three of `names` that someone who asked for `wanted` may have meant, best first.
pub fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut close: Vec<_> = names.filter_map(|name| Some((distance(wanted, name)?, name))).collect();
    close.sort_by_key(|&(distance, _)| distance);
    close.into_iter().take(3).map(|(_, name)| name.into()).collect()
}

fn distance(wanted: &str, name: &str) -> Option<usize> {
    let is_tail = |long: &str, short: &str| long.strip_suffix(short).is_some_and(|prefix| prefix.ends_with('.'));
    // A forgotten prefix such as `module.` is the commonest slip, however long it is.
    if is_tail(name, wanted) || is_tail(wanted, name) {
        return Some(0);
    }
    #[cfg(feature = "std")]
    {
        let allowed = (wanted.len() / 3).max(2);
        if wanted.len() <= 256 && wanted.len().abs_diff(name.len()) <= allowed {
            return Some(strsim::osa_distance(wanted, name)).filter(|&edits| edits <= allowed);
        }
    }
    None
}
