//! TLS as `psql` has it: its modes, and the certificates that PostgreSQL's manual makes.
//!
//! The web's rules refuse those: one that is its own authority, one of version 1, and one that has its name only as its
//! common name. So they are checked here, and every other certificate by those rules.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
};

use anyhow::{Context, ensure};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_parser::{certificate::X509Certificate, extensions::GeneralName, parse_x509_certificate, x509::X509Version};

/// Of certificates between the server's and its root.
const CHAIN_LENGTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Ok(match word.to_ascii_lowercase().as_str() {
            "disable" => Self::Disable,
            "allow" => Self::Allow,
            "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => {
                return Err(
                    "has an `sslmode` that is none of disable, allow, prefer, require, verify-ca, verify-full".into()
                );
            }
        })
    }
}

impl Mode {
    /// How to connect, and how else if the server's rules refuse that.
    pub fn tries(self) -> (SslMode, Option<SslMode>) {
        match self {
            Self::Disable => (SslMode::Disable, None),
            Self::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Self::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Self::Require | Self::VerifyCa | Self::VerifyFull => (SslMode::Require, None),
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub mode: Mode,
    /// The machine's own authorities if absent.
    root: Option<PathBuf>,
    /// Our certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
}

impl Settings {
    pub fn new(mode: Mode, root: Option<PathBuf>, identity: Option<(PathBuf, PathBuf)>) -> Self {
        let least = match &root {
            // Anybody can have a public certificate, so it proves nothing without its name.
            Some(root) if root == Path::new("system") && mode >= Mode::Require => Mode::VerifyFull,
            Some(_) if mode == Mode::Require => Mode::VerifyCa,
            _ => mode,
        };
        Self { mode: mode.max(least), root: root.filter(|root| root != Path::new("system")), identity }
    }
}

/// The files are read each time, so that a renewed certificate needs no restart.
pub fn connector(settings: &Settings, way: SslMode) -> Result<MakeRustlsConnect, String> {
    let unused = Settings::new(Mode::Disable, None, None);
    let config = config(if way == SslMode::Disable { &unused } else { settings });
    config.map(MakeRustlsConnect::new).map_err(|error| format!("{error:#}"))
}

fn config(Settings { mode, root, identity }: &Settings) -> anyhow::Result<ClientConfig> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let roots = match root {
        _ if *mode < Mode::VerifyCa => Vec::new(),
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let verifier = Verifier {
        checks_chain: *mode >= Mode::VerifyCa,
        checks_name: *mode == Mode::VerifyFull,
        is_private: root.is_some(),
        roots,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let key =
                PrivateKeyDer::from_pem_slice(&pem(key)?).with_context(|| format!("{} has no key", key.display()))?;
            let key = aws_lc_rs::sign::any_supported_type(&key)?;
            // Not `with_client_auth_cert`, which refuses a certificate of version 1.
            let ours = rustls::sign::CertifiedKey::new(certificates(certificate)?, key);
            builder.with_client_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(ours)))
        }
    };
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(config)
}

fn pem(file: &Path) -> anyhow::Result<Vec<u8>> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&pem(file)?).flatten().collect();
    ensure!(!found.is_empty(), "{} has no certificate in the PEM format", file.display());
    Ok(found)
}

#[derive(Debug)]
struct Verifier {
    checks_chain: bool,
    checks_name: bool,
    /// The roots are the operator's own choice.
    is_private: bool,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, Error> {
    parse_x509_certificate(certificate).map(|(_, parsed)| parsed).map_err(|_| CertificateError::BadEncoding.into())
}

fn key_of(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    Ok(parse(certificate)?.public_key().raw.to_vec().into())
}

impl Verifier {
    fn check_chain(&self, own: &CertificateDer<'_>, others: &[CertificateDer<'_>], now: UnixTime) -> Result<(), Error> {
        let parsed = parse(own)?;
        if !self.is_private || (parsed.version() != X509Version::V1 && !self.roots.contains(own)) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(self.roots.iter().cloned());
            return verify_server_cert_signed_by_trust_anchor(
                &own.try_into()?,
                &store,
                others,
                now,
                self.algorithms.all,
            );
        }
        let mut current = own;
        for _ in 0..CHAIN_LENGTH {
            let signed = parse(current)?;
            if !signed.validity().is_valid() {
                return Err(CertificateError::Expired.into());
            }
            if self.roots.contains(current) {
                return Ok(());
            }
            let is_issuer = |issuer: &&CertificateDer<'_>| {
                parse(issuer).is_ok_and(|parsed| {
                    // Constraints on names are not checked here, so an authority that has them does not count.
                    (parsed.is_ca() || self.roots.contains(issuer))
                        && matches!(parsed.name_constraints(), Ok(None))
                        && parsed.subject() == signed.issuer()
                        && signed.verify_signature(Some(parsed.public_key())).is_ok()
                })
            };
            current = self.roots.iter().chain(others).find(is_issuer).ok_or(CertificateError::UnknownIssuer)?;
        }
        Err(CertificateError::UnknownIssuer.into())
    }
}

/// The common name counts only where no other name of the host's kind is listed.
fn check_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), Error> {
    let parsed = parse(certificate)?;
    let listed = parsed.subject_alternative_name().map_err(|_| CertificateError::BadEncoding)?;
    let is_of_kind = |name: &GeneralName<'_>| match host {
        ServerName::IpAddress(_) => matches!(name, GeneralName::IPAddress(_)),
        _ => matches!(name, GeneralName::DNSName(_)),
    };
    if listed.is_some_and(|listed| listed.value.general_names.iter().any(is_of_kind)) {
        return verify_server_name(&ParsedCertificate::try_from(certificate)?, host);
    }
    let common = parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok()).unwrap_or_default();
    let name = host.to_str();
    let starred =
        name.split_once('.').filter(|_| matches!(host, ServerName::DnsName(_))).map(|(_, rest)| format!("*.{rest}"));
    let fits =
        common.eq_ignore_ascii_case(&name) || starred.is_some_and(|starred| common.eq_ignore_ascii_case(&starred));
    if fits { Ok(()) } else { Err(CertificateError::NotValidForName.into()) }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.checks_chain {
            self.check_chain(own, others, now)?;
        }
        if self.checks_name {
            check_name(own, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = key_of(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        let is_valid =
            algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        if is_valid { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key_of(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
