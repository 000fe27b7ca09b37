//! The image calls. V0's client builds its own server into each task's image; Lifeboat needs only the task's image.
//! So a "build" records the requested name as an alias of the Dockerfile's base, and builds nothing.

use std::{
    io::{self, BufReader, Read},
    path::Path,
};

use base64::{prelude::BASE64_STANDARD, read::DecoderReader};
use flate2::read::GzDecoder;
use jiff::Timestamp;
use lifeboat_protocol::{Code, Result, limits::UPLOAD_BYTES};
use lifeboat_store::Write;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    app::App,
    dialect::{Form, zips::Spool},
    http::{Caller, Json, Query, Reply},
    idempotency,
};

/// No registry can have this name, so an unknown alias is never pulled from a stranger.
const REGISTRY_PREFIX: &str = "lifeboat.invalid";
const KIND: &str = "image alias";
/// The first `FROM` is looked for this far.
const DOCKERFILE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Alias {
    name: String,
    base: String,
    created_at: Timestamp,
}

/// Also an alias's key in the store.
fn build_id(name: &str) -> String {
    idempotency::digest(&name).to_string()
}

async fn alias(app: &App, name: &str) -> Result<Option<Alias>> {
    app.store.document(KIND, &build_id(name)).await
}

/// The image that a name stands for.
pub async fn resolve(app: &App, name: &str) -> Result<String> {
    Ok(alias(app, name).await?.map_or_else(|| name.to_owned(), |alias| alias.base))
}

pub async fn prefix(caller: Caller) -> Reply<Json<Value>> {
    caller.require_server_key()?;
    Ok(Json(json!({"registry_prefix": REGISTRY_PREFIX})))
}

#[derive(Deserialize)]
pub struct Image {
    image: String,
}

/// An alias exists even if its base has yet to be pulled.
pub async fn exists(caller: Caller, Query(Image { image }): Query<Image>) -> Reply<Json<Value>> {
    caller.require_server_key()?;
    let alias = alias(&caller.app, &image).await?;
    let stored = match caller.app.runtimes.engine().has_image(alias.as_ref().map_or(&image, |it| &it.base)).await {
        Err(error) if error.code == Code::Unsupported => None,
        stored => stored?,
    };
    if alias.is_none() && stored.is_none() {
        return Ok(Json(json!({"exists": false})));
    }
    let upload_time = alias.map(|alias| alias.created_at).or(stored.as_ref().and_then(|image| image.created));
    let size = stored.map_or(0, |image| image.size);
    Ok(Json(json!({"exists": true, "image": {"upload_time": upload_time, "image_size_bytes": size}})))
}

/// The shorter `tags` get no alias: a client that finds one puts it in its next `FROM`.
pub async fn build(caller: Caller, mut form: Form) -> Reply<Json<Value>> {
    caller.require_server_key()?;
    let (mut context, mut name) = (None, None);
    while let Some(field) = form.next().await? {
        match field.part.name() {
            Some("context") => context = Some(Spool::fill(&caller.app, field.into_stream()).await?),
            Some("target_image") => name = Some(field.text().await?),
            _ => {}
        }
    }
    let context = context.ok_or_else(|| Form::missing("context"))?.rewound()?;
    let name = name.filter(|name| !name.is_empty()).ok_or_else(|| Form::missing("target_image"))?;
    let invalid = |fault: &dyn std::fmt::Display| Code::InvalidRequest.because(format!("context: {fault}"));
    let dockerfile =
        tokio::task::spawn_blocking(|| dockerfile(context)).await.map_err(|it| Code::Internal.because(it))?;
    let dockerfile =
        dockerfile.map_err(|fault| invalid(&format!("is not a tar.gz in base64 with a Dockerfile: {fault}")))?;
    let base =
        base_image(&dockerfile).ok_or_else(|| invalid(&"the Dockerfile's first FROM must spell out an image"))?;
    let alias = Alias { base: resolve(&caller.app, base).await?, name, created_at: Timestamp::now() };
    let id = build_id(&alias.name);
    caller.app.store.commit(vec![Write::document(KIND, &id, None, &alias)?]).await?;
    Ok(Json(json!({"build_id": id})))
}

#[derive(Deserialize)]
pub struct Build {
    build_id: String,
}

pub async fn status(caller: Caller, Query(Build { build_id }): Query<Build>) -> Reply<Json<Value>> {
    caller.require_server_key()?;
    let alias: Option<Alias> = caller.app.store.document(KIND, &build_id).await?;
    let alias = alias.ok_or_else(|| Code::NotFound.because(format!("there is no build {build_id}")))?;
    Ok(Json(json!({"status": "SUCCESS", "image": alias.name, "alias_of": alias.base})))
}

fn dockerfile(context: impl Read) -> io::Result<String> {
    let tar = GzDecoder::new(DecoderReader::new(BufReader::new(context), &BASE64_STANDARD));
    for entry in tar::Archive::new(tar.take(UPLOAD_BYTES)).entries()? {
        let entry = entry?;
        if Path::new(".").join(entry.path()?) == Path::new("./Dockerfile") {
            return io::read_to_string(entry.take(DOCKERFILE_BYTES));
        }
    }
    Err(io::Error::other("none is at its top"))
}

fn base_image(dockerfile: &str) -> Option<&str> {
    let mut lines = dockerfile.trim_start_matches('\u{feff}').lines().map(str::split_whitespace);
    let mut from = lines.find_map(|mut words| words.next()?.eq_ignore_ascii_case("FROM").then_some(words))?;
    from.find(|word| !word.starts_with("--")).filter(|image| !image.contains(['$', '\\']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_is_the_first_from_however_the_file_was_saved() {
        for text in ["FROM a:1\nFROM b", "\u{feff}from a:1\r\n", "# FROM c\n\n  FROM --platform=linux/amd64 a:1 AS x"] {
            assert_eq!(base_image(text), Some("a:1"), "{text:?}");
        }
        for text in ["", "RUN true", "ARG B=a\nFROM $B", "FROM \\\n a"] {
            assert_eq!(base_image(text), None, "{text:?}");
        }
    }
}
