//! Templates: names for built images, by tag.

mod builds;
mod recipe;

use std::collections::BTreeMap;

use axum::response::NoContent;
use jiff::Timestamp;
use lifeboat_core::{Core, documents::Kind, idempotency};
use lifeboat_http::{Caller, Created, Json, Path, Reply, Routes};
use lifeboat_protocol::{Code, Error, Result, limits::MAP_ENTRIES, observation::Recovery, state::RuntimeSpec};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    control::snapshots,
    sandbox::{Profile, Settings},
};

const TEMPLATES: Kind<Template> = Kind::named("e2b template");
const DEFAULT_TAG: &str = "default";
/// The SDKs' defaults. Unless a template has been built under one of them, it stands for the server's image.
const USUAL_NAMES: [&str; 2] = ["base", "code-interpreter-v1"];

pub fn routes() -> Routes {
    Routes::tagged("e2b")
        .get("/templates/aliases/{name}", "Find a template by its name", by_name)
        .delete("/templates/{id}", "Delete a template or a snapshot", delete)
        .get("/templates/{id}/tags", "List a template's tags", tags)
        .post("/templates/tags", "Give a template's build more tags", assign_tags)
        .delete("/templates/tags", "Take tags from a template", remove_tags)
        .merge(builds::routes())
}

#[derive(Serialize, Deserialize)]
struct Template {
    id: Uuid,
    tags: BTreeMap<String, Built>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Built {
    id: Uuid,
    created_at: Timestamp,
    image: String,
    profile: Profile,
    cpus: Option<f64>,
    memory_mb: Option<u64>,
}

/// What a sandbox is made from.
#[derive(Default)]
pub struct Source {
    /// Its image or its checkpoint, and its limits.
    pub spec: RuntimeSpec,
    pub profile: Profile,
    pub lacks_processes: bool,
    pub losses: Vec<Recovery>,
}

/// A name without its tag, and the tag.
fn split_tag(name: &str) -> (&str, &str) {
    name.rsplit_once(':').unwrap_or((name, DEFAULT_TAG))
}

/// Of a name, or of an id.
fn id_of(name: &str) -> Uuid {
    name.parse().unwrap_or_else(|_| idempotency::digest(&(TEMPLATES.name(), name)))
}

fn missing(name: &str) -> Error {
    Code::NotFound.because(format!("there is no template {name:.200}"))
}

async fn find(core: &Core, name: &str) -> Result<Option<Template>> {
    core.documents.get(&TEMPLATES, &id_of(name).to_string()).await
}

impl Template {
    /// A build's id is a tag too.
    fn build(&self, tag: &str) -> Option<&Built> {
        self.tags.get(tag).or_else(|| self.tags.values().find(|built| tag.parse() == Ok(built.id)))
    }
}

/// A template, else a snapshot, else an image.
pub async fn resolve(core: &Core, name: &str) -> Result<Source> {
    let (untagged, tag) = split_tag(name);
    if let Some(template) = find(core, untagged).await? {
        let Built { image, profile, cpus, memory_mb, .. } = template.build(tag).ok_or_else(|| missing(name))?.clone();
        let spec = RuntimeSpec { image: Some(image), cpus, memory_mb, ..RuntimeSpec::default() };
        return Ok(Source { spec, profile, ..Source::default() });
    }
    if let Some(checkpoint) = snapshots::named(core, name).into_iter().max_by_key(|checkpoint| checkpoint.created_at) {
        return Ok(Source {
            spec: RuntimeSpec { checkpoint: Some(checkpoint.id), ..RuntimeSpec::default() },
            profile: Settings::in_labels(&checkpoint.spec.labels).map(|settings| settings.profile).unwrap_or_default(),
            lacks_processes: !snapshots::is_known_to_hold_only_files(&checkpoint),
            losses: Vec::from_iter(snapshots::loss_in(&checkpoint)),
        });
    }
    if untagged.parse::<Uuid>().is_ok() {
        return Err(missing(name));
    }
    let image = (!USUAL_NAMES.contains(&name)).then(|| name.to_owned());
    Ok(Source { spec: RuntimeSpec { image, ..RuntimeSpec::default() }, ..Source::default() })
}

/// One that is left with no tag is deleted.
async fn change<T>(core: &Core, id: Uuid, edit: impl FnOnce(&mut Template) -> Result<T>) -> Result<T> {
    let _turn = core.turns.take(id).await;
    let key = id.to_string();
    let mut template = core.documents.get(&TEMPLATES, &key).await?.unwrap_or(Template { id, tags: BTreeMap::new() });
    let images = |template: &Template| Vec::from_iter(template.tags.values().map(|built| built.image.clone()));
    let earlier_images = images(&template);
    let answer = edit(&mut template)?;
    if template.tags.len() > MAP_ENTRIES {
        return Err(Code::InvalidRequest.because(format!("tags: a template may have {MAP_ENTRIES}")));
    }
    // Whenever the server dies, the images of what is stored are kept.
    core.runtimes.keep_images(&key, [earlier_images, images(&template)].concat()).await?;
    let stored =
        if template.tags.is_empty() { TEMPLATES.delete(&key) } else { TEMPLATES.put(&key, None, &template)? };
    core.documents.commit(vec![stored]).await?;
    core.runtimes.keep_images(&key, images(&template)).await.map(|()| answer)
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Template)]
struct Found {
    #[serde(rename = "templateID")]
    template_id: String,
    public: bool,
}

