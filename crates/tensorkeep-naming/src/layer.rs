//! What kind of layer a parameter belongs to.

/// The kind of a module. Set it with `#[module(kind = Linear)]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LayerKind {
    /// A dense layer.
    Linear,
    /// A convolution, transposed or not.
    Conv,
    /// A table of vectors.
    Embedding,
    /// Any normalization.
    Norm,
    /// A list, array, tuple or map of other modules.
    Container,
    /// Anything else.
    Other,
}
