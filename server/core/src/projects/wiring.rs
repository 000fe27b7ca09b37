//! How a project's runtimes are joined: who keeps each volume, and who is on which network.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_protocol::{
    Code, ProjectId, Result, RuntimeId,
    api::{Condition, ProjectSpec},
    container::ContainerOptions,
    state::{Network, RuntimeSpec},
};
use lifeboat_runtime::engine::{Attachment, Membership, SharedMount, short_hash};

/// Where a volume's files are.
pub struct Place {
    /// `None` for the keeper.
    pub service: Option<String>,
    pub path: String,
}

/// A volume that one service has to itself, and that starts as the image's folder, is simply a kept path of its.
pub fn places(spec: &ProjectSpec) -> BTreeMap<String, Place> {
    let mut places = BTreeMap::new();
    for (name, service) in &spec.services {
        for mount in &service.volumes {
            let place = if places.contains_key(&mount.volume) || mount.read_only || mount.no_copy {
                Place { service: None, path: format!("/.volumes/{}", short_hash(&mount.volume)) }
            } else {
                Place { service: Some(name.clone()), path: mount.path.clone() }
            };
            places.insert(mount.volume.clone(), place);
        }
    }
    places
}

/// `None` if the project needs no keeper. Nothing runs in it, so any of the project's images will do.
pub fn keeper(spec: &ProjectSpec) -> Option<RuntimeSpec> {
    let persist: Vec<_> = places(spec).into_values().filter(|it| it.service.is_none()).map(|it| it.path).collect();
    let like = &spec.services.values().next().filter(|_| !persist.is_empty())?.runtime;
    let platform = like.container.platform.clone();
    Some(RuntimeSpec {
        image: like.image.clone(),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        persist,
        as_docker: true,
        container: ContainerOptions { entrypoint: Some(Vec::new()), platform, ..ContainerOptions::default() },
        network: Network::None,
        ..RuntimeSpec::default()
    })
}

/// The services that others wait for to end.
pub fn one_shots(spec: &ProjectSpec) -> BTreeSet<&str> {
    let conditions = spec.services.values().flat_map(|service| &service.depends_on);
    conditions.filter(|(_, condition)| **condition == Condition::Completed).map(|(name, _)| name.as_str()).collect()
}

/// For an engine that has no networks or volumes for projects: a lone service needs none.
pub fn check_needs_no_wiring(spec: &ProjectSpec, engine: &str) -> Result<()> {
    let names = Vec::from_iter(spec.services.keys().map(String::as_str));
    let what = match () {
        () if names.len() > 1 => format!("side services ({})", names.join(", ")),
        () if keeper(spec).is_some() => "read-only or bound `volumes`".into(),
        () => return Ok(()),
    };
    Err(Code::Unsupported.because(format!("{what}: the {engine} engine cannot run them")))
}

/// The service's settings, with what follows from the project's.
pub fn runtime(spec: &ProjectSpec, name: &str) -> RuntimeSpec {
    let Some(service) = spec.services.get(name) else { return RuntimeSpec::default() };
    let mut runtime = RuntimeSpec { as_docker: true, ..service.runtime.clone() };
    let own_volumes = places(spec).into_values().filter(|place| place.service.as_deref() == Some(name));
    runtime.persist.extend(own_volumes.map(|place| place.path));
    if !service.networks.is_empty() && runtime.network.policy().is_none() {
        // A fork's is its parent's.
        let is_open = has_way_out(spec, name) || spec.checkpoint.is_some();
        runtime.network = if is_open { Network::Bridge } else { Network::None };
    }
    if runtime.network.policy().is_some() {
        let peers = spec.services.iter().flat_map(|(name, peer)| peer.networks.values().flatten().chain([name]));
        let own = runtime.env.remove("NO_PROXY").or(runtime.env.remove("no_proxy"));
        runtime.env.insert("NO_PROXY".into(), Vec::from_iter(peers.cloned().chain(own)).join(","));
    }
    runtime
}

pub fn has_way_out(spec: &ProjectSpec, service: &str) -> bool {
    spec.services.get(service).is_some_and(|it| it.networks.keys().any(|network| !is_internal(spec, network)))
}

fn is_internal(spec: &ProjectSpec, network: &str) -> bool {
    spec.networks.get(network).is_none_or(|network| network.internal)
}

pub fn membership(project: ProjectId, spec: &ProjectSpec, name: &str, keeper: Option<RuntimeId>) -> Membership {
    let mut membership = Membership {
        project,
        service: Some(name.to_owned()),
        is_alone: spec.services.len() == 1 && keeper.is_none(),
        ..Membership::default()
    };
    let Some((position, (_, service))) = (0..).zip(&spec.services).find(|(_, (other, _))| *other == name) else {
        return membership;
    };
    for (network, aliases) in &service.networks {
        let names = aliases.iter().cloned().chain([name.to_owned()]).collect();
        let is_internal = is_internal(spec, network);
        let mut members = spec.services.values().filter(|it| it.networks.contains_key(network));
        let hides_host = members.any(|it| it.runtime.network.policy().is_some());
        membership.networks.push(Attachment { network: network.clone(), is_internal, hides_host, names, position });
    }
    let places = places(spec);
    for mount in &service.volumes {
        if let (Some(keeper), Some(Place { service: None, path })) = (keeper, places.get(&mount.volume)) {
            membership.shared.push(SharedMount {
                keeper,
                source: path.clone(),
                path: mount.path.clone(),
                read_only: mount.read_only,
                // A fork's volumes are as its parent's were, even if that is empty.
                is_filled_from_image: !mount.no_copy && spec.checkpoint.is_none(),
            });
        }
    }
    membership
}
