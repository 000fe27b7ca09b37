//! As much of Kubernetes' API as the engine uses. Each pod runs at once, and holds a guest that takes no time.

mod guest;

use std::{collections::BTreeMap, io, sync::Arc};

use axum::{
    Json, Router,
    extract::{Path, Query, State, WebSocketUpgrade},
    http::StatusCode,
    response::Response,
    routing::{any, get},
    serve::ListenerExt,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::guest::Guest;

/// A link's. The usual size would take a gigabyte for ten thousand.
const READ_BUFFER_BYTES: usize = 4096;

/// By kind and name.
type Objects = Arc<Mutex<BTreeMap<(String, String), Object>>>;
type Parameters = Query<BTreeMap<String, String>>;
type Answer = Result<Json<Value>, (StatusCode, Json<Value>)>;

struct Object {
    json: Value,
    /// Each as `name`, and as `name=value`.
    labels: Vec<String>,
    guest: Option<Arc<Mutex<Guest>>>,
}

/// Prints its URL first.
#[tokio::main(flavor = "current_thread")]
pub async fn serve() -> io::Result<()> {
    let namespace = Router::new()
        .route("/{kind}", get(list).post(create))
        .route("/{kind}/{name}", get(read).delete(delete))
        .route("/{kind}/{name}/exec", any(exec));
    let api = Router::new()
        .route("/version", get(Json(json!({"gitVersion": "simulated"}))))
        .nest("/api/v1/namespaces/default", namespace.clone())
        .nest("/apis/networking.k8s.io/v1/namespaces/default", namespace);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), api.with_state(Objects::default())).await
}

fn refusal(code: StatusCode, reason: &str) -> (StatusCode, Json<Value>) {
    (code, Json(json!({"status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason})))
}

fn not_found() -> (StatusCode, Json<Value>) {
    refusal(StatusCode::NOT_FOUND, "NotFound")
}

async fn list(State(objects): State<Objects>, Path(kind): Path<String>, Query(query): Parameters) -> Json<Value> {
    let wanted = Vec::from_iter(query.get("labelSelector").into_iter().flat_map(|selector| selector.split(',')));
    let runtime = wanted.iter().find_map(|label| label.strip_prefix("lifeboat.runtime="));
    let prefix = runtime.map(|id| format!("lifeboat-{id}")).unwrap_or_default();
    let first = query.get("continue").unwrap_or(&prefix);
    let objects = objects.lock();
    let mut found = objects
        .range((kind.clone(), first.clone())..)
        .take_while(|((other, name), _)| *other == kind && name.starts_with(&prefix))
        .filter(|(_, object)| wanted.iter().rev().all(|label| object.labels.iter().any(|had| had == label)));
    // The engine asks for pages only of metadata.
    let items: Value = match query.get("limit").and_then(|limit| limit.parse().ok()) {
        Some(limit) => found.by_ref().take(limit).map(|(_, it)| json!({"metadata": it.json["metadata"]})).collect(),
        None => found.by_ref().map(|(_, it)| it.json.clone()).collect(),
    };
    Json(json!({"items": items, "metadata": {"continue": found.next().map(|((_, name), _)| name)}}))
}

async fn create(
    State(objects): State<Objects>,
    Path(kind): Path<String>,
    Query(query): Parameters,
    Json(mut json): Json<Value>,
) -> Answer {
    if kind == "pods" {
        let name = &json["spec"]["containers"][0]["name"];
        let state = match name.as_str() {
            Some("sandbox") => json!({"running": {}}),
            _ => json!({"terminated": {"exitCode": 0, "message": r#"{"user": "", "working_dir": "", "volumes": []}"#}}),
        };
        json["status"] = json!({"containerStatuses": [{"name": name, "state": state}]});
    }
    if query.contains_key("dryRun") {
        return Ok(Json(json));
    }
    let metadata = &json["metadata"];
    let labels = metadata["labels"].as_object().into_iter().flatten();
    let labels = labels.flat_map(|(name, value)| [name.clone(), format!("{name}={}", value.as_str().unwrap_or(""))]);
    let key = (kind, metadata["name"].as_str().unwrap_or_default().to_owned());
    let mut objects = objects.lock();
    if objects.contains_key(&key) {
        return Err(refusal(StatusCode::CONFLICT, "AlreadyExists"));
    }
    objects.insert(key, Object { json: json.clone(), labels: labels.collect(), guest: None });
    Ok(Json(json))
}

async fn read(State(objects): State<Objects>, Path(key): Path<(String, String)>) -> Answer {
    objects.lock().get(&key).map(|object| Json(object.json.clone())).ok_or_else(not_found)
}

async fn delete(State(objects): State<Objects>, Path(key): Path<(String, String)>) -> Answer {
    objects.lock().remove(&key).map(|object| Json(object.json)).ok_or_else(not_found)
}

/// Whatever the command, it is a link to the pod's guest.
async fn exec(
    State(objects): State<Objects>,
    Path(key): Path<(String, String)>,
    upgrade: WebSocketUpgrade,
) -> Result<Response, (StatusCode, Json<Value>)> {
    let guest = objects.lock().get_mut(&key).ok_or_else(not_found)?.guest.get_or_insert_default().clone();
    let upgrade = upgrade.protocols(["v5.channel.k8s.io"]).read_buffer_size(READ_BUFFER_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| _ = guest::converse(&guest, socket).await))
}
