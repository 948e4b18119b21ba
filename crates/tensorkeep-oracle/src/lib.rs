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
    adapters = "docs/adapters.md",
    burn = "docs/burn.md",
    candle = "docs/candle.md",
    converting = "docs/converting.md",
    formats = "docs/formats.md",
    inspecting = "docs/inspecting.md",
    modules = "docs/modules.md",
    porting = "docs/porting.md",
    remote = "docs/remote.md",
    rules = "docs/rules.md",
    training = "docs/training.md",
}
