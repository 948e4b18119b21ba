//! Tests of tensorkeep against the real Burn crates. They are all in `tests/`.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme = "README.md",
    burn = "docs/burn.md",
    burn_training = "docs/burn-training.md",
    candle = "docs/candle.md",
    computed = "docs/computed.md",
    looking = "docs/looking.md",
    model_folders = "docs/model-folders.md",
    modules = "docs/modules.md",
    porting = "docs/porting.md",
    remote = "docs/remote.md",
    rules = "docs/rules.md",
    training = "docs/training.md",
}
