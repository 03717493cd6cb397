//! The `[tls]` section: the data port's certificate, and who may issue the clients'.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

crate::settings! {
    pub struct TlsSettings {
        /// A PEM file with the data port's certificate and its chain. Turns TLS on.
        certificate: Option<PathBuf> = "",
        /// A PEM file with its private key.
        key: Option<PathBuf> = "",
        /// A PEM file with the authorities that issue client certificates.
        client_ca: Option<PathBuf> = "",
    }
}

impl TlsSettings {
    pub(super) fn load(&self) -> anyhow::Result<Option<Arc<ServerConfig>>> {
        let (certificate, key) = match (&self.certificate, &self.key) {
            (Some(certificate), Some(key)) => (certificate, key),
            (None, None) if self.client_ca.is_none() => return Ok(None),
            _ => bail!("TLS needs both `tls.certificate` and `tls.key`"),
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates("tls.client_ca", path)?);
                // A client without one is refused by its request, so health checks still pass.
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build()
                    .context("`tls.client_ca`")?
            }
        };
        // The parser's own message could quote the key.
        let key = PrivateKeyDer::from_pem_slice(&read("tls.key", key)?)
            .map_err(|_| anyhow!("`tls.key`: {} holds no unencrypted PEM key", key.display()))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates("tls.certificate", certificate)?, key)
            .context("`tls.certificate` and `tls.key` do not work together")?;
        config.alpn_protocols = [&b"h2"[..], b"http/1.1", b"http/1.0"].map(Vec::from).into();
        Ok(Some(Arc::new(config)))
    }
}

fn read(setting: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(path);
    let bytes = bytes.with_context(|| format!("`{setting}`: cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.as_bytes().to_vec())
}

fn certificates(setting: &str, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = read(setting, path)?;
    let found: Vec<_> = CertificateDer::pem_slice_iter(&pem)
        .collect::<Result<_, _>>()
        .unwrap_or_default();
    ensure!(
        !found.is_empty(),
        "`{setting}`: {} is not a file of PEM certificates",
        path.display()
    );
    Ok(found)
}
