//! The network that sandboxes are on: a bridge that lets traffic out, and none pass between its containers.
//!
//! All servers on an engine share one, and none removes it. A network for each sandbox would cost each start a bridge
//! and its firewall rules.

use std::collections::HashMap;

use bollard::models::{
    ContainerInspectResponse, NetworkConnectRequest, NetworkCreateRequest, NetworkDisconnectRequest, NetworkInspect,
};
use lifeboat_protocol::{Code, Result};

use crate::{Daemon, client::Answer, project_networks::wanted_networks};

const DEFAULT_BRIDGE: &str = "bridge";
const OWN_BRIDGE: &str = "lifeboat-sandboxes";
const BETWEEN_CONTAINERS: &str = "com.docker.network.bridge.enable_icc";
/// Docker before 25 lets two racing requests make networks of one name, but never two on one interface.
const INTERFACE: (&str, &str) = ("com.docker.network.bridge.name", "lifeboat0");
/// The daemon's settings for its default bridge, which it gives to no other network by itself.
pub const INHERITED: [&str; 2] = ["com.docker.network.driver.mtu", "com.docker.network.bridge.enable_ip_masquerade"];

pub struct SandboxNetwork {
    pub name: &'static str,
    id: String,
}

enum Move {
    Off(&'static str),
    Onto(&'static str),
}

impl Daemon {
    /// Makes it if need be: `docker network prune` takes it whenever no sandbox runs. `None` if the daemon was set up
    /// with no default bridge, and so gives containers no network.
    pub(crate) async fn sandbox_network(&self) -> Result<Option<SandboxNetwork>> {
        let Some(default) = self.find_network(DEFAULT_BRIDGE).await? else { return Ok(None) };
        if is_isolating(&default) {
            return Ok(Some(SandboxNetwork { name: DEFAULT_BRIDGE, id: default.id.unwrap_or_default() }));
        }
        let own = match self.find_network(OWN_BRIDGE).await? {
            Some(own) => own,
            None => self.make_network(default.options.unwrap_or_default()).await?,
        };
        if !is_isolating(&own) {
            return Err(Code::EngineRefused.because(format!(
                "the Docker network {OWN_BRIDGE} would let sandboxes reach each other; remove it, or make it with \
                 `--opt {BETWEEN_CONTAINERS}=false`"
            )));
        }
        Ok(Some(SandboxNetwork { name: OWN_BRIDGE, id: own.id.unwrap_or_default() }))
    }

    async fn make_network(&self, mut options: HashMap<String, String>) -> Result<NetworkInspect> {
        let _alone = self.making_network.lock().await;
        if let Some(made_meanwhile) = self.find_network(OWN_BRIDGE).await? {
            return Ok(made_meanwhile);
        }
        options.retain(|name, _| INHERITED.contains(&name.as_str()));
        options.insert(BETWEEN_CONTAINERS.into(), "false".into());
        options.insert(INTERFACE.0.into(), INTERFACE.1.into());
        let request = NetworkCreateRequest {
            name: OWN_BRIDGE.into(),
            driver: Some("bridge".into()),
            options: Some(options),
            ..Default::default()
        };
        let step = format!("create the network {OWN_BRIDGE}");
        let made = self.client.api().await?.quick.create_network(request).await.to(&step);
        // A refusal may mean only that another server was quicker.
        match self.find_network(OWN_BRIDGE).await? {
            Some(network) => Ok(network),
            None => made.and(Err(Code::Conflict.because(format!("the network {OWN_BRIDGE} was removed at once")))),
        }
    }

    pub(crate) async fn find_network(&self, name: &str) -> Result<Option<NetworkInspect>> {
        self.client.api().await?.quick.inspect_network(name, None).await.found("inspect a network")
    }

    /// Moves a container onto the sandboxes' network from the default bridge, where 0.1.0 put it, or from an earlier
    /// network of the same name. Any other network that somebody has connected it to stays.
    pub(crate) async fn isolate(&self, container: &str) -> Result<()> {
        let Some(found) = self.find_container(container).await? else { return Ok(()) };
        if wanted_networks(&found).is_some() {
            return self.join_project_networks(container, found).await;
        }
        if self.plan_move(found).await?.is_empty() {
            return Ok(());
        }
        // A start and the adoption may both want to move it.
        let _alone = self.moving_container.lock().await;
        let api = self.client.api().await?;
        let Some(found) = self.find_container(container).await? else { return Ok(()) };
        for step in self.plan_move(found).await? {
            match step {
                Move::Off(network) => {
                    let request = NetworkDisconnectRequest { container: container.into(), force: Some(true) };
                    api.quick.disconnect_network(network, request).await.to("take the container off a network")?;
                }
                Move::Onto(network) => {
                    let request = NetworkConnectRequest { container: container.into(), endpoint_config: None };
                    api.quick.connect_network(network, request).await.to("put the container on its network")?;
                }
            }
        }
        Ok(())
    }

    async fn plan_move(&self, found: ContainerInspectResponse) -> Result<Vec<Move>> {
        if found.host_config.and_then(|config| config.network_mode).as_deref() == Some("none") {
            return Ok(Vec::new());
        }
        let Some(network) = self.sandbox_network().await? else { return Ok(Vec::new()) };
        let attached = found.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        // Docker finds the default bridge by its name, and any other network by the id that it had last time.
        let is_connected = attached.get(network.name).is_some_and(|endpoint| {
            let id = endpoint.network_id.as_deref().unwrap_or_default();
            network.name == DEFAULT_BRIDGE || id.is_empty() || id == network.id
        });
        let is_wrong = |name: &&str| attached.contains_key(*name) && !(*name == network.name && is_connected);
        let leave = [DEFAULT_BRIDGE, OWN_BRIDGE].into_iter().filter(is_wrong).map(Move::Off);
        Ok(leave.chain((!is_connected).then_some(Move::Onto(network.name))).collect())
    }
}

fn is_isolating(network: &NetworkInspect) -> bool {
    network.options.as_ref().and_then(|options| options.get(BETWEEN_CONTAINERS)).is_some_and(|value| value == "false")
}
