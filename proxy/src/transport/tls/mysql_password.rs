//! The RSA exchange in which MySQL's `caching_sha2_password` sends a password where there is no TLS.
//!
//! Inside TLS the password is sent as it is. So when only one of our two connections has TLS, the
//! proxy has to do the other side's half of this exchange.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{
    KeySize, OAEP_SHA1_MGF1SHA1, OaepPrivateDecryptingKey, OaepPublicEncryptingKey,
    PrivateDecryptingKey, PublicEncryptingKey,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;

const PEM_LINE_BYTES: usize = 64;

/// A key pair whose private half never leaves the process.
pub(crate) struct PasswordKey {
    private: OaepPrivateDecryptingKey,
    pub public_pem: Vec<u8>,
}

impl PasswordKey {
    pub(super) fn generate() -> Option<Self> {
        let private = PrivateDecryptingKey::generate(KeySize::Rsa2048).ok()?;
        let encoded = STANDARD.encode(private.public_key().as_der().ok()?.as_ref());
        let lines = Vec::from_iter(encoded.as_bytes().chunks(PEM_LINE_BYTES)).join(&b'\n');
        let public_pem =
            [b"-----BEGIN PUBLIC KEY-----\n", &lines[..], b"\n-----END PUBLIC KEY-----\n"].concat();
        Some(Self { private: OaepPrivateDecryptingKey::new(private).ok()?, public_pem })
    }

    pub fn decrypt(&self, encrypted: &[u8], scramble: &[u8]) -> Option<Vec<u8>> {
        let mut output = vec![0; self.private.min_output_size()];
        let mixed = self.private.decrypt(&OAEP_SHA1_MGF1SHA1, encrypted, &mut output, None).ok()?;
        Some(mix(mixed, scramble))
    }
}

pub(crate) fn encrypt(password: &[u8], scramble: &[u8], public_pem: &[u8]) -> Option<Vec<u8>> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(public_pem).ok()?;
    let key = OaepPublicEncryptingKey::new(PublicEncryptingKey::from_der(&der).ok()?).ok()?;
    let mut output = vec![0; key.ciphertext_size()];
    Some(key.encrypt(&OAEP_SHA1_MGF1SHA1, &mix(password, scramble), &mut output, None).ok()?.into())
}

fn mix(bytes: &[u8], scramble: &[u8]) -> Vec<u8> {
    bytes.iter().zip(scramble.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}
