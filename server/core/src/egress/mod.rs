//! Network policies. A sandbox that has one has no network, only a proxy's port that its guest carries over the link. So
//! whatever is reached is reached from here, and credentials never enter it.

mod gate;
mod policy;
mod proxy;
mod rules;
mod tls;

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, StreamExt};
use lifeboat_protocol::{
    Code, Remark, Result, RuntimeId,
    api::ProjectSpec,
    message::PipeTarget,
    state::{Credential, Network, NetworkPolicy},
};
use lifeboat_runtime::{Pipe, Pipes, Record};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

pub use self::policy::Settings;
use self::{
    gate::Gate,
    policy::{Origin, Policy},
    tls::Authority,
};
use crate::{
    conversation::Conversations,
    documents::{Documents, Kind},
    in_flight::InFlight,
    vault::{Sealed, Vault},
};

const STORED: Kind<Stored> = Kind::named("network policy");
/// For each runtime. Any more wait in the sandbox, so a flood costs the server nothing.
const CONNECTIONS: usize = 128;
/// With those that the proxy is done with. A program's pool may keep such a one, unread, for as long as it runs.
const PIPES: usize = 1024;

/// A runtime's record has only the allowlist that it was made with.
#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    runtime: RuntimeId,
    allow: Vec<String>,
    /// False until it has been given its first credentials, or none.
    is_complete: bool,
    secrets: Sealed<Secrets>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Secrets {
    credentials: Vec<Credential>,
    authority_key: String,
}

/// Who changes a policy.
#[derive(Clone, Copy, PartialEq)]
pub enum Changer {
    /// The request that makes the runtime. A repeat of it changes nothing.
    Creation,
    ServerKey,
    RuntimeKey,
}

pub struct Egress {
    settings: Settings,
    documents: Documents,
    vault: Arc<Vault>,
    conversations: Arc<Conversations>,
    in_flight: Arc<InFlight>,
    gates: Mutex<HashMap<RuntimeId, Arc<Gate>>>,
    changing: tokio::sync::Mutex<()>,
}

impl Egress {
    pub(crate) async fn load(
        settings: Settings,
        documents: Documents,
        vault: Arc<Vault>,
        conversations: Arc<Conversations>,
        in_flight: Arc<InFlight>,
    ) -> Result<Self> {
        let (gates, changing) = Default::default();
        let egress = Self { settings, documents, vault, conversations, in_flight, gates, changing };
        for Stored { runtime, allow, secrets, .. } in egress.documents.list(&STORED, "").await? {
            let secrets = egress.vault.open_json(&secrets).or_else(|error| {
                tracing::warn!(%runtime, %error, "a runtime's credentials cannot be read, and are not sent");
                Secrets::new()
            })?;
            egress.open_gate(runtime, allow, secrets)?;
        }
        Ok(egress)
    }

    fn open_gate(&self, runtime: RuntimeId, allow: Vec<String>, secrets: Secrets) -> Result<Arc<Gate>> {
        let policy = Policy::of(NetworkPolicy { allow, credentials: secrets.credentials }, &self.settings);
        let gate = Arc::new(Gate {
            runtime,
            policy: watch::Sender::new(Arc::new(policy)),
            authority: Authority::of(runtime, &secrets.authority_key)?,
            conversations: self.conversations.clone(),
            in_flight: self.in_flight.clone(),
            refusals: Mutex::default(),
        });
        self.gates.lock().insert(runtime, gate.clone());
        Ok(gate)
    }

    fn gate(&self, runtime: RuntimeId) -> Option<Arc<Gate>> {
        self.gates.lock().get(&runtime).cloned()
    }

    /// Made at first need, with the allowlist in its record.
    async fn gate_of(&self, record: &Record) -> Result<Arc<Gate>> {
        let no_policy = || Code::Conflict.because("it was made without a policy, and cannot be given one");
        let allow = record.spec.network.policy().ok_or_else(no_policy)?.allow.clone();
        let _turn = self.changing.lock().await;
        if let Some(gate) = self.gate(record.id) {
            return Ok(gate);
        }
        let secrets = Secrets::new()?;
        let sealed = self.vault.seal_json(&secrets)?;
        self.store(&Stored { runtime: record.id, allow: allow.clone(), is_complete: false, secrets: sealed }).await?;
        self.open_gate(record.id, allow, secrets)
    }

    async fn store(&self, stored: &Stored) -> Result<()> {
        self.documents.put(&STORED, &stored.runtime.to_string(), Some(stored.runtime.0), stored).await
    }

    pub(crate) fn check(&self, network: &Network) -> Result<()> {
        network.policy().map_or(Ok(()), |policy| Policy::check(policy, &self.settings))
    }

    /// What takes the place of the whole network on this server.
    pub(crate) fn default_network(&self) -> Network {
        let policy = |allow| Network::Policy(NetworkPolicy { allow, credentials: Vec::new() });
        self.settings.default.clone().map_or(Network::Bridge, policy)
    }

    /// Gives the default policy to the services that a project's network would let out.
    pub(crate) fn confine(&self, project: &mut ProjectSpec) {
        if self.settings.default.is_none() {
            return;
        }
        for service in project.services.values_mut().filter(|it| it.runtime.network.policy().is_none()) {
            if service.networks.keys().any(|name| project.networks.get(name).is_some_and(|it| !it.internal)) {
                service.runtime.network = self.default_network();
            }
        }
        project.networks.values_mut().for_each(|network| network.internal = true);
    }

