//! Reads what a registry says of an image. Kubernetes itself shows nothing of one.

use std::time::Duration;

use docker_credential::DockerCredential;
use jiff::Timestamp;
use lifeboat_protocol::{Code, Result, container::HealthCheck};
use lifeboat_runtime::engine::{ImageInfo, blocking};
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol},
    errors::{OciDistributionError, OciErrorCode},
    manifest::ImageIndexEntry,
    secrets::RegistryAuth,
};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    Kubernetes,
    client::{items, text},
};

const CONNECT_WAIT: Duration = Duration::from_secs(5);
/// For a login's helper, a token, two manifests and the settings.
const LOOKUP_WAIT: Duration = Duration::from_secs(40);
/// Docker Hub, as `docker login` stores it.
const HUB: &str = "https://index.docker.io/v1/";

#[derive(Clone)]
pub struct Listed {
    /// With its digest.
    pub pinned: String,
    /// Its size is that of its compressed layers.
    pub info: ImageInfo,
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    pub health_check: HealthCheck,
}

impl Kubernetes {
    /// `None` if the registry says that it has no such image.
    pub(crate) async fn look_up(&self, name: &str) -> Result<Option<Listed>> {
        let fail = |why: String| Code::ImageUnavailable.because(format!("the registry did not show {name}: {why}"));
        let image: Reference = name.parse().map_err(|fault| fail(format!("{fault}")))?;
        let asking = async {
            let login = login(image.registry()).await;
            self.registry_client()?.pull_manifest_and_config(&image, &login).await
        };
        let (manifest, digest, config) = match timeout(LOOKUP_WAIT, asking).await {
            Ok(Ok(found)) => found,
            Ok(Err(fault)) if is_absent(&fault) => return Ok(None),
            Ok(Err(fault)) => return Err(fail(fault.to_string())),
            Err(_) => return Err(fail(format!("no answer in {} s", LOOKUP_WAIT.as_secs()))),
        };
        let whole: Value = serde_json::from_str(&config).map_err(|fault| fail(fault.to_string()))?;
        let words = |list: &Value| items(list).iter().map(|word| text(word).to_owned()).collect();
        let check = &whole["config"]["Healthcheck"];
        let times = ["Interval", "Timeout", "StartPeriod"].map(|name| check[name].as_i64());
        let size = manifest.layers.iter().fold(0, |sum: u64, layer| sum.saturating_add(layer.size.unsigned_abs()));
        Ok(Some(Listed {
            pinned: format!("{}/{}@{digest}", image.registry(), image.repository()),
            info: ImageInfo { size, created: text(&whole["created"]).parse::<Timestamp>().ok() },
            entrypoint: words(&whole["config"]["Entrypoint"]),
            command: words(&whole["config"]["Cmd"]),
            health_check: HealthCheck::of_image(words(&check["Test"]), times, check["Retries"].as_i64()),
        }))
    }

    /// A client keeps the first login that it is given, and logins expire. So each look-up has its own.
    fn registry_client(&self) -> Result<Client, OciDistributionError> {
        let architecture = self.guest.architecture().unwrap_or_default();
        let runs_here = move |entry: &&ImageIndexEntry| {
            let is_ours = |os: String, other: String| os == "linux" && other == architecture;
            entry.platform.as_ref().is_some_and(|it| is_ours(it.os.to_string(), it.architecture.to_string()))
        };
        let without_tls = self.objects.settings.host_without_tls().map(String::from);
        Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(Vec::from_iter(without_tls)),
            platform_resolver: Some(Box::new(move |all| all.iter().find(runs_here).map(|entry| entry.digest.clone()))),
            connect_timeout: Some(CONNECT_WAIT),
            ..ClientConfig::default()
        })
    }
}

/// From Docker's `config.json`, which is also the format of a pull secret.
async fn login(registry: &str) -> RegistryAuth {
    let server = if registry == "docker.io" { HUB } else { registry }.to_owned();
    match blocking(move || Ok(docker_credential::get_credential(&server))).await {
        Ok(Ok(DockerCredential::UsernamePassword(user, password))) => RegistryAuth::Basic(user, password),
        _ => RegistryAuth::Anonymous,
    }
}

fn is_absent(fault: &OciDistributionError) -> bool {
    let is_unknown = |code: &OciErrorCode| {
        matches!(code, OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound)
    };
    matches!(fault, OciDistributionError::RegistryError { envelope, .. } if envelope.errors.iter().any(|it| is_unknown(&it.code)))
}
