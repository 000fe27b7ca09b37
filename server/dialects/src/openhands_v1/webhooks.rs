//! The agent server's webhooks. Its variables name them, in the server's environment or in that of a `/start`.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use lifeboat_core::{
    conversation::{decode_event, now},
    idempotency,
    outbound::{Endpoint, Reach},
    webhooks::{Batch, Courier, Failure, Webhook},
};
use lifeboat_http::App;
use lifeboat_protocol::{Code, Result, RuntimeId, event::EventBody};
use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};

use super::conversations::{
    info::{ConversationInfo, Detail},
    project::project,
};

/// Holds a list in JSON. With `_0_BASE_URL` and so on, each field has a variable of its own.
pub const VARIABLE: &str = "OH_WEBHOOKS";

/// How large a batch is and how often it is repeated are not read: every delivery is prompt, and is never given up.
pub fn endpoints(variables: &BTreeMap<String, String>) -> Result<Vec<Endpoint>> {
    let parse = |name: &str| {
        let value = variables.get(name).filter(|text| !text.trim().is_empty()).map(|text| serde_json::from_str(text));
        value.transpose().map_err(|_| Code::InvalidRequest.because(format!("{name}: is not JSON")))
    };
    let mut given: Vec<Value> = parse(VARIABLE)?.and_then(|list: Value| list.as_array().cloned()).unwrap_or_default();
    for (name, url) in variables.iter().filter(|(name, url)| name.starts_with(VARIABLE) && !url.trim().is_empty()) {
        if let Some(start) = name.strip_suffix("_BASE_URL") {
            given.push(json!({"base_url": url, "headers": parse(&format!("{start}_HEADERS"))?}));
        }
    }
    let endpoint = |given: Value| {
        let fields =
            Map::from_iter([("url".into(), given["base_url"].clone()), ("headers".into(), given["headers"].clone())]);
        let endpoint = Endpoint::parse(VARIABLE, &fields, &Reach::Network)?;
        Ok(Endpoint { url: endpoint.url.trim_end_matches('/').to_owned(), ..endpoint })
    };
    given.into_iter().map(endpoint).collect()
}

/// Makes these the webhooks of a runtime, or with none of the whole server. The receiver knows it by its key.
pub async fn register(app: &App, runtime_id: Option<RuntimeId>, endpoints: Vec<Endpoint>) -> Result<()> {
    let key =
        runtime_id.map_or_else(|| app.keys.server_key().expose_secret().to_owned(), |id| app.keys.runtime_key(id));
    let id_of = |endpoint: &Endpoint| idempotency::digest(&(VARIABLE, runtime_id, &endpoint.url));
    let ids = Vec::from_iter(endpoints.iter().map(id_of));
    let webhooks = &app.core.webhooks;
    for stale in webhooks.matching(|it| it.is_translated && it.runtime_id == runtime_id && !ids.contains(&it.id)) {
        webhooks.remove(stale.id).await?;
    }
    for (mut endpoint, id) in endpoints.into_iter().zip(ids) {
        endpoint.headers.insert("X-Session-API-Key".into(), key.clone());
        let secret = key.clone().into_bytes();
        let created_at = now();
        let webhook = Webhook {
            id,
            endpoint,
            secret,
            runtime_id,
            conversation_id: None,
            kinds: vec![],
            created_at,
            is_translated: true,
        };
        webhooks.add(webhook).await?;
    }
    Ok(())
}

pub struct Translator(pub Arc<App>);

/// A receiver that is older than this protocol refuses what has a field that it does not know, and always will.
fn is_not_understood(failure: &Failure) -> bool {
    failure.status.is_some_and(|status| status.as_u16() == 422)
}

async fn post_or_drop(webhook: &Webhook, path: &str, delivery: &str, body: Value) -> Result<(), Failure> {
    match webhook.post(path, delivery, &body).await {
        Err(failure) if is_not_understood(&failure) => {
            let kind = body[0]["kind"].as_str().unwrap_or("conversation");
            tracing::warn!(webhook = webhook.origin(), path, kind, "the receiver cannot read this, so it is left out");
            Ok(())
        }
        posted => posted,
    }
}

#[async_trait]
impl Courier for Translator {
    async fn deliver(&self, webhook: &Webhook, batch: Batch) -> Result<(), Failure> {
        let Batch { conversation, events, id, is_first } = batch;
        let snapshot = conversation.snapshot();
        // To such an application, only these are conversations.
        if snapshot.state.agent.is_none() || snapshot.state.parent.is_some() {
            return Ok(());
        }
        let events = events.iter().map(|json| decode_event(json)).collect::<Result<Vec<_>>>()?;
        if is_first || events.iter().any(|it| matches!(it.body, EventBody::Status { .. } | EventBody::Setting { .. })) {
            let info = json!(ConversationInfo::new(&self.0, snapshot, Detail::default()));
            post_or_drop(webhook, "/conversations", &format!("{id}_state"), info).await?;
        }
        let events: Vec<_> = events.into_iter().flat_map(project).collect();
        if events.is_empty() {
            return Ok(());
        }
        let path = format!("/events/{}", conversation.id.0.simple());
        match webhook.post(&path, &id, &json!(events)).await {
            Err(failure) if is_not_understood(&failure) => {}
            posted => return posted,
        }
        for event in events {
            post_or_drop(webhook, &path, &event.id, json!([event])).await?;
        }
        Ok(())
    }
}
