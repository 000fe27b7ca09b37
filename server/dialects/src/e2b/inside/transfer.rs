//! Files' bytes, for a caller with the sandbox's token or with a URL that was signed with it.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, Request, State},
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use jiff::Timestamp;
use lifeboat_http::{App, Body, Json, Query, Reply};
use lifeboat_protocol::{Code, Result, limits::UPLOAD_BYTES, message::PipeTarget};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use utoipa::{IntoParams, ToSchema};

use super::{
    filesystem::{Entry, name_of},
    visit::Visit,
};
use crate::{e2b::sandbox::Sandbox, form::Form, zips::Spool};

#[derive(Deserialize, IntoParams)]
pub struct Address {
    /// An upload of a form may name its files there instead.
    #[serde(default)]
    path: String,
    username: Option<String>,
    signature: Option<String>,
    /// In seconds since 1970.
    signature_expiration: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Written)]
pub struct Written {
    name: String,
    path: String,
    /// `file`.
    #[serde(rename = "type")]
    kind: &'static str,
}

impl Address {
    async fn visit(&self, app: &Arc<App>, headers: HeaderMap, operation: &str) -> Result<Visit> {
        let sandbox = match &self.signature {
            Some(signature) => self.signer(app, signature, operation)?,
            None => Visit::authenticate(app, &headers)?,
        };
        Visit::begin(app, sandbox, self.username.clone(), headers).await
    }

    /// A signed URL does not name its sandbox, so each one's token is tried.
    fn signer(&self, app: &App, signature: &str, operation: &str) -> Result<Sandbox> {
        if self.signature_expiration.is_some_and(|end| end < Timestamp::now().as_second()) {
            return Err(Code::Unauthorized.because("signature is already expired"));
        }
        let user = self.username.as_deref().unwrap_or_default();
        let expiration = self.signature_expiration.map(|end| format!(":{end}")).unwrap_or_default();
        let signer = app.core.runtimes.established().find(|runtime| {
            let signed = format!("{}:{operation}:{user}:{}{expiration}", self.path, app.keys.runtime_key(runtime.id()));
            let expected = format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(signed)));
            expected.as_bytes().ct_eq(signature.as_bytes()).into()
        });
        signer.and_then(Sandbox::of).ok_or_else(|| Code::Unauthorized.because("the signature is no sandbox's"))
    }
}

/// A failure midway breaks the connection, so a short download never passes for a whole one.
pub async fn download(
    State(app): State<Arc<App>>,
    Query(address): Query<Address>,
    headers: HeaderMap,
) -> Reply<Response> {
    let visit = address.visit(&app, headers, "read").await?;
    let file = PipeTarget::ReadFile { path: visit.path(&address.path), user: visit.user_for_files() };
    let pipe = visit.sandbox.runtime.open_pipe(None, file).await?;
    // A browser must not take a sandbox's file for a page of this server's.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, axum::body::Body::from_stream(pipe.reader)).into_response())
}

pub async fn upload(
    State(app): State<Arc<App>>,
    Query(address): Query<Address>,
    request: Request,
) -> Reply<Json<Vec<Written>>> {
    let visit = address.visit(&app, request.headers().clone(), "write").await?;
    if visit.headers.keys().any(|name| name.as_str().starts_with("x-metadata-")) {
        return Err(Code::Unsupported.because("metadata: Lifeboat keeps none with a file").into());
    }
    let is_gzipped = visit.header("content-encoding") == Some("gzip");
    if !visit.header("content-type").is_some_and(|it| it.starts_with("multipart/")) {
        let contents = Spool::fill(&app, Body::from_request(request, &app).await?.limited(UPLOAD_BYTES)?).await?;
        return Ok(Json(vec![write(&visit, &address.path, &contents, is_gzipped).await?]));
    }
    let mut form = Form::from_request(request, &app).await?;
    let mut written = Vec::new();
    while let Some(field) = form.next().await? {
        if field.part.name() == Some("file") {
            // A signature covers the path in the query, so that one always wins.
            let path = if address.path.is_empty() { field.part.file_name().unwrap_or_default() } else { &address.path };
            let path = path.to_owned();
            written.push(write(&visit, &path, &Spool::fill(&app, field.into_stream()).await?, false).await?);
        }
    }
    if written.is_empty() { Err(Form::missing("file").into()) } else { Ok(Json(written)) }
}

async fn write(visit: &Visit, path: &str, contents: &Spool, is_gzipped: bool) -> Result<Written> {
    let runtime = &visit.sandbox.runtime;
    match is_gzipped {
        true => contents.save_gunzipped(runtime, visit.path(path), visit.user_for_files()).await?,
        false => contents.save(runtime, visit.path(path), visit.user_for_files()).await?,
    }
    visit.make_safe(&[path]).await?;
    let path = if path.starts_with('/') { path.to_owned() } else { Entry::at(visit, path).await?.path };
    Ok(Written { name: name_of(&path), path, kind: "file" })
}
