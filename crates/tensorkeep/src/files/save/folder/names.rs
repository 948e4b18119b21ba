//! What the files of a folder's weights are called.

/// The names that `transformers` looks for.
pub(super) struct Names {
    stem: &'static str,
}

impl Names {
    pub(super) const MODEL: Self = Self { stem: "model" };

    /// The name of weights that are one file.
    pub(super) fn single_file(&self) -> String {
        format!("{}.safetensors", self.stem)
    }

    pub(super) fn index(&self) -> String {
        format!("{}.safetensors.index.json", self.stem)
    }

    /// `model-00001-of-00002.safetensors`, and so on.
    pub(super) fn usual_shards(&self, count: usize) -> Vec<String> {
        shards(self.stem, count)
    }

    /// Sets of names for when the usual ones are in use: `model-b-00001-of-00002.safetensors`, then `model-c-…`.
    pub(super) fn spare_shards(&self, count: usize) -> impl Iterator<Item = Vec<String>> {
        ('b'..='z').map(move |letter| shards(&format!("{}-{letter}", self.stem), count))
    }

    /// Whether `name` is a usual or a spare name, for any count.
    pub(super) fn is_shard(&self, name: &str) -> bool {
        let Some(middle) = name.strip_prefix(self.stem).and_then(|rest| rest.strip_suffix(".safetensors")) else {
            return false;
        };
        let is_number = |text: &str| text.len() >= 5 && text.bytes().all(|byte| byte.is_ascii_digit());
        match middle.split('-').collect::<Vec<_>>()[..] {
            ["", number, "of", count] => is_number(number) && is_number(count),
            ["", letter, number, "of", count] => letter.len() == 1 && is_number(number) && is_number(count),
            _ => false,
        }
    }
}

fn shards(stem: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}.safetensors")).collect()
}
