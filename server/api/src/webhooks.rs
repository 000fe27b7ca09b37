//! `/api/webhooks`. Only the server's key may name an address for the server to call.

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_core::{
    conversation::now,
    outbound::{Endpoint, Reach},
    webhooks::Webhook,
};
use lifeboat_http::{
    Caller, Created, IDEMPOTENCY_KEY, Json, Path, Query, Repeat, Reply, Routes, Success,
    page::{Page, PageQuery},
};
use lifeboat_protocol::{
    Code, Result,
    api::{WebhookInfo, WebhookRequest},
    event::EventBody,
};
use serde_json::{Map, json};
use uuid::Uuid;

const MOST_KINDS: usize = 64;

pub fn routes() -> Routes {
    Routes::tagged("webhooks")
        .post("/api/webhooks", "Have conversations' events sent to an address", create_webhook)
        .about("From now on: in order, signed, and at least once. See docs/webhooks.md.")
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/api/webhooks", "List webhooks", list_webhooks)
        .delete("/api/webhooks/{id}", "Delete a webhook, with what it is still owed", delete_webhook)
}

/// A misspelt one would silence the webhook for ever.
fn check_kinds(kinds: &[String]) -> Result<()> {
    match kinds.iter().find(|kind| !EventBody::has_kind(kind)) {
        _ if kinds.len() > MOST_KINDS => Err(Code::InvalidRequest.because(format!("kinds: has over {MOST_KINDS}"))),
        Some(kind) => Err(Code::InvalidRequest.because(format!("kinds: no event has the kind `{kind}`"))),
        None => Ok(()),
    }
}

async fn create_webhook(caller: Caller, Json(request): Json<WebhookRequest>) -> Reply<Created<WebhookInfo>> {
    caller.require_server_key()?;
    let request_key = caller.request_key("webhooks", &request)?;
    let WebhookRequest { url, headers, runtime_id, conversation_id, kinds } = request;
    check_kinds(&kinds)?;
    runtime_id.map(|id| caller.runtime(id)).transpose()?;
    if let Some(id) = conversation_id {
        let its_runtime = caller.conversation(id).await?.runtime_id;
        if runtime_id.is_some_and(|named| named != its_runtime) {
            return Err(Code::InvalidRequest.because("conversation_id: it is on another runtime").into());
        }
    }
    let fields = Map::from_iter([("url".into(), url.into()), ("headers".into(), json!(headers))]);
    let endpoint = Endpoint::parse("webhook", &fields, &Reach::Network)?;
    let id = request_key.map_or_else(Uuid::now_v7, |request_key| request_key.key);
    let secret = caller.app.keys.sign(json!(["webhook", id]).to_string().as_bytes()).to_vec();
    let shown = format!("whsec_{}", BASE64_STANDARD.encode(&secret));
    let webhook =
        Webhook { id, endpoint, secret, runtime_id, conversation_id, kinds, created_at: now(), is_translated: false };
    let webhooks = caller.core().webhooks.clone();
    let info = caller.core().shutdown.detached(async move { webhooks.add(webhook).await }).await?;
    Ok(Created(WebhookInfo { secret: Some(shown), ..info }))
}

async fn list_webhooks(caller: Caller, Query(page): Query<PageQuery>) -> Reply<Json<Page<WebhookInfo>>> {
    caller.require_server_key()?;
    Ok(Json(page.select(caller.core().webhooks.list().into_iter(), |info| info.id)?))
}

async fn delete_webhook(caller: Caller, Path(id): Path<Uuid>) -> Reply<Json<Success>> {
    caller.require_server_key()?;
    let webhooks = caller.core().webhooks.clone();
    caller.core().shutdown.detached(async move { webhooks.remove(id).await }).await?;
    Ok(Json(Success { success: true }))
}
