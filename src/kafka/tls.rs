//! The `[kafka.tls]` section.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

crate::settings! {
    pub struct Tls {
        /// Reach the brokers over TLS. Unset: yes if any file below is given.
        enabled: Option<bool> = "",
        /// A PEM file of the authorities that sign the brokers' certificates. Unset: the system's.
        ca: Option<PathBuf> = "",
        /// A PEM file with the client's certificate chain, for brokers that ask for one.
        certificate: Option<PathBuf> = "",
        /// A PEM file with that certificate's private key, not encrypted.
        key: Option<PathBuf> = "",
    }
}

impl Tls {
    pub fn is_on(&self) -> bool {
        self.enabled.unwrap_or(self.names_files())
    }

    fn names_files(&self) -> bool {
        self.ca.is_some() || self.certificate.is_some() || self.key.is_some()
    }

    pub(super) fn client(&self) -> anyhow::Result<Option<Arc<ClientConfig>>> {
        if !self.is_on() {
            ensure!(
                !self.names_files(),
                "kafka.tls names files, but kafka.tls.enabled is false"
            );
            return Ok(None);
        }
        let identity = match (&self.certificate, &self.key) {
            (Some(chain), Some(key)) => Some((
                certificates(chain).with_context(|| about("certificate", chain))?,
                private_key(key).with_context(|| about("key", key))?,
            )),
            (None, None) => None,
            _ => bail!("kafka.tls.certificate and kafka.tls.key must be given together"),
        };
        #[allow(deprecated, reason = "ring is the provider that this crate depends on")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.authorities()?);
        let config = match identity {
            Some((chain, key)) => builder
                .with_client_auth_cert(chain, key)
                .context("kafka.tls.key does not fit kafka.tls.certificate")?,
            None => builder.with_no_client_auth(),
        };
        Ok(Some(Arc::new(config)))
    }

    fn authorities(&self) -> anyhow::Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(path) => certificates(path).with_context(|| about("ca", path))?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        ensure!(
            !roots.is_empty(),
            "no usable certificate authority; name a file of them in kafka.tls.ca"
        );
        Ok(roots)
    }

    pub(super) fn configure(&self, config: &mut rdkafka::ClientConfig) {
        if !self.is_on() {
            return;
        }
        // The OpenSSL that is built in does not know where this system keeps its authorities.
        config.set("ssl.ca.location", "probe");
        let files = [
            ("ssl.ca.location", &self.ca),
            ("ssl.certificate.location", &self.certificate),
            ("ssl.key.location", &self.key),
        ];
        for (property, path) in files {
            if let Some(path) = path {
                config.set(property, path.to_string_lossy());
            }
        }
    }
}

fn about(key: &str, path: &Path) -> String {
    format!("kafka.tls.{key}: cannot use {}", path.display())
}

/// A PEM file's text, without the byte order mark that some editors add.
fn read_pem(path: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(path)?;
    Ok(bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .to_vec())
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(&read_pem(path)?).collect::<Result<_, _>>()?;
    ensure!(
        !chain.is_empty(),
        "it holds no PEM certificate (convert JKS, PKCS#12 or DER first)"
    );
    Ok(chain)
}

fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The parser's own message could quote the key.
    let key = PrivateKeyDer::from_pem_slice(&read_pem(path)?).ok();
    key.context("it holds no unencrypted PEM private key")
}
