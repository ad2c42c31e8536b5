//! Explains why rustls has refused a key or a certificate. Its own errors seldom say what is unsupported.

use std::{fs, path::Path, sync::Arc};

use rustls::{CertificateError, OtherError, pki_types::PrivateKeyDer};

const SUPPORTED_KEYS: &str = "use RSA of 2048, 3072 or 4096 bits, ECDSA on P-256 or P-384, or Ed25519";
const OTHER_RSA: &str = "RSA of that size";
const OBJECT_IDENTIFIER_TAG: u8 = 0x06;

/// The object identifier, in DER, that marks each kind of key that may be refused.
const KINDS: [(&[u8], &str); 9] = [
    (b"\x2b\x81\x04\x00\x23", "ECDSA on P-521"),
    (b"\x2b\x81\x04\x00\x21", "ECDSA on P-224"),
    (b"\x2b\x81\x04\x00\x0a", "ECDSA on secp256k1"),
    (b"\x2b\x65\x71", "Ed448"),
    (b"\x2b\x65\x6e", "X25519"),
    (b"\x2a\x86\x48\xce\x38\x04\x01", "DSA"),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0a", "RSA-PSS"),
    (b"\x2a\x86\x48\x86\xf7\x0d\x01\x01\x01", OTHER_RSA),
    (b"\x2a\x86\x48\xce\x3d\x01\x01", "ECDSA on a curve that is spelled out and not named"),
];

#[derive(Debug, thiserror::Error)]
pub enum KeyProblem {
    #[error("a passphrase is not supported; `openssl pkey -in FILE -out NEW` removes it")]
    Encrypted,
    #[error("{0} is not supported; {SUPPORTED_KEYS}")]
    Unsupported(&'static str),
    #[error("it is damaged, or of a kind that is not supported; {SUPPORTED_KEYS}")]
    Unknown,
}

impl KeyProblem {
    /// Diagnoses a file in which rustls has found no key. Returns `None` if it does not seem to hold one.
    pub fn of_file(path: &Path) -> Option<Self> {
        let text = fs::read_to_string(path).ok()?;
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
            Some(Self::Encrypted)
        } else if text.contains("BEGIN DSA PRIVATE KEY") {
            Some(Self::Unsupported("DSA"))
        } else {
            None
        }
    }

    /// Diagnoses a key that rustls has read but cannot sign with.
    pub fn of_refused(key: &PrivateKeyDer) -> Self {
        if let PrivateKeyDer::Pkcs1(_) = key {
            return Self::Unsupported(OTHER_RSA);
        }
        let holds = |identifier: &[u8]| {
            let encoded = [&[OBJECT_IDENTIFIER_TAG, identifier.len() as u8], identifier].concat();
            key.secret_der().windows(encoded.len()).any(|window| window == encoded)
        };
        let kind = KINDS.into_iter().find(|(identifier, _)| holds(identifier));
        kind.map_or(Self::Unknown, |(_, name)| Self::Unsupported(name))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum CertificateProblem {
    #[error("it is not a well-formed X.509 certificate")]
    Malformed,
    #[error("X.509 version 1 is not supported; make it again with a subjectAltName, which gives version 3")]
    Version,
    #[error("it has a critical extension that is not supported")]
    CriticalExtension,
    #[error(
        "its certificate is signed in a way that is not supported, such as with SHA-1 or by a P-521 key; have it \
         signed with SHA-256 or SHA-384 by an RSA, P-256 or P-384 key, or trust that very certificate with --ca"
    )]
    Signature,
    #[error(transparent)]
    Other(rustls::Error),
}

impl From<rustls::Error> for CertificateProblem {
    fn from(error: rustls::Error) -> Self {
        let rustls::Error::InvalidCertificate(cause) = &error else { return Self::Other(error) };
        match cause {
            CertificateError::BadEncoding => Self::Malformed,
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => Self::Signature,
            CertificateError::Other(OtherError(cause)) => match cause.downcast_ref() {
                Some(webpki::Error::UnsupportedCertVersion) => Self::Version,
                Some(webpki::Error::UnsupportedCriticalExtension) => Self::CriticalExtension,
                _ => Self::Other(error),
            },
            _ => Self::Other(error),
        }
    }
}

/// Rewords the failure to verify a server's certificate, if the cause is the way in which it is signed.
pub fn explain_unsupported_signature(error: rustls::Error) -> rustls::Error {
    match CertificateProblem::from(error.clone()) {
        fault @ CertificateProblem::Signature => rustls::Error::Other(OtherError(Arc::new(fault))),
        _ => error,
    }
}
