//! The connection to a Docker engine, made at first use, and the meaning of its errors.

use std::{error::Error as _, time::Duration};

use bollard::errors::Error as DockerError;
use lifeboat_protocol::{Code, Error, Result};
use tokio::sync::OnceCell;

use crate::cli_config;

/// For the first answer, so that creating a runtime on a hung engine fails soon.
const CONNECT_WAIT: Duration = Duration::from_secs(10);
/// For a single step. A loaded engine takes tens of seconds to start a container.
pub const STEP_WAIT: Duration = Duration::from_secs(90);
/// For a step that copies or deletes files, of which there may be gigabytes.
pub const BULK_WAIT: Duration = Duration::from_secs(3600);

pub struct Client {
    host: String,
    api: OnceCell<Api>,
}

pub struct Api {
    /// Waits for `STEP_WAIT`.
    pub quick: bollard::Docker,
    /// Waits for `BULK_WAIT`.
    pub bulk: bollard::Docker,
    is_podman: bool,
}

impl Client {
    pub fn new(host: Option<String>) -> Result<Self> {
        Ok(Self { host: cli_config::whole_host(host.as_deref())?, api: OnceCell::new() })
    }

    /// `None` unless the engine is reached by a socket of this machine.
    pub fn socket(&self) -> Option<&str> {
        self.host.strip_prefix("unix://")
    }

    /// Fails if the daemon takes no new connection. While it shuts down, it still answers on the old ones.
    pub async fn check_listening(&self) -> Result<()> {
        Self { host: self.host.clone(), api: OnceCell::new() }.api().await.map(drop)
    }

    pub async fn api(&self) -> Result<&Api> {
        let connect = self.api.get_or_try_init(async || {
            let docker = bollard::Docker::connect_with_host(&self.host)?.negotiate_version().await?;
            let docker = docker.with_request_modifier(use_url_base64_for_logins);
            let parts = docker.version().await?.components.unwrap_or_default();
            let is_podman = parts.iter().any(|part| part.name.contains("Podman"));
            Ok(Api { quick: docker.clone().with_timeout(STEP_WAIT), bulk: docker.with_timeout(BULK_WAIT), is_podman })
        });
        let api = tokio::time::timeout(CONNECT_WAIT, connect).await.unwrap_or(Err(DockerError::RequestTimeoutError));
        let api = api.map_err(|fault| {
            Code::EngineUnavailable.because(format!(
                "no Docker engine answers at {}: {}",
                self.host,
                cause_text(&fault)
            ))
        })?;
        if api.is_podman {
            return Err(Code::Unsupported.because(format!(
                "the engine at {} is Podman, which is not supported: it would leave volumes behind. Point DOCKER_HOST \
                 at a Docker engine",
                self.host
            )));
        }
        Ok(api)
    }
}

/// bollard writes logins in standard base64. Docker reads the URL alphabet, and drops a login that it cannot read.
fn use_url_base64_for_logins(mut request: bollard::BollardRequest) -> bollard::BollardRequest {
    for name in ["x-registry-auth", "x-registry-config"] {
        if let Some(login) = request.headers_mut().get_mut(name)
            && let Ok(Ok(mended)) = login.to_str().map(|text| text.replace('+', "-").replace('/', "_").parse())
        {
            *login = mended;
        }
    }
    request
}

pub trait Answer<T>: Sized {
    /// `step` completes "could not …".
    fn to(self, step: &str) -> Result<T>;

    /// The same, but a missing object is `None`.
    fn found(self, step: &str) -> Result<Option<T>> {
        match self.to(step) {
            Err(error) if error.code == Code::NotFound => Ok(None),
            other => other.map(Some),
        }
    }
}

impl<T> Answer<T> for Result<T, DockerError> {
    fn to(self, step: &str) -> Result<T> {
        self.map_err(|fault| explain(&fault, step))
    }
}

pub fn explain(fault: &DockerError, step: &str) -> Error {
    let code = match fault {
        DockerError::DockerResponseServerError { status_code: 404, .. } => Code::NotFound,
        DockerError::DockerResponseServerError { status_code: 409, .. } => Code::Conflict,
        DockerError::DockerResponseServerError { status_code: 502..=504, .. }
        | DockerError::RequestTimeoutError
        | DockerError::IOError { .. }
        | DockerError::HyperResponseError { .. }
        | DockerError::HyperLegacyError { .. } => Code::EngineUnavailable,
        DockerError::DockerResponseServerError { .. } | DockerError::DockerStreamError { .. } => Code::EngineRefused,
        _ => Code::Internal,
    };
    code.because(format!("Docker could not {step}: {}", cause_text(fault)))
}

/// The engine's own words, or the root cause, such as "Permission denied".
fn cause_text(fault: &DockerError) -> String {
    match fault {
        DockerError::DockerResponseServerError { message, .. } | DockerError::DockerStreamError { error: message } => {
            message.clone()
        }
        _ => std::iter::successors(fault.source(), |&cause| cause.source()).last().unwrap_or(fault).to_string(),
    }
}

/// For the answers that are streams: bollard's timeouts end with the headers.
pub async fn within<T>(limit: Duration, step: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Code::EngineRefused.because(format!("Docker did not {step} within {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(|_| late())?
}

pub fn filters<const N: usize>(pairs: [(&str, &str); N]) -> Option<std::collections::HashMap<String, Vec<String>>> {
    let mut map = std::collections::HashMap::<_, Vec<_>>::new();
    for (name, value) in pairs {
        map.entry(name.to_owned()).or_default().push(value.to_owned());
    }
    Some(map)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_sent_in_the_alphabet_that_docker_reads() {
        let mut request = bollard::BollardRequest::new(bollard::body_full(Default::default()));
        request.headers_mut().insert("X-Registry-Auth", "Pj4+Pz8/cA==".parse().unwrap());
        assert_eq!(use_url_base64_for_logins(request).headers()["X-Registry-Auth"], "Pj4-Pz8_cA==");
    }
}
