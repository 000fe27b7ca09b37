//! Webhooks: addresses that are sent what conversations log.
//!
//! The log is the queue. Each webhook has a stored place in each log, which moves only after a delivery, so events arrive
//! in order and at least once, whatever dies. Nothing that writes to a log waits for any of this.

mod delivery;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use lifeboat_protocol::{Code, ConversationId, Result, RuntimeId, api::WebhookInfo};
use parking_lot::Mutex;
use reqwest::{StatusCode, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::Sha256;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::delivery::{Batch, Courier, run};
use crate::{
    documents::{Documents, Kind},
    outbound::{self, Endpoint},
    vault::{Sealed, Vault},
};

const STORED: Kind<Sealed<Webhook>> = Kind::named("webhook");
/// The last event that was delivered, under the webhook's id and the conversation's.
const PLACES: Kind<Place> = Kind::named("webhook place");
/// Of those that are not one runtime's.
const MOST_WEBHOOKS: usize = 100;
const MOST_OF_A_RUNTIME: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(30);

/// It is stored, so fields are only ever added, with defaults.
#[derive(Clone, Serialize, Deserialize)]
pub struct Webhook {
    pub id: Uuid,
    pub endpoint: Endpoint,
    /// What deliveries are signed with.
    pub secret: Vec<u8>,
    pub runtime_id: Option<RuntimeId>,
    pub conversation_id: Option<ConversationId>,
    /// All if it is empty.
    pub kinds: Vec<String>,
    /// Earlier events are not sent.
    pub created_at: Timestamp,
    /// Its receiver speaks a dialect, so the [`Courier`] words its deliveries.
    pub is_translated: bool,
}

#[derive(Serialize, Deserialize)]
struct Place {
    conversation_id: ConversationId,
    seq: u64,
}

/// A delivery that did not arrive, or was not taken.
pub struct Failure {
    pub status: Option<StatusCode>,
    pub reason: String,
}

impl From<lifeboat_protocol::Error> for Failure {
    fn from(error: lifeboat_protocol::Error) -> Self {
        Self { status: None, reason: error.to_string() }
    }
}

struct Registered {
    webhook: Webhook,
    removed: CancellationToken,
    failure: Mutex<Option<String>>,
}

pub struct Webhooks {
    documents: Documents,
    vault: Arc<Vault>,
    all: watch::Sender<BTreeMap<Uuid, Arc<Registered>>>,
    changing: tokio::sync::Mutex<()>,
}

impl Webhook {
    pub fn origin(&self) -> String {
        self.endpoint.origin()
    }

    /// To its URL with `path` added, signed as Standard Webhooks has it. `delivery` is the same for a repeat.
    pub async fn post(&self, path: &str, delivery: &str, body: &Value) -> Result<(), Failure> {
        let unsent = |reason| Failure { status: None, reason };
        let body = body.to_string();
        let time = Timestamp::now().as_second();
        let mac = Hmac::<Sha256>::new_from_slice(&self.secret).map_err(|error| unsent(error.to_string()))?;
        let signature = mac.chain_update(format!("{delivery}.{time}.")).chain_update(&body).finalize().into_bytes();
        let request = outbound::client()
            .map_err(unsent)?
            .post(format!("{}{path}", self.endpoint.url))
            .header(CONTENT_TYPE, "application/json")
            .headers(self.endpoint.header_map())
            .header("webhook-id", delivery)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
        let answer = request.body(body).timeout(TIMEOUT).send().await;
        match answer.map_err(|error| unsent(outbound::describe(error)))?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Failure { status: Some(status), reason: format!("the answer was {status}") }),
        }
    }
}

impl Registered {
    fn new(webhook: Webhook) -> Arc<Self> {
        Arc::new(Self { webhook, removed: CancellationToken::new(), failure: Mutex::default() })
    }

    fn info(&self) -> WebhookInfo {
        let Webhook { id, runtime_id, conversation_id, kinds, created_at, .. } = self.webhook.clone();
        let (origin, failure) = (self.webhook.origin(), self.failure.lock().clone());
        WebhookInfo { id, origin, runtime_id, conversation_id, kinds, created_at, secret: None, failure }
    }
}

impl Webhooks {
    pub(crate) async fn load(documents: Documents, vault: Arc<Vault>) -> Result<Self> {
        let mut all = BTreeMap::new();
        for sealed in documents.list(&STORED, "").await? {
            match vault.open_json(&sealed) {
                Ok(webhook) => drop(all.insert(webhook.id, Registered::new(webhook))),
                Err(error) => tracing::warn!(%error, "a webhook cannot be read, and gets no events"),
            }
        }
        Ok(Self { documents, vault, all: watch::Sender::new(all), changing: Default::default() })
    }

    pub fn list(&self) -> Vec<WebhookInfo> {
        self.all.borrow().values().map(|registered| registered.info()).collect()
    }

    pub fn matching(&self, is_wanted: impl Fn(&Webhook) -> bool) -> Vec<Webhook> {
        self.all.borrow().values().map(|registered| &registered.webhook).filter(|it| is_wanted(it)).cloned().collect()
    }

    /// One with the same id is replaced, and keeps its places. Must not be cancelled.
    pub async fn add(&self, mut webhook: Webhook) -> Result<WebhookInfo> {
        let _turn = self.changing.lock().await;
        let most = if webhook.runtime_id.is_some() { MOST_OF_A_RUNTIME } else { MOST_WEBHOOKS };
        if self.matching(|other| other.runtime_id == webhook.runtime_id && other.id != webhook.id).len() >= most {
            return Err(Code::Conflict.because(format!("there are already {most} such webhooks; delete one first")));
        }
        if let Some(earlier) = self.matching(|other| other.id == webhook.id).pop() {
            webhook.created_at = earlier.created_at;
        }
        self.documents.put(&STORED, &webhook.id.to_string(), None, &self.vault.seal_json(&webhook)?).await?;
        let registered = Registered::new(webhook);
        let info = registered.info();
        self.all.send_modify(|all| all.insert(info.id, registered).iter().for_each(|old| old.removed.cancel()));
        Ok(info)
    }

    /// Must not be cancelled.
    pub async fn remove(&self, id: Uuid) -> Result<()> {
        let _turn = self.changing.lock().await;
        if !self.all.borrow().contains_key(&id) {
            return Err(Code::NotFound.because(format!("there is no webhook {id}")));
        }
        let places = self.documents.list(&PLACES, &format!("{id}/")).await?;
        let forgotten = places.iter().map(|place| PLACES.delete(format!("{id}/{}", place.conversation_id)));
        self.documents.commit(forgotten.chain([STORED.delete(id)]).collect()).await?;
        self.all.send_modify(|all| all.remove(&id).iter().for_each(|old| old.removed.cancel()));
        Ok(())
    }
}
