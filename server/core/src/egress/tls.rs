//! Opening TLS to the origins that have a credential: a runtime's own authority towards the sandbox, and this machine's
//! towards the origin.

use std::sync::{Arc, LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{Code, Error, Result, RuntimeId};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use tokio_rustls::{
    TlsAcceptor, TlsConnector,
    rustls::{
        ClientConfig, RootCertStore, ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivatePkcs8KeyDer},
    },
};

/// Read at first use, as that takes a while.
static ROOTS: LazyLock<Vec<CertificateDer>> = LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

fn failed(error: impl std::fmt::Display) -> Error {
    Code::Internal.because(format!("TLS: {error}"))
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
}

impl Authority {
    /// In PEM.
    pub fn new_key() -> Result<String> {
        Ok(KeyPair::generate().map_err(failed)?.serialize_pem())
    }

    /// Only the key is stored. A certificate that is made of it again has the same name, so the earlier one stays good.
    pub fn of(runtime: RuntimeId, key: &str) -> Result<Self> {
        let key = KeyPair::from_pem(key).map_err(failed)?;
        let mut own = CertificateParams::default();
        own.distinguished_name.push(DnType::CommonName, format!("Lifeboat {runtime}"));
        own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: own.self_signed(&key).map_err(failed)?.into(), issuer: Issuer::new(own, key) })
    }

    /// Its own certificate and this machine's, in PEM: an image may have none of its own.
    pub fn bundle(&self) -> String {
        let pem = |certificate: &CertificateDer| {
            let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
            format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
        };
        ROOTS.iter().chain([&self.certificate]).map(pem).collect()
    }

    pub fn acceptor(&self, name: String) -> Result<TlsAcceptor> {
        let key = KeyPair::generate().map_err(failed)?;
        let mut leaf = CertificateParams::new([name]).map_err(failed)?;
        leaf.distinguished_name.push(DnType::CommonName, "Lifeboat's proxy");
        leaf.use_authority_key_identifier_extension = true;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![leaf.signed_by(&key, &self.issuer).map_err(failed)?.into()];
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(failed)?
            .with_no_client_auth()
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        Ok(Arc::new(config.map_err(failed)?).into())
    }
}

pub fn connector() -> Result<TlsConnector> {
    static CONNECTOR: LazyLock<Result<TlsConnector>> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(ROOTS.iter().cloned());
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().map_err(failed)?;
        Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
    });
    CONNECTOR.clone()
}
