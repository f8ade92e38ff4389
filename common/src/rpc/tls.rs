//! Reads TLS certificates and keys, and turns addresses into URLs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use url::Url;
use x509_parser::pem::Pem;

use super::Protocol;
use crate::reloaded::Reloaded;
use crate::{Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// PEM files for one end of a connection.
#[derive(Clone, Debug, Default)]
pub struct TlsFiles {
    /// The authority that must have signed the other end's certificate.
    pub ca: Option<PathBuf>,
    /// This end's certificate chain, and its private key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// The TLS library skips what is not PEM, and its error would then blame the other end.
fn read_pem(path: &Path, kind: &str) -> Result<String> {
    let text = std::fs::read(path)
        .map_err(|cause| Error::usage(format!("cannot read {}: {cause}; check the path", path.display())))?;
    String::from_utf8(text).ok().filter(|text| text.contains(&format!("{kind}-----"))).ok_or_else(|| {
        Error::usage(format!(
            "{} holds no {} in PEM form; give a file that does",
            path.display(),
            kind.to_lowercase()
        ))
    })
}

pub fn read_certificates(path: &Path) -> Result<String> {
    let text = read_pem(path, "CERTIFICATE")?;
    let is_damaged = |block: Pem| block.label == "CERTIFICATE" && block.parse_x509().is_err();
    match Pem::iter_from_buffer(text.as_bytes()).any(|block| block.map_or(true, is_damaged)) {
        true => Err(Error::usage(format!("{} holds a damaged certificate; copy it again", path.display()))),
        false => Ok(text),
    }
}

impl TlsFiles {
    pub fn is_set(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    fn read_authority(&self) -> Result<Option<Certificate>> {
        self.ca.as_deref().map(|path| read_certificates(path).map(Certificate::from_pem)).transpose()
    }

    fn read_identity(&self) -> Result<Option<Identity>> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        Ok(Some(Identity::from_pem(read_certificates(certificate)?, read_pem(key, "PRIVATE KEY")?)))
    }

    /// Without an authority, a client trusts the system's.
    pub fn for_client(&self) -> Result<ClientTlsConfig> {
        let config = ClientTlsConfig::new().timeout(HANDSHAKE_TIMEOUT);
        let config = match self.read_authority()? {
            Some(authority) => config.ca_certificate(authority),
            None => config.with_native_roots(),
        };
        Ok(self.read_identity()?.into_iter().fold(config, ClientTlsConfig::identity))
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        let identity = self.identity.clone().into_iter().flat_map(<[PathBuf; 2]>::from);
        identity.chain(self.ca.clone()).collect()
    }

    /// Returns `None` without a certificate. With an authority, clients need certificates too.
    pub fn for_server(&self, protocol: Protocol) -> Result<Option<Reloaded<TlsAcceptor>>> {
        let (files, Some((certificate, key))) = (self.clone(), self.identity.clone()) else {
            return Ok(None);
        };
        Reloaded::new(self.paths(), move || acceptor(&certificate, &key, files.ca.as_deref(), protocol))
            .map(Some)
    }
}

fn acceptor(
    certificate: &Path,
    key: &Path,
    authority: Option<&Path>,
    protocol: Protocol,
) -> Result<TlsAcceptor> {
    fn unusable(cause: impl std::fmt::Display) -> Error {
        Error::usage(format!("cannot use the TLS files: {cause}; check --tls-cert and --tls-key"))
    }
    let chain = |path: &Path| -> Result<Vec<CertificateDer<'static>>> {
        CertificateDer::pem_slice_iter(read_certificates(path)?.as_bytes())
            .map(|own| own.map_err(unusable))
            .collect()
    };
    #[expect(deprecated, reason = "tonic, reqwest and sqlx use this provider too")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = match authority {
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(chain(path)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .map_err(unusable)?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let chain = chain(certificate)?;
    let key = PrivateKeyDer::from_pem_slice(read_pem(key, "PRIVATE KEY")?.as_bytes()).map_err(unusable)?;
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(unusable)?.with_client_cert_verifier(verifier);
    let mut config = builder.with_single_cert(chain, key).map_err(unusable)?;
    config.alpn_protocols = vec![if protocol == Protocol::Grpc { "h2" } else { "http/1.1" }.into()];
    Ok(Arc::new(config).into())
}

/// Reads `host:port` or a URL as `scheme://host:port`. Any TLS file makes `https` the default.
pub fn url_of(address: &str, tls: &TlsFiles, default_port: u16) -> Result<String> {
    let address = address.trim();
    let scheme = if tls.is_set() { "https" } else { "http" };
    let (scheme, rest) = address.split_once("://").unwrap_or((scheme, address));
    // The parser drops ports 80 and 443 unless it is given a scheme that it does not know.
    let url = Url::parse(&format!("grpc://{rest}")).ok().filter(|url| {
        matches!(scheme, "http" | "https") && matches!(url.path(), "" | "/") && url.query().is_none()
    });
    if rest.contains('@') {
        return Err(Error::usage(
            "an address must not hold a user or password; pass them with their own flags",
        ));
    }
    let Some((host, port)) = url.as_ref().and_then(|url| Some((url.host_str()?, url.port()))) else {
        return Err(Error::usage(format!(
            "`{address}` is not an address; write host:port or https://host:port"
        )));
    };
    if scheme == "http" && tls.is_set() {
        return Err(Error::usage(format!(
            "TLS files are given, but {address} is not encrypted; write https://"
        )));
    }
    Ok(format!("{scheme}://{host}:{}", port.unwrap_or(default_port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_completed_and_mistakes_refused() {
        let (plain, tls) = (TlsFiles::default(), TlsFiles { ca: Some("ca.pem".into()), identity: None });
        for (address, files, expected) in [
            (" node ", &plain, Some("http://node:7450")),
            ("[::1]:80", &plain, Some("http://[::1]:80")),
            ("https://node:443/", &plain, Some("https://node:443")),
            ("node:1", &tls, Some("https://node:1")),
            ("http://node:1", &tls, None),
            ("ftp://node", &plain, None),
            ("node:port", &plain, None),
            ("http://me:secret@node", &plain, None),
            ("", &plain, None),
        ] {
            assert_eq!(url_of(address, files, 7450).ok().as_deref(), expected, "{address}");
        }
    }
}
