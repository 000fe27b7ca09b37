//! Trusts the API servers that `kubectl` trusts. That includes one whose certificate is itself the kubeconfig's
//! authority, as `openssl req -x509` makes it, which rustls alone refuses.

use std::sync::Arc;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use kube::{Config, client::ConfigExt};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tower::BoxError;

pub fn connector(config: &Config, tcp: HttpConnector) -> Result<HttpsConnector<HttpConnector>, BoxError> {
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
    let authorities: Vec<_> = config.root_cert.iter().flatten().cloned().map(CertificateDer::from).collect();
    let names_the_server = |authority: &&CertificateDer<'_>| {
        ParsedCertificate::try_from(*authority).is_ok_and(|parsed| verify_server_name(&parsed, &name).is_ok())
    };
    let own: Vec<_> = authorities.iter().filter(names_the_server).cloned().collect();
    let mut tls = config.rustls_client_config()?;
    if !own.is_empty() && !config.accept_invalid_certs {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), tls.crypto_provider().clone()).build()?;
        tls.dangerous().set_certificate_verifier(Arc::new(OwnAuthority { own, usual }));
    }
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    Ok(builder.with_server_name_resolver(FixedServerNameResolver::new(name)).enable_http1().wrap_connector(tcp))
}

#[derive(Debug)]
struct OwnAuthority {
    /// The trusted certificates that bear the server's name.
    own: Vec<CertificateDer<'static>>,
    usual: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for OwnAuthority {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(shown, intermediates, name, ocsp, now) {
            // How an authority in a server's place is reported. Its dates are checked first, and reported otherwise.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if self.own.iter().any(|own| own == shown) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
