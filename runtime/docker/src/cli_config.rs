//! What Docker's own command line has been told: which engine to use, and the logins for registries.

use std::{env, fs, io, path::PathBuf};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use hyper::Uri;
use lifeboat_protocol::{Code, Result};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const DEFAULT_PORT: u16 = 2375;

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn folder() -> PathBuf {
    variable("DOCKER_CONFIG").map_or_else(|| env::home_dir().unwrap_or_default().join(".docker"), PathBuf::from)
}

fn read(path: PathBuf) -> io::Result<Map<String, Value>> {
    Ok(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
}

fn settings() -> Map<String, Value> {
    read(folder().join("config.json")).unwrap_or_else(|fault| {
        if fault.kind() != io::ErrorKind::NotFound {
            tracing::warn!("going on without Docker's config.json: {fault}");
        }
        Map::new()
    })
}

/// `DOCKER_HOST`, else the current context's engine. Rootless Docker and Docker Desktop set only a context.
pub fn chosen_host() -> Result<Option<String>> {
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(Some(host));
    }
    let context = variable("DOCKER_CONTEXT").or_else(|| Some(settings().get("currentContext")?.as_str()?.to_owned()));
    let Some(name) = context.filter(|name| !["", "default"].contains(&name.as_str())) else { return Ok(None) };
    let refuse = |why: &str| Code::Unsupported.because(format!("the Docker context `{name}` {why}; set DOCKER_HOST"));
    let part = |kind| folder().join("contexts").join(kind).join(hex::encode(Sha256::digest(&name)));
    if part("tls").join("docker").exists() {
        return Err(refuse("uses TLS, which is not supported"));
    }
    let context = read(part("meta").join("meta.json")).map_err(|fault| refuse(&format!("cannot be read: {fault}")))?;
    let host = Value::Object(context)["Endpoints"]["docker"]["Host"].as_str().map(str::to_owned);
    host.map(Some).ok_or_else(|| refuse("names no engine"))
}

/// Fills in what Docker lets a host leave out: the socket's path, or `tcp://`, the machine and the port.
pub fn whole_host(given: Option<&str>) -> Result<String> {
    let given = given.unwrap_or_default().trim();
    let wants_tls = variable("DOCKER_TLS_VERIFY").or_else(|| variable("DOCKER_TLS")).is_some();
    let tcp = |address: &str| {
        let machine = if address.is_empty() || address.starts_with(':') { "localhost" } else { "" };
        let uri =
            format!("tcp://{machine}{address}").parse::<Uri>().ok().filter(|uri| matches!(uri.path(), "" | "/"))?;
        Some(format!("tcp://{}:{}", uri.host()?, uri.port_u16().unwrap_or(DEFAULT_PORT)))
    };
    let host = match given.split_once("://").unwrap_or(("tcp", given)) {
        _ if ["", "unix://"].contains(&given) => Some(DEFAULT_HOST.to_owned()),
        ("unix", _) => Some(given.to_owned()),
        ("tcp", address) if !wants_tls => tcp(address),
        _ => None,
    };
    host.ok_or_else(|| {
        Code::Unsupported.because(format!(
            "DOCKER_HOST={given}: only unix://PATH and tcp://HOST:PORT without TLS are supported; \
             forward the socket with `ssh -L`"
        ))
    })
}

/// Blocks while a helper runs. Where one is set, Docker asks it alone, whatever older login the file still holds.
pub fn login(registry: &str) -> Result<DockerCredential, CredentialRetrievalError> {
    let mut settings = settings();
    let helper = settings.get("credHelpers").and_then(|helpers| helpers.get(registry)).or(settings.get("credsStore"));
    let has_helper = helper.and_then(Value::as_str).is_some_and(|name| !name.is_empty());
    settings.remove(if has_helper { "auths" } else { "credsStore" });
    docker_credential::get_credential_from_reader(Value::Object(settings).to_string().as_bytes(), registry)
}
