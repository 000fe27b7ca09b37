//! Finds and removes what this instance has in the engine, and nothing else.

use std::collections::BTreeSet;

use bollard::{
    models::VolumeCreateRequest,
    query_parameters::{ListContainersOptions, ListImagesOptions, ListVolumesOptions, RemoveImageOptions},
};
use futures::future::try_join_all;
use lifeboat_protocol::{Code, Result, RuntimeId};
use lifeboat_runtime::engine::Owner;

use crate::{
    Daemon,
    client::{Answer, filters},
    names::{self, owner_by_label},
};

/// Each thing by its name or id, with its owner.
type Owned = Vec<(Owner, String)>;

impl Daemon {
    pub(crate) async fn owners(&self) -> Result<Vec<Owner>> {
        let (containers, volumes) = self.containers_and_volumes(names::RUNTIME).await?;
        let (named, nameless) = self.images().await?;
        let networks = self.project_networks(names::PROJECT).await?;
        let mut owners: BTreeSet<_> =
            [containers, volumes, named, nameless, networks].concat().into_iter().map(|(owner, _)| owner).collect();
        owners.extend(self.unused().await?);
        Ok(owners.into_iter().collect())
    }

    pub(crate) async fn holds(&self, runtime: RuntimeId) -> Result<bool> {
        let (containers, volumes) = self.containers_and_volumes(&format!("{}={runtime}", names::RUNTIME)).await?;
        Ok(!containers.is_empty() || !volumes.is_empty())
    }

    /// The mark is a volume of its own, because Docker cannot change the labels of anything.
    pub(crate) async fn mark_unused(&self, owner: Owner) -> Result<()> {
        let kind = match owner {
            Owner::Runtime(_) => names::RUNTIME,
            Owner::Checkpoint(_) => names::CHECKPOINT,
            Owner::Project(_) => names::PROJECT,
        };
        let labels = [
            (names::INSTANCE, self.names.instance.clone()),
            (kind, owner.id().to_string()),
            (names::UNUSED, "true".into()),
        ];
        let mark = VolumeCreateRequest {
            name: Some(names::unused_mark(owner)),
            labels: Some(labels.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()),
            ..Default::default()
        };
        self.client.api().await?.quick.create_volume(mark).await.to("create a volume").map(drop)
    }

    pub(crate) async fn unused(&self) -> Result<Vec<Owner>> {
        let (_, marks) = self.containers_and_volumes(names::UNUSED).await?;
        Ok(marks.into_iter().map(|(owner, _)| owner).collect())
    }

    pub(crate) async fn remove(&self, owner: Owner) -> Result<()> {
        match owner {
            Owner::Runtime(id) => {
                let (containers, volumes) = self.containers_and_volumes(&format!("{}={id}", names::RUNTIME)).await?;
                try_join_all(containers.iter().map(|(_, id)| self.remove_container(id))).await?;
                try_join_all(volumes.iter().map(|(_, name)| self.remove_volume(name))).await?;
            }
            // Not by its label, which the containers of its forks inherit.
            Owner::Checkpoint(_) => self.remove_volume(&names::unused_mark(owner)).await?,
            Owner::Project(id) => return self.remove_project_networks(id).await,
        }
        let (named, nameless) = self.images().await?;
        for (_, image) in named.iter().chain(&nameless).filter(|(of, _)| *of == owner) {
            self.remove_unused(image).await?;
        }
        Ok(())
    }

    /// The layers go too, unless another name or a later image needs them. One that a container uses stays.
    async fn remove_unused(&self, image: &str) -> Result<()> {
        match self.remove_image(image).await {
            Err(error) if error.code == Code::Conflict => Ok(()),
            other => other,
        }
    }

    pub(crate) async fn remove_image(&self, image: &str) -> Result<()> {
        let api = self.client.api().await?;
        api.bulk.remove_image(image, None::<RemoveImageOptions>, None).await.found("remove an image").map(drop)
    }

    async fn containers_and_volumes(&self, label: &str) -> Result<(Owned, Owned)> {
        let api = self.client.api().await?;
        let filters = filters([("label", &self.names.instance_filter()), ("label", label)]);
        let containers = ListContainersOptions { all: true, filters: filters.clone(), ..Default::default() };
        let (containers, volumes) = tokio::try_join!(
            api.quick.list_containers(Some(containers)),
            api.quick.list_volumes(Some(ListVolumesOptions { filters }))
        )
        .to("list containers and volumes")?;
        let containers = containers.into_iter().filter_map(|found| owner_by_label(&found.labels?).zip(found.id));
        let volumes = volumes
            .volumes
            .into_iter()
            .flatten()
            .filter_map(|found| Some((owner_by_label(&found.labels)?, found.name)));
        Ok((containers.collect(), volumes.collect()))
    }

    /// The names of our images, and the ids of those that have none.
    async fn images(&self) -> Result<(Owned, Owned)> {
        let options =
            ListImagesOptions { filters: filters([("label", &self.names.instance_filter())]), ..Default::default() };
        let mut named = Owned::new();
        let mut nameless = Owned::new();
        for image in self.client.api().await?.quick.list_images(Some(options)).await.to("list images")? {
            if image.repo_tags.iter().all(|name| name == "<none>:<none>") {
                nameless.extend(owner_by_label(&image.labels).zip(Some(image.id)));
            }
            named
                .extend(image.repo_tags.into_iter().filter_map(|name| Some((self.names.owner_of_image(&name)?, name))));
        }
        Ok((named, nameless))
    }
}
