//! The TLS configurations of servers and clients.

mod diagnosis;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use diagnosis::{CertificateProblem, KeyProblem};
pub use rustls::{ClientConfig, ServerConfig};
use rustls::{
    ConfigBuilder, ConfigSide, DigitallySignedStruct, RootCertStore, SignatureScheme, WantsVerifier,
    WantsVersions,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, ring},
    pki_types::{
        CertificateDer, PrivateKeyDer, ServerName, UnixTime,
        pem::{self, PemObject},
    },
};
pub use tokio_rustls::TlsAcceptor;

/// The name in every worker's own certificate. A peer trusts only the one certificate that the server has passed on.
const PEER_NAME: &str = "peer.shoal.invalid";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read a PEM {0} from {1}: {2}")]
    File(&'static str, PathBuf, pem::Error),
    #[error("cannot use the key in {0}: {1}")]
    Key(PathBuf, KeyProblem),
    #[error("cannot use the certificate in {0}: {1}")]
    Certificate(PathBuf, CertificateProblem),
    #[error("the key does not fit the certificate: {key} is not the key of the first certificate in {chain}")]
    Mismatch { chain: PathBuf, key: PathBuf },
    #[error("there is no certificate authority to trust; give one with --ca")]
    NoAuthority,
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but its alternative is a far larger C build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn versions<Side: ConfigSide>(
    builder: ConfigBuilder<Side, WantsVersions>,
) -> ConfigBuilder<Side, WantsVerifier> {
    builder.with_safe_default_protocol_versions().expect("ring supports them")
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    all.and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| Error::File("certificate", path.to_owned(), error))
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let key = PrivateKeyDer::from_pem_file(path).map_err(|error| match KeyProblem::of_file(path) {
        Some(fault) => Error::Key(path.to_owned(), fault),
        None => Error::File("private key", path.to_owned(), error),
    })?;
    match provider().key_provider.load_private_key(key.clone_key()) {
        Ok(_) => Ok(key),
        Err(_) => Err(Error::Key(path.to_owned(), KeyProblem::of_refused(&key))),
    }
}

pub fn server(chain: &Path, key: &Path) -> Result<ServerConfig, Error> {
    versions(ServerConfig::builder_with_provider(provider()))
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, private_key(key)?)
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                Error::Mismatch { chain: chain.to_owned(), key: key.to_owned() }
            }
            error => Error::Certificate(chain.to_owned(), error.into()),
        })
}

/// Returns a configuration that trusts the certificates in the file `ca`, or else the system's.
pub fn client(ca: Option<&Path>) -> Result<ClientConfig, Error> {
    let known = ca.map(certificates).transpose()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        known.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    if let Some(path) = ca.filter(|_| roots.is_empty()) {
        return Err(Error::Certificate(path.to_owned(), CertificateProblem::Malformed));
    }
    let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider())
        .build()
        .or(Err(Error::NoAuthority))?;
    let verifier = Arc::new(KnownOrSigned { known: known.unwrap_or_default(), authorities });
    Ok(versions(ClientConfig::builder_with_provider(provider()))
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth())
}

/// Returns the settings of a client of this URL. Without TLS it loads no certificates.
pub fn client_for(url: &url::Url, ca: Option<&Path>) -> Result<ClientConfig, Error> {
    if url.scheme() == "https" { client(ca) } else { Ok(trusting_nobody()) }
}

/// Whether a client's request failed because the server's certificate was refused.
pub fn is_untrusted_certificate(error: &(dyn std::error::Error + 'static)) -> bool {
    if let Some(error) = error.downcast_ref::<rustls::Error>() {
        return matches!(error, rustls::Error::InvalidCertificate(_));
    }
    // The `source` of an `io::Error` skips the error that it wraps.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    wrapped.map(|wrapped| wrapped as _).or(error.source()).is_some_and(is_untrusted_certificate)
}

/// Returns a configuration that trusts no certificate. A client needs one even for plain HTTP.
pub fn trusting_nobody() -> ClientConfig {
    versions(ClientConfig::builder_with_provider(provider()))
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth()
}

/// Makes a new key for a worker's port. Returns what accepts connections with it, and its certificate.
pub fn self_signed() -> (TlsAcceptor, Bytes) {
    let made = rcgen::generate_simple_self_signed([PEER_NAME.to_owned()]).expect("ring can make a key");
    let config = versions(ServerConfig::builder_with_provider(provider()))
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], made.signing_key.into())
        .expect("the key is the certificate's");
    (Arc::new(config).into(), Bytes::copy_from_slice(made.cert.der()))
}

/// Returns a configuration that trusts one peer's certificate from `self_signed`, under `peer_name`.
pub(crate) fn trusting_peer(certificate: &[u8]) -> io::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate.into()).map_err(io::Error::other)?;
    Ok(versions(ClientConfig::builder_with_provider(provider()))
        .with_root_certificates(roots)
        .with_no_client_auth())
}

pub(crate) fn peer_name() -> ServerName<'static> {
    ServerName::try_from(PEER_NAME).expect("it is a valid name")
}

/// A verifier that also accepts a server whose own certificate was given as `ca`, under any name. That covers a
/// self-signed certificate, and the server's child processes, which dial it on loopback. The server must still
/// prove that it has the key.
#[derive(Debug)]
struct KnownOrSigned {
    known: Vec<CertificateDer<'static>>,
    authorities: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for KnownOrSigned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.known.iter().any(|known| known == certificate) {
            return Ok(ServerCertVerified::assertion());
        }
        self.authorities
            .verify_server_cert(certificate, intermediates, name, ocsp, now)
            .map_err(diagnosis::explain_unsupported_signature)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.authorities.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.authorities.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.authorities.supported_verify_schemes()
    }
}
