//! The cluster's API. Objects stay JSON: few of their fields matter here, and their types would add megabytes of code.

use std::{error::Error as _, time::Duration};

use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    api::{AttachParams, DeleteParams, GetParams, ListParams, PostParams},
    client::{ConfigExt, Connection},
    core::{Request, Status, request},
};
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_runtime::engine::short_hash;
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout_at},
};
use tower::{BoxError, ServiceBuilder};

/// Admission webhooks may take 30 s between them.
const ANSWER_WAIT: Duration = Duration::from_secs(40);
const CONNECT_WAIT: Duration = Duration::from_secs(5);
/// Ends a link whose other end has vanished without a word.
const KEEPALIVE: Duration = Duration::from_secs(15);
/// Objects in one answer, which the API server and this one each hold whole.
const PAGE: u32 = 250;
/// Before a request that was turned away is sent again. It is the shortest `Retry-After`.
const RESEND_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pod,
    Claim,
    Policy,
    Event,
}

pub struct Cluster {
    namespace: Option<String>,
    /// Made at first use, because a kubeconfig may run a program to get its token.
    session: Mutex<Option<Session>>,
}

#[derive(Clone)]
struct Session {
    client: Client,
    /// A hash of the cluster's certificate authority, which is the same from inside and outside, or else its address.
    cluster: String,
}

impl Cluster {
    pub fn new(namespace: Option<String>) -> Self {
        Self { namespace, session: Mutex::default() }
    }

    async fn session(&self) -> Result<Session> {
        let unusable = |fault| Code::EngineUnavailable.because(format!("no Kubernetes cluster is set up: {fault}"));
        match &mut *self.session.lock().await {
            Some(session) => Ok(session.clone()),
            none => Ok(none.insert(self.connect().await.map_err(unusable)?).clone()),
        }
    }

    async fn client(&self) -> Result<Client> {
        Ok(self.session().await?.client)
    }

    pub async fn identity(&self) -> Result<String> {
        let Session { client, cluster } = self.session().await?;
        Ok(format!("{cluster}/{}", client.default_namespace()))
    }

