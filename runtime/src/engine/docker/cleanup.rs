//! Finds and removes what this instance has in the engine, and nothing else.

use std::collections::BTreeSet;

use bollard::query_parameters::{
    ListContainersOptions, ListImagesOptions, ListVolumesOptions, RemoveImageOptions, TagImageOptions,
};
use futures::future::try_join_all;
use lifeboat_protocol::{Code, Result, RuntimeId};

use super::{
    Core,
    client::{Answer, filters},
    names::{self, owner_by_label},
};
use crate::engine::Owner;

/// Ends the tag of an image that is to go once no container uses it.
const DISCARDED: &str = "-discarded";

/// Each thing by its name or id, with its owner.
type Owned = Vec<(Owner, String)>;

impl Core {
    pub(super) async fn owners(&self) -> Result<Vec<Owner>> {
        let ((containers, volumes), (named, nameless)) =
            tokio::try_join!(self.containers_and_volumes(names::RUNTIME), self.images())?;
        let owners: BTreeSet<_> =
            [containers, volumes, named, nameless].concat().into_iter().map(|(owner, _)| owner).collect();
        Ok(owners.into_iter().collect())
    }

    pub(super) async fn remove(&self, owner: Owner) -> Result<()> {
        if let Owner::Runtime(id) = owner {
            let (containers, volumes) = self.containers_and_volumes(&format!("{}={id}", names::RUNTIME)).await?;
            try_join_all(containers.iter().map(|(_, id)| self.remove_container(id))).await?;
            try_join_all(volumes.iter().map(|(_, name)| self.remove_volume(name))).await?;
        }
        let (named, nameless) = self.images().await?;
        for (_, name) in named.iter().filter(|(of, _)| *of == owner) {
            self.drop_name(name).await?;
        }
        for (_, id) in nameless.iter().filter(|(of, _)| *of == owner) {
            self.remove_unused(id).await?;
        }
        Ok(())
    }

    /// The layers go too, unless another name or a later image needs them. If a container does, the image is marked
    /// for `remove_discarded`: forced, Docker would delete it from under a stopped one, which no commit can then save.
    pub(super) async fn drop_name(&self, image: &str) -> Result<()> {
        if self.remove_unused(image).await? {
            return Ok(());
        }
        let Some((repository, tag)) = image.split_once(':').filter(|(_, tag)| !tag.ends_with(DISCARDED)) else {
            return Ok(());
        };
        let mark = TagImageOptions { repo: Some(repository.into()), tag: Some(format!("{tag}{DISCARDED}")) };
        self.client.api().await?.quick.tag_image(image, Some(mark)).await.found("mark an image")?;
        self.remove_unused(image).await.map(drop)
    }

    pub(super) async fn remove_discarded(&self, runtime: RuntimeId) -> Result<()> {
        let (named, _) = self.images().await?;
        for (_, name) in named.iter().filter(|(owner, _)| *owner == Owner::Runtime(runtime)) {
            // One that still has its first name is being marked right now.
            if name.strip_suffix(DISCARDED).is_some_and(|first| named.iter().all(|(_, other)| other != first)) {
                self.remove_unused(name).await?;
            }
        }
        Ok(())
    }

    /// `false` if it is in use.
    async fn remove_unused(&self, image: &str) -> Result<bool> {
        let api = self.client.api().await?;
        match api.bulk.remove_image(image, None::<RemoveImageOptions>, None).await.found("remove an image") {
            Err(error) if error.code == Code::Conflict => Ok(false),
            other => other.map(|_| true),
        }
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
        let (mut named, mut nameless) = (Owned::new(), Owned::new());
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
