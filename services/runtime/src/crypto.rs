//! The cryptography behind every TLS connection, chosen so that the credentials which kubectl accepts work here.

use std::sync::Arc;

use rustls::{
    SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, aws_lc_rs},
    pki_types::PrivateKeyDer,
    sign::{Signer, SigningKey},
};

/// Selects aws-lc-rs, which unlike ring has P-521, unless the process has a provider already.
pub(crate) fn install() {
    let _ = CryptoProvider { key_provider: &Keys, ..aws_lc_rs::default_provider() }.install_default();
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(UncheckedKey(aws_lc_rs::sign::any_supported_type(&der)?)))
    }
}

/// A key that does not show its public half, so that rustls leaves the client's certificate for the server to judge.
///
/// Otherwise rustls parses the certificate to compare the two, and refuses X.509 v1, which `openssl x509 -req` makes.
#[derive(Debug)]
struct UncheckedKey(Arc<dyn SigningKey>);

impl SigningKey for UncheckedKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
