//! The agent's own cost, beside the OpenHands agent server's. Both get the same requests, and a model that answers at
//! once: one `echo` a step, then `finish`. What the model was sent is checked off the clock.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::ensure;
use axum::{Json, Router, extract::DefaultBodyLimit};
use bytes::Bytes;
use futures::future::try_join_all;
use lifeboat_tests::{Api, Context, Replied, Result, TestServer, Value, json, list, text};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::sleep};

use crate::{
    measure::{PRIVATE, medians, memory_of, percentile},
    peer::{Peer, request},
    row::{Figure, Row, Target},
};

const PEER: &str = "OpenHands";
const SHORT: usize = 30;
/// A short run is over in a tenth of a second, so one hiccup of the machine would decide it.
const RUNS: usize = 5;
const LONG: usize = 300;
/// The steps at the end of a long run that are timed.
const LAST: usize = 10;
const AGENTS: usize = 8;
const READ_PAUSE: Duration = Duration::from_millis(5);
const QUIET: Duration = Duration::from_secs(3);

/// Lifeboat and the peer, each after one short run, so that neither is timed while it loads.
struct BothServers {
    ours: TestServer,
    theirs: Peer,
}

impl BothServers {
    async fn start() -> Result<Self> {
        let servers = Self { ours: TestServer::docker().start().await?, theirs: Peer::agent_server().await? };
        servers.each(async |api| whole_run(api, 1).await).await?;
        Ok(servers)
    }

    async fn each<T>(&self, measure: impl AsyncFn(&Api) -> Result<T>) -> Result<(T, T)> {
        Ok((measure(&self.ours).await?, measure(&self.theirs.api).await.context(PEER)?))
    }
}

/// A conversation, and the model that scripts it.
struct Run {
    api: Api,
    id: String,
    steps: usize,
    requests: Arc<Mutex<Vec<(Instant, Bytes)>>>,
    finishing: watch::Receiver<bool>,
    _model: JoinSet<std::io::Result<()>>,
}

async fn call(api: &Api, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
    body.iter().fold(request(api, method, path), RequestBuilder::json).reply().await?.ok()
}

fn word(step: usize) -> String {
    (700_000 + step).to_string()
}

