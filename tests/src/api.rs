//! A plain HTTP client for one server and one key.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::Value;

use crate::{LONG_PATIENCE, PATIENCE, Sandbox, list, text};

#[derive(Debug, Clone)]
pub struct Api {
    /// With no trailing slash.
    pub url: String,
    /// Empty for none.
    pub key: String,
    http: reqwest::Client,
}

/// Loading the system's certificates is slow, and nothing here uses TLS.
fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).read_timeout(PATIENCE)
}

impl Api {
    pub fn new(url: impl Into<String>, key: impl Into<String>) -> Result<Self> {
        Ok(Self { url: url.into(), key: key.into(), http: client().build()? })
    }

    pub fn without_redirects(self) -> Result<Self> {
        Ok(Self { http: client().redirect(reqwest::redirect::Policy::none()).build()?, ..self })
    }

    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.to_owned(), ..self.clone() }
    }

    /// A request with the key, to be finished with [`Replied::reply`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        if self.key.is_empty() { request } else { request.bearer_auth(&self.key) }
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.request(Method::GET, path).reply().await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Reply> {
        self.request(Method::POST, path).json(&body).reply().await
    }

    pub async fn delete(&self, path: &str) -> Result<Reply> {
        self.request(Method::DELETE, path).reply().await
    }

    /// One page of a list.
    pub async fn items(&self, path: &str) -> Result<Vec<Value>> {
        Ok(list(&self.get(path).await?.ok()?, "items").to_vec())
    }

    /// Creates a runtime.
    pub async fn runtime(&self, spec: Value) -> Result<Sandbox> {
        let runtime = self.post("/api/runtimes", spec).await?.expect(201)?;
        Ok(self.existing_runtime(text(&runtime, "id")))
    }

    pub fn existing_runtime(&self, id: &str) -> Sandbox {
        Sandbox::new(self, "runtimes", id, id)
    }

    /// Creates a conversation on a runtime of its own.
    pub async fn conversation(&self, runtime: Value) -> Result<Sandbox> {
        self.conversation_from(serde_json::json!({"runtime": runtime})).await
    }

    /// Creates a conversation from a whole request.
    pub async fn conversation_from(&self, request: Value) -> Result<Sandbox> {
        let conversation = self.post("/api/conversations", request).await?.expect(201)?;
        Ok(Sandbox::new(self, "conversations", text(&conversation, "id"), text(&conversation, "runtime_id")))
    }
}

/// A whole answer, of any status.
#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Bytes,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }

    /// Empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The body of a success.
    pub fn ok(&self) -> Result<Value> {
        ensure!((200..300).contains(&self.status), "expected a success, got {}: {}", self.status, self.text());
        Ok(self.json())
    }

    pub fn expect(&self, status: u16) -> Result<Value> {
        ensure!(self.status == status, "expected {status}, got {}: {}", self.status, self.text());
        Ok(self.json())
    }

    /// The `detail` of a well-formed problem with this status and code.
    pub fn problem(&self, status: u16, code: &str) -> Result<String> {
        let problem = self.expect(status)?;
        ensure!(problem["code"] == code, "expected the code {code}, got {problem}");
        ensure!(self.header("content-type") == "application/problem+json", "not sent as a problem: {self:?}");
        ensure!(problem["retryable"].is_boolean(), "no `retryable` in {problem}");
        problem["detail"].as_str().map(str::to_owned).with_context(|| format!("no `detail` in {problem}"))
    }
}

pub trait Replied {
    fn reply(self) -> impl Future<Output = Result<Reply>> + Send;
}

impl Replied for RequestBuilder {
    async fn reply(self) -> Result<Reply> {
        let response = self.send().await?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Ok(Reply { status, headers, bytes: tokio::time::timeout(LONG_PATIENCE, response.bytes()).await?? })
    }
}
