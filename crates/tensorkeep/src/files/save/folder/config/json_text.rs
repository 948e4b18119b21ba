//! Changing a few entries of a JSON file, and no other byte: its order, spacing and numbers stay as they were written.

use std::ops::Range;

use serde_json::value::RawValue;
use tensorkeep_formats::Ordered;

use crate::model::side_files::replace_non_finite;

pub(super) struct JsonText(pub(super) Vec<u8>);

/// Where an object's parts lie in the text.
struct Object {
    /// Just after its `{`.
    inside: usize,
    /// Each key, with the place of its value.
    entries: Vec<(String, Range<usize>)>,
}

impl JsonText {
    /// Sets `key` to the JSON `value` in the object that the keys of `path` lead to. A new key goes last.
    pub(super) fn set(&mut self, path: &[&str], key: &str, value: &str) {
        let Some(Object { inside, entries }) = self.object(path) else { return };
        if let Some((_, place)) = entries.iter().rfind(|(known, _)| known == key) {
            self.0.splice(place.clone(), value.bytes());
            return;
        }
        let mut entry: Vec<u8> = self.0[inside..].iter().copied().take_while(u8::is_ascii_whitespace).collect();
        entry.extend(format!("\"{key}\": {value}").bytes());
        let mut end = inside;
        if let Some((_, last)) = entries.last() {
            entry.insert(0, b',');
            end = last.end;
        }
        self.0.splice(end..end, entry);
    }

    pub(super) fn remove(&mut self, path: &[&str], key: &str) {
        let Some(Object { inside, entries }) = self.object(path) else { return };
        let Some(number) = entries.iter().position(|(known, _)| known == key) else { return };
        let end = entries[number].1.end;
        // One comma goes with it: the one before it or, if it is first, the one after.
        let removed = match number.checked_sub(1) {
            Some(previous) => entries[previous].1.end..end,
            None if entries.len() == 1 => inside..end,
            None => inside..end + self.0[end..].iter().take_while(|&&byte| byte != b',').count() + 1,
        };
        self.0.drain(removed);
    }

    fn object(&self, path: &[&str]) -> Option<Object> {
        // A number of the same length keeps every other byte in its place.
        let text = replace_non_finite(&self.0, |word| vec![b'1'; word.len()]);
        let offset = |raw: &RawValue| raw.get().as_ptr().addr() - text.as_ptr().addr();
        let mut object: &RawValue = serde_json::from_slice(&text).ok()?;
        for key in path {
            object = entries(object)?.into_iter().rfind(|(known, _)| known == key)?.1;
        }
        let place = |(key, value): (String, &RawValue)| (key, offset(value)..offset(value) + value.get().len());
        Some(Object { inside: offset(object) + 1, entries: entries(object)?.into_iter().map(place).collect() })
    }
}

fn entries(object: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    serde_json::from_str(object.get()).ok().map(|Ordered(entries)| entries)
}

#[cfg(test)]
mod tests {
    use super::JsonText;

    fn edited(text: &str, edit: impl Fn(&mut JsonText)) -> String {
        let mut json = JsonText(text.into());
        edit(&mut json);
        String::from_utf8(json.0).unwrap()
    }

    #[test]
    fn an_entry_comes_and_goes_wherever_it_stands() {
        for (before, after) in [
            (r#"{"k": 1}"#, "{}"),
            (r#"{"k": {"a": ","} , "b": NaN}"#, r#"{ "b": NaN}"#),
            ("{\n \"a\": -Infinity,\n \"k\": 1,\n \"b\": 2\n}", "{\n \"a\": -Infinity,\n \"b\": 2\n}"),
            (r#"{"a": {"k": 1}}"#, r#"{"a": {"k": 1}}"#),
        ] {
            assert_eq!(edited(before, |json| json.remove(&[], "k")), after);
        }
        for (before, after) in [
            (r#"{"a": {}}"#, r#"{"a": {"k": 2}}"#),
            (r#"{"k": 1e-05, "a": {"k": [1]}}"#, r#"{"k": 1e-05, "a": {"k": 2}}"#),
            ("{\"a\": {\r\n  \"é\": NaN\r\n}}", "{\"a\": {\r\n  \"é\": NaN,\r\n  \"k\": 2\r\n}}"),
        ] {
            assert_eq!(edited(before, |json| json.set(&["a"], "k", "2")), after);
        }
    }
}