fn completion(step: usize, steps: usize) -> Value {
    let (name, arguments) = match step < steps {
        true => ("terminal", json!({"command": format!("echo {}", word(step))})),
        false => ("finish", json!({"message": "done"})),
    };
    let function = json!({"name": name, "arguments": arguments.to_string()});
    let calls = json!([{"id": format!("call_{step}"), "type": "function", "function": function}]);
    json!({
        "id": format!("reply_{step}"), "object": "chat.completion", "created": 1, "model": "scripted",
        "choices": [{"index": 0, "message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    })
}

impl Run {
    async fn create(api: &Api, steps: usize) -> Result<Self> {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let (finish, finishing) = watch::channel(false);
        let seen = requests.clone();
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let base_url = format!("http://{}/v1", listener.local_addr()?);
        let answer = move |body: Bytes| {
            let mut seen = seen.lock();
            let step = seen.len();
            seen.push((Instant::now(), body));
            finish.send_replace(step >= steps);
            std::future::ready(Json(completion(step, steps)))
        };
        let mut model = JoinSet::new();
        model.spawn(
            axum::serve(listener, Router::new().fallback(answer).layer(DefaultBodyLimit::disable())).into_future(),
        );

        let folder = json!({"command": "mkdir -p bench && cd bench && pwd"});
        let folder = call(api, Method::POST, "/api/bash/execute_bash_command", Some(folder)).await?;
        let llm = json!({"model": "openai/scripted", "api_key": "none", "usage_id": "agent", "base_url": base_url});
        let request = json!({
            "agent": {"kind": "Agent", "llm": llm, "tools": [{"name": "terminal"}]},
            "workspace": {"kind": "LocalWorkspace", "working_dir": text(&folder, "stdout").trim()},
            "autotitle": false,
        });
        let id = text(&call(api, Method::POST, "/api/conversations", Some(request)).await?, "id").to_owned();
        Ok(Self { api: api.clone(), id, steps, requests, finishing, _model: model })
    }

    fn path(&self) -> String {
        format!("/api/conversations/{}", self.id)
    }

    /// Sends the task, and returns once the server says that it is finished.
    async fn play(&self) -> Result<()> {
        let task = json!({"role": "user", "content": [{"type": "text", "text": "go"}], "run": true});
        call(&self.api, Method::POST, &format!("{}/events", self.path()), Some(task)).await?;
        loop {
            // Asking costs the server time, so it is asked rarely until the model has sent its last reply.
            let _ = tokio::time::timeout(QUIET, self.finishing.clone().wait_for(|finishing| *finishing)).await;
            match text(&call(&self.api, Method::GET, &self.path(), None).await?, "execution_status") {
                "finished" => return Ok(()),
                "idle" | "running" => sleep(Duration::from_millis(1)).await,
                status => anyhow::bail!("the run ended as `{status}`"),
            }
        }
    }

    /// Checks that the model saw each step's output, and returns when it was called.
    async fn close(self) -> Result<Vec<Instant>> {
        let requests = std::mem::take(&mut *self.requests.lock());
        ensure!(requests.len() == self.steps + 1, "{} model calls for {} steps", requests.len(), self.steps);
        for (step, (_, request)) in requests.iter().skip(1).enumerate() {
            let request: Value = serde_json::from_slice(request)?;
            let results: Vec<_> =
                list(&request, "messages").iter().filter(|message| message["role"] == "tool").collect();
            let has_output = results.last().is_some_and(|result| result["content"].to_string().contains(&word(step)));
            ensure!(results.len() == step + 1 && has_output, "the model did not get the output of step {step}");
        }
        call(&self.api, Method::DELETE, &self.path(), None).await?;
        Ok(requests.into_iter().map(|(at, _)| at).collect())
    }
}

/// From the task to `finished`, and the times of the model's calls.
async fn whole_run(api: &Api, steps: usize) -> Result<(Duration, Vec<Instant>)> {
    let run = Run::create(api, steps).await?;
    let started = Instant::now();
    run.play().await?;
    Ok((started.elapsed(), run.close().await?))
}

pub async fn steps() -> Result<Vec<Row>> {
    let servers = BothServers::start().await?;
    let step = async |api: &Api| anyhow::Ok(whole_run(api, SHORT).await?.0 / SHORT as u32);
    let short = medians(RUNS, async || Ok(servers.each(step).await?.into())).await?.into();
    let late = servers.each(async |api| {
        let (_, calls) = whole_run(api, LONG).await?;
        percentile(calls[LONG - LAST..].windows(2).map(|pair| pair[1] - pair[0]).collect(), 50)
    });
    let rows = [(format!("over {SHORT} steps"), short), (format!("over the last {LAST} of {LONG}"), late.await?)];
    let row = |(over, (ours, theirs)): (String, (Duration, Duration))| {
        Row::new(format!("One agent step, {over}"), Target::TimesFaster(50.0), ours).beside(PEER, theirs)
    };
    let [short, late] = rows.map(row);
    Ok(vec![short.headline(), late])
}

/// Plays all the agents at once beside `meanwhile`, and returns the time that they took for each step.
async fn together(api: &Api, meanwhile: impl AsyncFnOnce(&[Run])) -> Result<Duration> {
    let mut runs = Vec::new();
    for _ in 0..AGENTS {
        runs.push(Run::create(api, SHORT).await?);
    }
    let started = Instant::now();
    tokio::select! {
        played = try_join_all(runs.iter().map(Run::play)) => drop(played?),
        () = meanwhile(&runs) => anyhow::bail!("the reader stopped early"),
    }
    let step = started.elapsed() / (AGENTS * SHORT) as u32;
    try_join_all(runs.into_iter().map(Run::close)).await?;
    Ok(step)
}

/// The slowest reads while the agents work, and how many answers were bad.
async fn reads(api: &Api) -> Result<(Duration, usize)> {
    let mut samples = Vec::new();
    let mut bad = 0;
    together(api, async |runs| {
        for run in runs.iter().cycle() {
            let started = Instant::now();
            let state = call(api, Method::GET, &run.path(), None).await.unwrap_or_default();
            samples.push(started.elapsed());
            let is_whole = state["agent"]["llm"].is_object() && state["workspace"].is_object();
            bad += usize::from(!is_whole || state["id"] != run.id.as_str() || !state["execution_status"].is_string());
            sleep(READ_PAUSE).await;
        }
    })
    .await?;
    Ok((percentile(samples, 99)?, bad))
}

pub async fn crowd() -> Result<Vec<Row>> {
    let servers = BothServers::start().await?;
    let (ours, theirs) = servers.each(async |api| together(api, async |_| std::future::pending().await).await).await?;
    let ((our_read, our_bad), (their_read, their_bad)) = servers.each(reads).await?;
    let count = |bad: usize| Figure { value: bad as f64, unit: "answers" };
    let name =
        format!("{AGENTS} agents at once, time a step (Lifeboat makes {:.0} a second)", 1.0 / ours.as_secs_f64());
    Ok(vec![
        Row::new(name, Target::TimesFaster(50.0), ours).beside(PEER, theirs).headline(),
        Row::new("Reading a conversation meanwhile, p99", Target::TimesFaster(50.0), our_read).beside(PEER, their_read),
        Row::new(format!("Bad answers to those reads ({PEER}: {their_bad})"), Target::Under(1.0), count(our_bad)),
    ])
}

pub async fn idle() -> Result<Vec<Row>> {
    let BothServers { ours, theirs } = BothServers::start().await?;
    sleep(QUIET).await;
    let row = Row::new(
        "Private memory of an idle server, after one run",
        Target::Within(0.1),
        memory_of(ours.pid(), PRIVATE)?,
    );
    Ok(vec![row.beside(PEER, memory_of(theirs.pid()?, PRIVATE)?)])
}