    /// Makes a request, and again while it is turned away with nothing done.
    async fn ask<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let client = self.client().await?;
        let deadline = Instant::now() + ANSWER_WAIT;
        let late =
            |_| Code::EngineUnavailable.because(format!("Kubernetes gave no answer in {} s", ANSWER_WAIT.as_secs()));
        loop {
            let answer = timeout_at(deadline, request(client.clone())).await.map_err(late)?;
            match &answer {
                Err(kube::Error::Api(status)) if is_busy(status) && Instant::now() + 2 * RESEND_PAUSE < deadline => {
                    sleep(RESEND_PAUSE).await;
                    continue;
                }
                // Tokens and certificates expire, and the kubeconfig may have newer ones by now.
                Err(kube::Error::Api(status)) if status.code == 401 => *self.session.lock().await = None,
                _ => {}
            }
            return answer.map_err(explain);
        }
    }

    /// Not kube's own stack, which leaves Nagle's algorithm on: that delays an action by 40 ms.
    async fn connect(&self) -> Result<Session, BoxError> {
        let config = Config::infer().await?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_WAIT));
        tcp.set_keepalive(Some(KEEPALIVE));
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(crate::tls::connector(&config, tcp)?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(config.auth_layer()?)
            .layer(config.extra_headers_layer()?)
            .map_err(BoxError::from)
            .service(http);
        let cluster = match &config.root_cert {
            Some(authorities) => short_hash(authorities.concat()),
            None => config.cluster_url.to_string(),
        };
        let client = Client::new(service, self.namespace.clone().unwrap_or(config.default_namespace));
        Ok(Session { client, cluster })
    }

    pub async fn version(&self) -> Result<String> {
        let about = self.ask(|client| async move { client.apiserver_version().await }).await?;
        let client = self.client().await?;
        Ok(format!("Kubernetes {}, {}, namespace {}", about.git_version, about.platform, client.default_namespace()))
    }

    async fn collection(&self, kind: Kind) -> Result<Request> {
        let (group, plural) = match kind {
            Kind::Pod => ("api/v1", "pods"),
            Kind::Claim => ("api/v1", "persistentvolumeclaims"),
            Kind::Policy => ("apis/networking.k8s.io/v1", "networkpolicies"),
            Kind::Event => ("api/v1", "events"),
        };
        Ok(Request::new(format!("/{group}/namespaces/{}/{plural}", self.client().await?.default_namespace())))
    }

    async fn send(
        &self,
        kind: Kind,
        build: impl FnOnce(Request) -> Result<hyper::Request<Vec<u8>>, request::Error>,
    ) -> Result<Value> {
        let request = &build(self.collection(kind).await?).map_err(|fault| Code::Internal.because(fault))?;
        self.ask(|client| async move { client.request(request.clone()).await }).await
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        none_if(Code::NotFound, self.send(kind, |all| all.get(name, &GetParams::default())).await)
    }

    /// The `name`, `labels` and `deletionTimestamp` of each object with these labels.
    pub async fn labelled(&self, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        let mut wanted = ListParams::default().labels(selector).limit(PAGE);
        let mut found = Vec::new();
        loop {
            let page = self.send(kind, |all| all.list_metadata(&wanted)).await?;
            let fields = ["name", "labels", "deletionTimestamp"];
            let brief = |object: &Value| Value::from_iter(fields.map(|name| (name, object["metadata"][name].clone())));
            found.extend(items(&page["items"]).iter().map(brief));
            match text(&page["metadata"]["continue"]) {
                "" => return Ok(found),
                token => wanted = wanted.continue_token(token),
            }
        }
    }

    /// For labels that only a few objects have.
    pub async fn whole(&self, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        let list = self.send(kind, |all| all.list(&ListParams::default().labels(selector))).await?;
        Ok(items(&list["items"]).to_vec())
    }

    /// What Kubernetes has said of an object, oldest first.
    pub async fn events(&self, name: &str) -> Result<Vec<Value>> {
        let about = ListParams::default().fields(&format!("involvedObject.name={name}"));
        let mut events = items(&self.send(Kind::Event, |all| all.list(&about)).await?["items"]).to_vec();
        events.sort_by_cached_key(|event| text(&event["lastTimestamp"]).to_owned());
        Ok(events)
    }

    /// False if there already was one of that name.
    pub async fn create(&self, kind: Kind, object: &Value) -> Result<bool> {
        Ok(none_if(Code::Conflict, self.post(kind, object, PostParams::default()).await)?.is_some())
    }

    /// Has an object checked and admitted, but not stored. Returns it as it would be.
    pub async fn dry_run(&self, kind: Kind, object: &Value) -> Result<Value> {
        self.post(kind, object, PostParams { dry_run: true, ..Default::default() }).await
    }

    async fn post(&self, kind: Kind, object: &Value, how: PostParams) -> Result<Value> {
        let sent = self.send(kind, |all| all.create(&how, object.to_string().into())).await;
        // It is the namespace that was not found, not anything that our caller named.
        sent.map_err(|error| if error.code == Code::NotFound { Code::EngineRefused.because(error) } else { error })
    }

    /// Never by force: a pod that has left the API this way has stopped.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<()> {
        none_if(Code::NotFound, self.send(kind, |all| all.delete(name, &DeleteParams::default())).await).map(drop)
    }

    /// With stdin and stdout.
    pub async fn upgrade_to_exec(&self, pod: &str, container: &str, command: &[&str]) -> Result<Connection> {
        let streams = AttachParams::default().container(container).stdin(true).stderr(false);
        let request = self.collection(Kind::Pod).await?.exec(pod, command.to_vec(), &streams);
        let request = &request.map_err(|fault| Code::Internal.because(fault))?;
        self.ask(|client| async move { client.connect(request.clone()).await }).await
    }
}

/// The API server sheds load with 429, and gives 409 to one of two requests that update a quota at once.
fn is_busy(status: &Status) -> bool {
    status.code == 429 || (status.code == 409 && status.reason != "AlreadyExists")
}

fn explain(fault: kube::Error) -> Error {
    let kube::Error::Api(status) = fault else {
        let root = std::iter::successors(fault.source(), |&cause| cause.source()).last().unwrap_or(&fault);
        return Code::EngineUnavailable.because(format!("Kubernetes cannot be reached: {root}"));
    };
    let code = match status.code {
        404 => Code::NotFound,
        // Nothing but its words tells a full quota from a lack of rights.
        403 if status.message.contains("exceeded quota") => Code::EngineUnavailable,
        409 if status.reason == "AlreadyExists" => Code::Conflict,
        // An expired token, for the caller or for a list's next page, is no fault of a sandbox's.
        401 | 408 | 409 | 410 | 429 | 500.. => Code::EngineUnavailable,
        _ => Code::EngineRefused,
    };
    code.because(format!("Kubernetes: {}", status.message))
}

fn none_if<T>(code: Code, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code == code => Ok(None),
        other => other.map(Some),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
