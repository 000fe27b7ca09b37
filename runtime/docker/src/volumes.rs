//! A container's volumes: the kept paths, the guest's state, and the guest itself.
//!
//! Docker reads and writes a volume only through a container. A *helper* is one that exists for that, and never runs.

use bollard::{
    body_full,
    models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest},
    query_parameters::{
        ContainerArchiveInfoOptions, ListVolumesOptions, RemoveVolumeOptions, UploadToContainerOptions,
    },
};
use futures::future::try_join_all;
use lifeboat_protocol::{Code, Result, RuntimeId};
use lifeboat_runtime::engine::{ContainerPlan, Layout, Purpose};

use crate::{
    Daemon,
    client::{Answer, filters},
    names::{self, Labels},
};

pub const GUEST_DIR: &str = "/.lifeboat/bin";
pub const STATE_DIR: &str = "/.lifeboat/state";
/// Written after the guest, so that a copy that was cut short is made again.
const COMPLETE: &str = "complete";
/// Answers about images' paths that are remembered. Each saves a helper.
const PROBES_KEPT: usize = 4096;

/// Whether Docker fills an empty volume with what the image has at its place.
#[derive(Clone, Copy, PartialEq)]
pub enum Fill {
    FromImage,
    Never,
}

/// A volume that does not exist is made, with `labels`.
pub fn mount(volume: String, target: &str, labels: &Labels, fill: Fill) -> Mount {
    let options =
        MountVolumeOptions { no_copy: Some(fill == Fill::Never), labels: Some(labels.clone()), ..Default::default() };
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(volume),
        target: Some(target.into()),
        volume_options: Some(options),
        ..Default::default()
    }
}

impl Daemon {
    pub(crate) async fn make_volumes(&self, runtime: RuntimeId, paths: &[String], labels: &Labels) -> Result<()> {
        let api = self.client.api().await?;
        let requests = paths.iter().map(|path| VolumeCreateRequest {
            name: Some(names::kept_volume(runtime, path)),
            labels: Some(labels.clone()),
            ..Default::default()
        });
        try_join_all(requests.map(|request| api.quick.create_volume(request))).await.to("create a volume").map(drop)
    }

    pub(crate) async fn has_kept_paths(&self, runtime: RuntimeId, layout: &Layout) -> Result<bool> {
        let api = self.client.api().await?;
        let volumes = try_join_all(layout.kept_paths.iter().map(|path| async move {
            api.quick.inspect_volume(&names::kept_volume(runtime, path)).await.found("inspect a volume")
        }));
        Ok(volumes.await?.iter().all(Option::is_some))
    }

    /// The state and the kept paths, and whether one of the latter has been removed.
    pub(crate) async fn runtime_mounts(&self, plan: &ContainerPlan<'_>) -> Result<(Vec<Mount>, bool)> {
        let api = self.client.api().await?;
        let labels = &self.names.labels(plan.runtime);
        let kept = try_join_all(plan.layout.kept_paths.iter().map(|path| async move {
            let name = names::kept_volume(plan.runtime, path);
            let volume = api.quick.inspect_volume(&name).await.found("inspect a volume")?;
            let fill = match &volume {
                Some(volume) if plan.purpose != Purpose::First || volume.labels.contains_key(names::SEEDED) => {
                    Fill::Never
                }
                Some(_) | None => Fill::FromImage,
            };
            Result::<_>::Ok((mount(name, path, labels, fill), volume.is_none()))
        }));
        let (mut mounts, lost): (Vec<_>, Vec<_>) = kept.await?.into_iter().unzip();
        for shared in plan.membership.iter().flat_map(|membership| &membership.shared) {
            let volume = names::kept_volume(shared.keeper, &shared.source);
            let is_filled = shared.is_filled_from_image && plan.purpose == Purpose::First;
            let fill = if is_filled { Fill::FromImage } else { Fill::Never };
            let writable = mount(volume, &shared.path, &self.names.labels(shared.keeper), fill);
            mounts.push(Mount { read_only: Some(shared.read_only), ..writable });
        }
        if plan.purpose != Purpose::Bare {
            mounts.push(mount(names::state_volume(plan.runtime), STATE_DIR, labels, Fill::Never));
        }
        Ok((mounts, lost.contains(&true)))
    }

    /// Installs the guest if need be. `image` can be any that the engine has.
    pub(crate) async fn guest_mount(&self, runtime: RuntimeId, image: &str) -> Result<Mount> {
        let api = self.client.api().await?;
        let name = self.names.guest_volume(self.guest.hash());
        let labels = [(names::GUEST.into(), self.names.instance.clone())].into();
        let writable = mount(name.clone(), GUEST_DIR, &labels, Fill::Never);
        let mut installed = self.guest_installed.lock().await;
        // `docker volume prune` takes it whenever no runtime exists.
        if !*installed || api.quick.inspect_volume(&name).await.found("inspect a volume")?.is_none() {
            *installed = false;
            self.with_helper(runtime, image, vec![writable.clone()], |helper| self.install_guest(helper)).await?;
            *installed = true;
        }
        Ok(Mount { read_only: Some(true), ..writable })
    }

