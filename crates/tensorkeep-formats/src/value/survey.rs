//! Looking through a tree of values.

use alloc::{
    borrow::Cow,
    string::{String, ToString},
    vec::Vec,
};

use tensorkeep_core::tensor::Tensor;

use super::Value;

impl Value {
    /// What an object holds. Any other value is its own content.
    #[doc(hidden)]
    pub fn content(&self) -> &Self {
        match self {
            Self::Object { content, .. } => content.content(),
            other => other,
        }
    }

    /// The branches directly below this one, each with its key or index.
    #[doc(hidden)]
    pub fn children(&self) -> impl Iterator<Item = (Cow<'_, str>, &Self)> {
        let (entries, items): (&[_], &[_]) = match self.content() {
            Self::Map(entries) => (entries, &[]),
            Self::List(items) => (&[], items),
            _ => (&[], &[]),
        };
        let entries = entries.iter().map(|(key, value)| (Cow::from(key.as_str()), value));
        entries.chain(items.iter().enumerate().map(|(index, item)| (index.to_string().into(), item)))
    }

    /// The bytes of an array that no reader made a tensor of, such as one of NumPy's records or dates.
    #[doc(hidden)]
    pub fn raw_array(&self) -> Option<&[u8]> {
        let Self::Object { class, content } = self else { return None };
        let name = class.rsplit('.').next().unwrap_or(class);
        let is_array = match name {
            "_reconstruct" | "_mareconstruct" | "_frombuffer" => class.starts_with("numpy."),
            _ => name.to_ascii_lowercase().contains("array"),
        };
        if is_array { content.longest_bytes() } else { None }
    }

    fn longest_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => self.children().filter_map(|(_, child)| child.longest_bytes()).max_by_key(|bytes| bytes.len()),
        }
    }

    /// Each tensor and [raw array](Self::raw_array) in the tree, with its path.
    #[doc(hidden)]
    pub fn arrays(&self) -> Vec<(String, &Self)> {
        let mut found = Vec::new();
        self.find_arrays(&mut String::new(), &mut found);
        found
    }

    /// Each tensor in the tree, in order.
    #[doc(hidden)]
    pub fn tensors_mut(&mut self) -> Vec<&mut Tensor> {
        let mut found = Vec::new();
        self.find_tensors(&mut found);
        found
    }

    fn find_tensors<'a>(&'a mut self, found: &mut Vec<&'a mut Tensor>) {
        match self {
            Self::Tensor(tensor) => found.push(tensor),
            Self::List(items) => items.iter_mut().for_each(|item| item.find_tensors(found)),
            Self::Map(entries) => entries.iter_mut().for_each(|(_, value)| value.find_tensors(found)),
            Self::Object { content, .. } => content.find_tensors(found),
            _ => {}
        }
    }

    fn find_arrays<'a>(&'a self, path: &mut String, found: &mut Vec<(String, &'a Self)>) {
        if matches!(self, Self::Tensor(_)) || self.raw_array().is_some() {
            return found.push((path.clone(), self));
        }
        let parent_len = path.len();
        for (key, child) in self.children() {
            if parent_len > 0 {
                path.push('.');
            }
            path.push_str(&key);
            child.find_arrays(path, found);
            path.truncate(parent_len);
        }
    }
}
