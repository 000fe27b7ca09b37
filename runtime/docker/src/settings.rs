//! A container's settings, in Docker's terms.

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, EndpointSettings, HealthConfig, HostConfig, HostConfigLogConfig,
    Mount, MountType, NetworkingConfig, ResourcesUlimits,
};
use lifeboat_protocol::container::{ContainerOptions, GpuRequest};
use lifeboat_runtime::engine::ContainerPlan;

use crate::{
    names::{self, Labels},
    project_networks::networks_label,
    volumes::{GUEST_DIR, STATE_DIR},
};

/// Room for a parallel build and its threads, and far below a host's limit, so that a fork bomb stays inside.
const DEFAULT_PIDS: u64 = 2048;

/// The network that a container is created on.
#[derive(Default)]
pub struct FirstNetwork {
    pub name: Option<String>,
    pub endpoint: Option<EndpointSettings>,
}

pub fn guest_command() -> Vec<String> {
    vec![format!("{GUEST_DIR}/guest"), "serve".into(), "--state".into(), STATE_DIR.into()]
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Has no `env`: anybody who can inspect the container, or gets an image of it, would read it.
pub fn of_container(
    plan: &ContainerPlan<'_>,
    mut ours: Labels,
    mut mounts: Vec<Mount>,
    cpus: Option<f64>,
    network: FirstNetwork,
) -> ContainerCreateBody {
    let spec = plan.spec;
    let options = &spec.container;
    let memory = spec.memory_mb.map(|mb| signed(mb.saturating_mul(1 << 20)));
    // Set on every container, so that neither an image's labels nor a caller's can choose its networks.
    ours.insert(names::NETWORKS.into(), String::new());
    ours.extend(plan.membership.and_then(networks_label));
    mounts.extend(options.host_mounts.iter().map(|mount| Mount {
        typ: Some(MountType::BIND),
        source: Some(mount.source.clone()),
        target: Some(mount.path.clone()),
        read_only: Some(mount.read_only),
        ..Default::default()
    }));
    let no_new_privileges = (!spec.allows_sudo()).then(|| "no-new-privileges".into());
    let endpoints = network.name.clone().zip(network.endpoint).map(|endpoint| [endpoint].into());
    ContainerCreateBody {
        image: Some(plan.image.into()),
        // An entrypoint also cancels the image's command. The guest runs both, where they are wanted.
        entrypoint: Some(guest_command()),
        user: Some("0:0".into()),
        working_dir: Some("/".into()),
        // The same in each of the runtime's containers. The end of a UUID is its random part.
        hostname: options.hostname.clone().or_else(|| plan.runtime.to_string().rsplit('-').next().map(Into::into)),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        stop_signal: Some("SIGTERM".into()),
        open_stdin: Some(true),
        // Stdin stays open when the server detaches.
        stdin_once: Some(false),
        labels: Some(spec.labels.clone().into_iter().chain(ours).collect()),
        networking_config: endpoints.map(|endpoints| NetworkingConfig { endpoints_config: Some(endpoints) }),
        host_config: Some(HostConfig {
            mounts: Some(mounts),
            init: Some(false),
            // Any other driver would record the protocol, secrets included.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            security_opt: Some(options.security_opt.iter().cloned().chain(no_new_privileges).collect()),
            memory,
            memory_swap: if spec.as_docker { options.memory_swap_bytes } else { memory },
            nano_cpus: cpus.map(|cpus| (cpus * 1e9).round() as i64),
            pids_limit: spec.pids.or((!spec.as_docker).then_some(DEFAULT_PIDS)).map(signed),
            network_mode: network.name,
            runtime: spec.runtime_class.clone(),
            readonly_rootfs: Some(spec.read_only),
            tmpfs: Some(plan.tmpfs().into_iter().collect()),
            ..passed_on(options)
        }),
        ..Default::default()
    }
}

fn passed_on(options: &ContainerOptions) -> HostConfig {
    let listed = |list: &Vec<String>| (!list.is_empty()).then(|| list.clone());
    let ulimits = options.ulimits.iter().map(|(name, limit)| ResourcesUlimits {
        name: Some(name.clone()),
        soft: Some(limit.soft),
        hard: Some(limit.hard),
    });
    let devices = options.devices.iter().map(|device| DeviceMapping {
        path_on_host: Some(device.source.clone()),
        path_in_container: Some(device.path.clone()),
        cgroup_permissions: Some(device.permissions.clone()),
    });
    HostConfig {
        shm_size: options.shm_bytes.map(signed),
        memory_reservation: options.memory_reservation_bytes.map(signed),
        extra_hosts: listed(&options.extra_hosts),
        dns: listed(&options.dns),
        dns_search: listed(&options.dns_search),
        dns_options: listed(&options.dns_options),
        sysctls: Some(options.sysctls.clone().into_iter().collect()),
        ulimits: Some(ulimits.collect()),
        cap_add: listed(&options.cap_add),
        devices: Some(devices.collect()),
        device_requests: Some(options.gpus.iter().map(device_request).collect()),
        privileged: Some(options.privileged),
        ..Default::default()
    }
}

fn device_request(gpus: &GpuRequest) -> DeviceRequest {
    const ALL: i64 = -1;
    let others = gpus.capabilities.iter().filter(|name| *name != "gpu").cloned();
    DeviceRequest {
        driver: gpus.driver.clone(),
        count: gpus.device_ids.is_empty().then(|| gpus.count.map_or(ALL, i64::from)),
        device_ids: Some(gpus.device_ids.clone()),
        capabilities: Some(vec![others.chain(["gpu".into()]).collect()]),
        options: None,
    }
}