    /// As it is now, without its credentials' values.
    pub fn network_of(&self, record: &Record) -> Network {
        self.gate(record.id).map_or_else(|| record.spec.network.clone(), |gate| Network::Policy(gate.policy().shown()))
    }

    /// As it is now, for a fork or a checkpoint, whose record can hold no credential.
    pub(crate) fn allowlist_of(&self, runtime: RuntimeId) -> Option<Network> {
        let allow = self.gate(runtime)?.policy().given.allow.clone();
        Some(Network::Policy(NetworkPolicy { allow, credentials: Vec::new() }))
    }

    pub(crate) fn credentials_of(&self, runtime: RuntimeId) -> Vec<Credential> {
        self.gate(runtime).map(|gate| gate.policy().given.credentials.clone()).unwrap_or_default()
    }

    /// It holds at once, also for the connections that are open. Must not be cancelled.
    pub(crate) async fn replace(&self, record: &Record, mut new: NetworkPolicy, by: Changer) -> Result<()> {
        let gate = self.gate_of(record).await?;
        let _turn = self.changing.lock().await;
        let deleted = || Code::NotFound.because(format!("runtime {} was deleted", record.id));
        let stored = self.documents.get(&STORED, &record.id.to_string()).await?.ok_or_else(deleted)?;
        if by == Changer::Creation && stored.is_complete {
            return Ok(());
        }
        let old = gate.policy();
        for credential in new.credentials.iter_mut().filter(|credential| credential.value.is_none()) {
            let is_same = |old: &&Credential| {
                Origin::parse(&old.origin) == Origin::parse(&credential.origin)
                    && old.header.eq_ignore_ascii_case(&credential.header)
            };
            credential.value = old.given.credentials.iter().find(is_same).and_then(|old| old.value.clone());
        }
        if by != Changer::Creation {
            Policy::check(&new, &self.settings)?;
        }
        if let Some(entry) = self.settings.beyond_ceiling(&old, &new).filter(|_| by == Changer::RuntimeKey) {
            let rule = format!("network.allow: `{entry}` is beyond `[network] ceiling`, so it needs the server's key");
            return Err(Code::Forbidden.because(rule));
        }
        let authority_key = self.vault.open_json(&stored.secrets)?.authority_key;
        let secrets = self.vault.seal_json(&Secrets { credentials: new.credentials.clone(), authority_key })?;
        self.store(&Stored { allow: new.allow.clone(), is_complete: true, secrets, ..stored }).await?;
        gate.policy.send_replace(Arc::new(Policy::of(new, &self.settings)));
        Ok(())
    }

    pub(crate) fn forget(&self, runtime: RuntimeId) {
        self.gates.lock().remove(&runtime);
    }

    pub(crate) async fn authorities(&self, record: &Record) -> Result<String> {
        Ok(self.gate_of(record).await?.authority.bundle())
    }

    /// For the outcome of an action that began then. Many programs do not show why a tunnel was refused.
    pub(crate) fn remarks_since(&self, runtime: RuntimeId, start: Instant) -> Vec<Remark> {
        let Some(gate) = self.gate(runtime) else { return Vec::new() };
        gate.refusals.lock().since(start).map(|denial| Remark::Note { text: denial.to_string() }).collect()
    }

    /// Takes the sandbox's connections until the link breaks, or its guest is greeted again.
    pub(crate) fn serve(&self, runtime: RuntimeId, pipes: Arc<Pipes>) {
        let Some(gate) = self.gate(runtime) else { return };
        let [places, pipe_places] = [CONNECTIONS, PIPES].map(|count| Arc::new(Semaphore::new(count)));
        tokio::spawn(async move {
            while let Ok(place) = places.clone().acquire_owned().await
                && let Ok(pipe_place) = pipe_places.clone().acquire_owned().await
                && let Ok(pipe) = pipes.open(None, PipeTarget::Egress).await
            {
                tokio::spawn(carry(gate.clone(), pipe, place).map(|()| drop(pipe_place)));
            }
        });
    }
}

impl Secrets {
    fn new() -> Result<Self> {
        Ok(Self { credentials: Vec::new(), authority_key: Authority::new_key()? })
    }
}

/// Until the program hangs up: giving the pipe up any sooner would drop what the guest has yet to hand over.
async fn carry(gate: Arc<Gate>, Pipe { mut reader, writer, .. }: Pipe, place: OwnedSemaphorePermit) {
    let (ours, proxys) = tokio::io::duplex(proxy::BUFFER_BYTES);
    let (mut from_proxy, mut to_proxy) = tokio::io::split(ours);
    let outwards = async {
        while let Some(Ok(bytes)) = reader.next().await {
            // The proxy may have answered without reading all.
            let _ = if bytes.is_empty() { to_proxy.shutdown().await } else { to_proxy.write_all(&bytes).await };
        }
    };
    let cut = CancellationToken::new();
    let inwards = async {
        let mut buffer = Vec::with_capacity(proxy::BUFFER_BYTES);
        while from_proxy.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) && writer.send(&buffer).await {
            buffer.clear();
        }
        if !cut.is_cancelled() {
            writer.finish();
        }
        drop((place, buffer));
        std::future::pending::<()>().await
    };
    let serving = proxy::serve(proxy::Caller { gate, cut: cut.clone() }, proxys, None);
    tokio::select! {
        () = cut.cancelled() => {}
        // Whatever still serves the connection ends with it.
        () = outwards => cut.cancel(),
        _ = async { tokio::join!(inwards, serving) } => {}
    }
}
