//! Files in and out. Reads and uploads pass through in flat memory.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_core::files;
use lifeboat_http::{Caller, Json, Reply, media::Binary};
use lifeboat_protocol::{Code, Result, action::Write, message::PipeTarget};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    client::{Client, Done},
    codec::Codec,
    exception::{Answer, Exception},
};
use crate::{form::Form, parameters::parse_flag, zips::Spool};

/// A read's answer starts once this much is in hand. A fault before that is an exception; after it, only breaking the
/// connection can tell the client.
const HELD_BYTES: usize = 2 << 20;

#[derive(Deserialize, ToSchema)]
#[schema(as = swerex::Reading)]
pub struct Reading {
    path: String,
    encoding: Option<String>,
    errors: Option<String>,
}

#[derive(ToSchema)]
#[schema(as = swerex::Contents)]
#[expect(dead_code, reason = "only describes an answer that is written a piece at a time")]
pub struct Contents {
    content: String,
}

pub async fn read(caller: Caller, Json(Reading { path, encoding, errors }): Json<Reading>) -> Answer<Response> {
    let mut codec = Codec::named(encoding.as_deref(), errors.as_deref())
        .map_err(|unknown| Exception::new("builtins.LookupError", unknown))?;
    let file = PipeTarget::ReadFile { path: path.clone(), user: None };
    let mut reader = caller.addressed_runtime().await?.open_pipe(None, file).await?.reader;
    let mut pieces = async_stream::try_stream! {
        let undecodable = |fault| Code::Unencodable.because(format!("{path}: {fault}"));
        yield Bytes::from_static(br#"{"content":""#);
        while let Some(chunk) = reader.try_next().await? {
            yield inside_quotes(&codec.decode(&chunk, false).map_err(undecodable)?)?;
        }
        yield inside_quotes(&codec.decode(&[], true).map_err(undecodable)?)?;
        yield Bytes::from_static(br#""}"#);
    }
    .boxed()
    .fuse();
    let mut held = Vec::new();
    while held.len() < HELD_BYTES
        && let Some(piece) = pieces.next().await
    {
        let piece: Result<Bytes> = piece;
        held.extend_from_slice(&piece?);
    }
    let body = match pieces.is_done() {
        true => Body::from(held),
        false => {
            let rest = pieces.inspect_err(|error| tracing::warn!(%error, "broke off a long `read_file`"));
            Body::from_stream(stream::iter([Ok(held.into())]).chain(rest))
        }
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// A part of a JSON string.
fn inside_quotes(text: &str) -> Result<Bytes> {
    let string = Bytes::from(serde_json::Value::from(text).to_string());
    Ok(string.slice(1..string.len() - 1))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = swerex::Writing)]
pub struct Writing {
    path: String,
    content: String,
}

pub async fn write(client: Client, Json(writing): Json<Writing>) -> Reply<Json<Done>> {
    let steps = client.steps("write_file", &writing).await?;
    files::write(&steps, Write { path: writing.path, content: writing.content, ..Write::default() }).await?;
    Ok(Json(Done {}))
}

#[derive(ToSchema)]
#[schema(as = swerex::Upload)]
#[expect(dead_code, reason = "only describes a form")]
pub struct Upload {
    #[schema(inline)]
    file: Binary,
    /// The file's whole path, or the folder that a zip is merged into.
    target_path: String,
    unzip: Option<bool>,
}

pub async fn upload(caller: Caller, mut form: Form) -> Reply<Json<Done>> {
    let mut file = None;
    let mut target = None;
    let mut unzip = false;
    while let Some(field) = form.next().await? {
        match field.part.name() {
            Some("file") => file = Some(Spool::fill(&caller.app, field.into_stream()).await?),
            Some("target_path") => target = Some(field.text().await?),
            Some("unzip") => {
                let invalid = |fault| Code::InvalidRequest.because(format!("unzip: {fault}"));
                unzip = parse_flag(&field.text().await?).map_err(invalid)?;
            }
            _ => {}
        }
    }
    let file = file.ok_or_else(|| Form::missing("file"))?;
    let target = target.filter(|path| !path.is_empty()).ok_or_else(|| Form::missing("target_path"))?;
    let runtime = caller.addressed_runtime().await?;
    match unzip {
        true => file.unzip(&runtime, target).await?,
        false => file.save(&runtime, target, None).await?,
    }
    Ok(Json(Done {}))
}