async fn by_name(caller: Caller, Path(name): Path<String>) -> Reply<Json<Found>> {
    caller.require_server_key()?;
    let core = caller.core();
    let (untagged, tag) = split_tag(&name);
    let template = find(core, untagged).await?.filter(|template| untagged == name || template.build(tag).is_some());
    let of_snapshot = || snapshots::named(core, &name).pop().map(|checkpoint| checkpoint.id.to_string());
    let usual = || USUAL_NAMES.contains(&name.as_str()).then(|| name.clone());
    let id = template.map(|template| template.id.to_string()).or_else(of_snapshot).or_else(usual);
    Ok(Json(Found { template_id: id.ok_or_else(|| missing(&name))?, public: false }))
}

async fn delete(caller: Caller, Path(name): Path<String>) -> Reply<NoContent> {
    caller.require_server_key()?;
    let core = caller.core();
    if let Some(template) = find(core, &name).await? {
        change(core, template.id, |template| Ok(std::mem::take(&mut template.tags))).await?;
        return Ok(NoContent);
    }
    let checkpoints = snapshots::named(core, &name);
    for checkpoint in &checkpoints {
        core.checkpoints.delete(checkpoint.id).await?;
    }
    if checkpoints.is_empty() { Err(missing(&name).into()) } else { Ok(NoContent) }
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Tag)]
struct Tag {
    tag: String,
    #[serde(rename = "buildID")]
    build_id: String,
    #[serde(rename = "createdAt")]
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

async fn tags(caller: Caller, Path(name): Path<String>) -> Reply<Json<Vec<Tag>>> {
    caller.require_server_key()?;
    let template = find(caller.core(), &name).await?.ok_or_else(|| missing(&name))?;
    let show =
        |(tag, built): (String, Built)| Tag { tag, build_id: built.id.to_string(), created_at: built.created_at };
    Ok(Json(template.tags.into_iter().map(show).collect()))
}

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::TagChange)]
struct TagChange {
    /// To assign tags, it is `target`, and has the tag of the build.
    #[serde(alias = "target")]
    name: String,
    tags: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::AssignedTags)]
struct Assigned {
    tags: Vec<String>,
    #[serde(rename = "buildID")]
    build_id: String,
}

async fn assign_tags(caller: Caller, Json(TagChange { name, tags }): Json<TagChange>) -> Reply<Created<Assigned>> {
    caller.require_server_key()?;
    tags.iter().try_for_each(|tag| recipe::check_name("tags", tag))?;
    let (untagged, tag) = split_tag(&name);
    let assign = |template: &mut Template| {
        let built = template.build(tag).ok_or_else(|| missing(&name))?.clone();
        template.tags.extend(tags.iter().map(|tag| (tag.clone(), built.clone())));
        Ok(built.id.to_string())
    };
    let build_id = change(caller.core(), id_of(untagged), assign).await?;
    Ok(Created(Assigned { tags, build_id }))
}

async fn remove_tags(caller: Caller, Json(TagChange { name, tags }): Json<TagChange>) -> Reply<NoContent> {
    caller.require_server_key()?;
    let template = find(caller.core(), &name).await?.ok_or_else(|| missing(&name))?;
    let remove = |template: &mut Template| {
        template.tags.retain(|tag, _| !tags.contains(tag));
        Ok(NoContent)
    };
    Ok(change(caller.core(), template.id, remove).await?)
}
