//! The cryptography behind HTTPS.

/// Chooses `ring`, because `aws-lc-rs`, the default of `rustls`, is the slowest part of a first build.
#[allow(deprecated, reason = "`ring` lacks only the post-quantum key exchange")]
pub(crate) fn install_provider() {
    let _installed_already = rustls::crypto::ring::default_provider().install_default();
}
