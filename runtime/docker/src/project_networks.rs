//! The networks of projects. Each is made when a container first needs it, and again if it is pruned.
//!
//! Docker's own address pools hold about thirty networks. So each gets a small subnet of a range that is ours.

use std::{collections::HashMap, net::Ipv4Addr};

use bollard::{
    models::{
        ContainerInspectResponse, EndpointIpamConfig, EndpointSettings, Ipam, IpamConfig, NetworkConnectRequest,
        NetworkCreateRequest, NetworkDisconnectRequest, NetworkInspect,
    },
    query_parameters::ListNetworksOptions,
};
use ipnet::Ipv4Net;
use lifeboat_protocol::{Code, ProjectId, Result};
use lifeboat_runtime::engine::{Attachment, Membership, Owner};

use crate::{
    Daemon,
    client::{Answer, filters},
    names,
    network::INHERITED,
};

/// 64 addresses.
pub const SUBNET_PREFIX: u8 = 26;
/// Another server on the same engine may take a subnet between our look and our request.
const SUBNET_TRIES: usize = 8;

impl Daemon {
    /// The network's name in Docker, and the container's place in it.
    pub(crate) async fn endpoint(
        &self,
        project: ProjectId,
        attachment: &Attachment,
    ) -> Result<(String, EndpointSettings)> {
        let name = names::project_network(project, &attachment.network);
        let network = match self.find_network(&name).await? {
            Some(network) => network,
            None => self.make_project_network(&name, project, attachment).await?,
        };
        // The first host is the gateway.
        let address = subnets(network.ipam).next().and_then(|it| it.hosts().nth(1 + usize::from(attachment.position)));
        let settings = EndpointSettings {
            aliases: Some(attachment.names.clone()),
            ipam_config: Some(EndpointIpamConfig {
                ipv4_address: address.as_ref().map(Ipv4Addr::to_string),
                ..Default::default()
            }),
            network_id: network.id,
            ..Default::default()
        };
        Ok((name, settings))
    }

    async fn make_project_network(
        &self,
        name: &str,
        project: ProjectId,
        attachment: &Attachment,
    ) -> Result<NetworkInspect> {
        let api = self.client.api().await?;
        let _alone = self.making_network.lock().await;
        let mut refusal = None;
        for _ in 0..SUBNET_TRIES {
            if let Some(network) = self.find_network(name).await? {
                return Ok(network);
            }
            let all = api.quick.list_networks(None::<ListNetworksOptions>).await.to("list networks")?;
            let default_bridge = all.iter().find(|network| network.name.as_deref() == Some("bridge"));
            let mut options = default_bridge.and_then(|network| network.options.clone()).unwrap_or_default();
            options.retain(|name, _| INHERITED.contains(&name.as_str()));
            if attachment.hides_host {
                options.insert("com.docker.network.bridge.inhibit_ipv4".into(), "true".into());
            }
            let taken: Vec<_> = all.into_iter().flat_map(|network| subnets(network.ipam)).collect();
            let subnet = IpamConfig { subnet: Some(self.free_subnet(&taken)?.to_string()), ..Default::default() };
            let request = NetworkCreateRequest {
                name: name.into(),
                driver: Some("bridge".into()),
                internal: Some(attachment.is_internal),
                ipam: Some(Ipam { config: Some(vec![subnet]), ..Default::default() }),
                options: Some(options),
                labels: Some(self.names.project_labels(project)),
                ..Default::default()
            };
            refusal = api.quick.create_network(request).await.to("create a project's network").err();
            if refusal.as_ref().is_some_and(|error| error.code == Code::EngineUnavailable) {
                break;
            }
        }
        let missing = || refusal.unwrap_or_else(|| Code::Conflict.because(format!("the network {name} was removed")));
        self.find_network(name).await?.ok_or_else(missing)
    }

    fn free_subnet(&self, taken: &[Ipv4Net]) -> Result<Ipv4Net> {
        let range = self.project_addresses;
        let is_free = |subnet: &Ipv4Net| !taken.iter().any(|other| other.contains(subnet) || subnet.contains(other));
        range.subnets(SUBNET_PREFIX).into_iter().flatten().find(is_free).ok_or_else(|| {
            Code::AtCapacity
                .because(format!("no subnet of {range} is free; set `[projects] addresses` to another range"))
        })
    }

    /// Docker before 25 creates a container on one network only, and finds each by the id that it had last time.
    pub(crate) async fn join_project_networks(&self, container: &str, found: ContainerInspectResponse) -> Result<()> {
        let Some((project, attachments)) = wanted_networks(&found) else { return Ok(()) };
        let api = self.client.api().await?;
        let attached: HashMap<_, _> = found.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        for attachment in &attachments {
            let (name, wanted) = self.endpoint(project, attachment).await?;
            if let Some(present) = attached.get(&name) {
                let address = |settings: &EndpointSettings| settings.ipam_config.clone()?.ipv4_address;
                let has_never_joined = present.network_id.as_deref().is_none_or(str::is_empty);
                if (has_never_joined || present.network_id == wanted.network_id) && address(present) == address(&wanted)
                {
                    continue;
                }
                let request = NetworkDisconnectRequest { container: container.into(), force: Some(true) };
                api.quick.disconnect_network(&name, request).await.to("take the container off a network")?;
            }
            let request = NetworkConnectRequest { container: container.into(), endpoint_config: Some(wanted) };
            api.quick.connect_network(&name, request).await.to("put the container on its project's network")?;
        }
        Ok(())
    }

    /// Each by its id, with its project.
    pub(crate) async fn project_networks(&self, label: &str) -> Result<Vec<(Owner, String)>> {
        let filters = filters([("label", &self.names.instance_filter()), ("label", label)]);
        let found = self.client.api().await?.quick.list_networks(Some(ListNetworksOptions { filters })).await;
        let owned = found.to("list networks")?.into_iter();
        Ok(owned.filter_map(|network| names::owner_by_label(&network.labels?).zip(network.id)).collect())
    }

    pub(crate) async fn remove_project_networks(&self, project: ProjectId) -> Result<()> {
        let api = self.client.api().await?;
        for (_, id) in self.project_networks(&format!("{}={project}", names::PROJECT)).await? {
            api.quick.remove_network(&id).await.found("remove a network")?;
        }
        Ok(())
    }
}

/// For a container's labels, since its start is asked for by its id alone.
pub fn networks_label(membership: &Membership) -> Option<(String, String)> {
    let value = serde_json::json!([membership.project, membership.networks]).to_string();
    (!membership.networks.is_empty()).then(|| (names::NETWORKS.into(), value))
}

pub fn wanted_networks(container: &ContainerInspectResponse) -> Option<(ProjectId, Vec<Attachment>)> {
    serde_json::from_str(container.config.as_ref()?.labels.as_ref()?.get(names::NETWORKS)?).ok()
}

fn subnets(ipam: Option<Ipam>) -> impl Iterator<Item = Ipv4Net> {
    ipam.and_then(|ipam| ipam.config).into_iter().flatten().filter_map(|config| config.subnet?.parse().ok())
}