    async fn install_guest(&self, helper: String) -> Result<()> {
        let api = self.client.api().await?;
        if self.has_path(&helper, &format!("{GUEST_DIR}/{COMPLETE}")).await? {
            return Ok(());
        }
        let engine = api.quick.version().await.to("tell its version")?.arch;
        if let Some((guest, engine)) = self.guest.architecture().zip(engine).filter(|(guest, engine)| guest != engine) {
            return Err(Code::Unsupported.because(format!(
                "the guest is built for {guest} and the engine runs {engine}; set LIFEBOAT_GUEST_BINARY to one for {engine}"
            )));
        }
        let archive = guest_archive(&self.guest.bytes).map_err(|fault| Code::Internal.because(fault))?;
        let options = UploadToContainerOptions { path: GUEST_DIR.into(), ..Default::default() };
        api.quick.upload_to_container(&helper, Some(options), body_full(archive.into())).await.to("install the guest")
    }

    pub(crate) async fn remove_guest_volumes(&self) -> Result<()> {
        let api = self.client.api().await?;
        let label = format!("{}={}", names::GUEST, self.names.instance);
        let unused = ListVolumesOptions { filters: filters([("label", &label), ("dangling", "true")]) };
        for volume in api.quick.list_volumes(Some(unused)).await.to("list volumes")?.volumes.unwrap_or_default() {
            self.remove_volume(&volume.name).await?;
        }
        Ok(())
    }

    pub(crate) async fn remove_volume(&self, name: &str) -> Result<()> {
        let api = self.client.api().await?;
        api.bulk.remove_volume(name, None::<RemoveVolumeOptions>).await.found("remove a volume").map(drop)
    }

    /// Those of `layout.new_paths` that the image lacks. A folder such as `/etc` must not be given to the user.
    pub(crate) async fn missing_paths(&self, runtime: RuntimeId, layout: &Layout) -> Result<Vec<String>> {
        // A new volume is root's already.
        if layout.user.is_none() || layout.new_paths.is_empty() {
            return Ok(Vec::new());
        }
        let keys: Vec<_> = layout.new_paths.iter().map(|path| (layout.image.clone(), path.clone())).collect();
        let known: Option<Vec<_>> = keys.iter().map(|key| self.probed.lock().get(key).copied()).collect();
        let present = match known {
            Some(present) => present,
            None => {
                let probe = |helper: String| async move {
                    try_join_all(layout.new_paths.iter().map(|path| self.has_path(&helper, path))).await
                };
                let present = self.with_helper(runtime, &layout.image, Vec::new(), probe).await?;
                let mut probed = self.probed.lock();
                if probed.len() > PROBES_KEPT {
                    probed.clear();
                }
                probed.extend(keys.into_iter().zip(present.iter().copied()));
                present
            }
        };
        Ok(layout.new_paths.iter().zip(present).filter(|(_, had)| !had).map(|(path, _)| path.clone()).collect())
    }

    async fn has_path(&self, container: &str, path: &str) -> Result<bool> {
        let options = Some(ContainerArchiveInfoOptions { path: path.into() });
        let info = self.client.api().await?.quick.get_container_archive_info(container, options).await;
        Ok(info.found(&format!("look for {path}"))?.is_some())
    }

    /// Gives `work` a helper. One that a crash leaves behind goes with `runtime`.
    pub(crate) async fn with_helper<T, F: Future<Output = Result<T>>>(
        &self,
        runtime: RuntimeId,
        image: &str,
        mounts: Vec<Mount>,
        work: impl FnOnce(String) -> F,
    ) -> Result<T> {
        let body = ContainerCreateBody {
            image: Some(image.into()),
            entrypoint: Some(vec!["/never-started".into()]),
            labels: Some(self.names.labels(runtime)),
            host_config: Some(HostConfig {
                mounts: Some(mounts),
                network_mode: Some("none".into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let helper = self.create_container(None, body).await?;
        let outcome = work(helper.clone()).await;
        let removed = self.remove_container(&helper).await;
        outcome.and_then(|value| removed.map(|()| value))
    }
}

fn guest_archive(guest: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content, mode) in [("guest", guest, 0o755), (COMPLETE, &[], 0o644)] {
        let mut header = crate::host_image::header(tar::EntryType::Regular, mode, content.len());
        archive.append_data(&mut header, name, content)?;
    }
    archive.into_inner()
}
