//! One session of each kind of client: it makes a sandbox, works in it, and deletes it.

use std::time::Duration;

use anyhow::ensure;
use futures::future::LocalBoxFuture;
use lifeboat_tests::{
    Api, Replied, Result, Sandbox, Value,
    docker::DEBIAN,
    eventually_some, json,
    model::{KEY, Model, terminal},
    text,
};
use reqwest::Method;
use tokio::time::sleep;

use crate::Tally;

const STEPS: usize = 40;
const PAUSE: Duration = Duration::from_millis(150);
const COMMAND: &str = "seq 2000 | tee numbers; sleep 0.1";

type Client = for<'a> fn(&'a Session<'a>) -> LocalBoxFuture<'a, Result<()>>;

pub const CLIENTS: [(&str, Client); 9] = [
    ("native", |session| Box::pin(session.native(json!({"runtime": {}})))),
    ("native, on one runtime", |session| Box::pin(session.native(json!({"runtime_id": session.lasting.id})))),
    ("agent", |session| Box::pin(session.agent())),
    ("SWE-ReX", |session| Box::pin(session.swerex())),
    ("OpenHands V0, by the Remote Runtime API", |session| Box::pin(session.v0())),
    ("OpenHands V1 workspace", |session| Box::pin(session.v1())),
    ("rewinds, checkpoints and pooled forks", |session| Box::pin(session.history())),
    ("side services", |session| Box::pin(session.project())),
    ("a network policy", |session| Box::pin(session.policy())),
];

pub struct Session<'a> {
    pub api: &'a Api,
    /// A runtime that lasts the whole run.
    pub lasting: &'a Sandbox,
    pub name: &'static str,
    pub tally: &'a Tally,
}

fn run(command: &str) -> Value {
    json!({"kind": "run", "command": command})
}

impl Session<'_> {
    /// Resends while the server is away. A fault may show in the answer, but never as an internal error.
    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<(u16, Value)> {
        let id = uuid::Uuid::new_v4().to_string();
        let reply = eventually_some(path, async || {
            let request = self.api.request(method.clone(), path).json(body);
            request.header("idempotency-key", &id).header("x-request-id", &id).reply().await.map(Some)
        })
        .await?;
        ensure!(reply.status != 500 && !reply.text().contains("\"internal\""), "{path}: {}", reply.text());
        self.tally.count(format!("{}: answered {}", self.name, reply.status));
        sleep(PAUSE).await;
        Ok((reply.status, reply.json()))
    }

    /// A fault can meet a container that is being made.
    async fn create(&self, path: &str, body: Value) -> Result<Value> {
        eventually_some(path, async || {
            let (status, made) = self.call(Method::POST, path, &body).await?;
            Ok((status < 300).then_some(made))
        })
        .await
    }

    async fn work(&self, base: &str, calls: &[(&str, Value)]) -> Result<()> {
        for (route, body) in calls.iter().cycle().take(STEPS) {
            self.call(Method::POST, &format!("{base}{route}"), body).await?;
        }
        Ok(())
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.call(Method::DELETE, path, &json!({})).await.map(drop)
    }

    async fn native(&self, request: Value) -> Result<()> {
        let path = format!("/api/conversations/{}", text(&self.create("/api/conversations", request).await?, "id"));
        // One that never reads, and then hangs up.
        let _follower =
            self.api.request(Method::GET, &format!("{path}/log")).header("accept", "text/event-stream").send().await;
        let actions = [
            json!({"kind": "run", "command": COMMAND}),
            json!({"kind": "exec", "argv": ["sh", "-c", COMMAND]}),
            json!({"kind": "python", "code": "sum(range(1000))"}),
            json!({"kind": "write", "path": "note", "content": "one"}),
            json!({"kind": "edit", "path": "note", "old": "one", "new": "two"}),
            json!({"kind": "run", "command": "yes", "timeout": 0.02}),
            json!({"kind": "job_start", "job": "counter", "command": COMMAND}),
            json!({"kind": "job_wait", "job": "counter"}),
        ];
        self.work(&path, &actions.map(|action| ("/actions", action))).await?;
        self.delete(&path).await
    }

    async fn agent(&self) -> Result<()> {
        let model = Model::start((0..STEPS).map(|step| terminal(&format!("{COMMAND}; echo {step}")))).await?;
        model.refuse(429, "Rate limit reached", Some(1));
        model.refuse(503, "Overloaded", None);
        let agent = json!({"llm": model.llm(KEY), "tools": [{"name": "terminal"}]});
        let made =
            self.create("/api/conversations", json!({"agent": agent, "autotitle": false, "runtime": {}})).await?;
        let path = format!("/api/conversations/{}", text(&made, "id"));
        self.call(Method::POST, &format!("{path}/events"), &json!({"content": "go", "run": true})).await?;
        let status = eventually_some("the run ends", async || {
            let (_, state) = self.call(Method::GET, &path, &json!({})).await?;
            Ok(Some(text(&state, "execution_status").to_owned()).filter(|status| status != "running"))
        });
        self.tally.count(format!("agent: runs that ended as `{}`", status.await?));
        self.delete(&path).await
    }

    /// Each round adds a megabyte to the lasting runtime's history too, which must thin it out.
    async fn history(&self) -> Result<()> {
        let scramble = run("head -c 1000000 /dev/urandom > noise");
        let path = format!("/api/runtimes/{}", text(&self.create("/api/runtimes", json!({})).await?, "id"));
        for _ in 0..STEPS / 8 {
            self.call(Method::POST, &format!("{}/actions", self.lasting.path), &scramble).await?;
            let (_, first) = self.call(Method::POST, &format!("{path}/actions"), &scramble).await?;
            self.call(Method::POST, &format!("{path}/actions"), &scramble).await?;
            self.call(Method::POST, &format!("{path}/rewind"), &json!({"action_id": first["action_id"]})).await?;
        }
        let checkpoint = self.create(&format!("{path}/checkpoints"), json!({})).await?;
        let fork = json!({"checkpoint": checkpoint["id"]});
        self.call(Method::PUT, "/api/pools/forks", &json!({"size": 1, "runtime": fork})).await?;
        self.delete(&path).await?;
        for _ in 0..2 {
            self.on_a_runtime(fork.clone(), &[("/api/actions", run(COMMAND))]).await?;
        }
        self.delete(&format!("/api/checkpoints/{}", text(&checkpoint, "id"))).await
    }

    async fn project(&self) -> Result<()> {
        let runtime = |container| json!({"image": DEBIAN, "as_docker": true, "container": container});
        let service = |container| json!({"runtime": runtime(container), "networks": {"own": []}});
        let shop = json!({"command": ["python3", "-m", "http.server", "8080", "-d", "/srv"]});
        let services = json!({"main": service(json!({})), "shop": service(shop)});
        let spec = json!({"main": "main", "services": services, "networks": {"own": {}}});
        let project = self.create("/api/projects", spec).await?;
        let main = format!("/api/runtimes/{}", text(&project["services"]["main"], "id"));
        self.work(&main, &[("/actions", run("curl --silent --max-time 1 shop:8080 > page"))]).await?;
        self.delete(&format!("/api/projects/{}", text(&project, "id"))).await
    }

    /// The server itself is the one origin that is allowed.
    async fn policy(&self) -> Result<()> {
        let fetch = |url: &str| ("/api/actions", run(&format!("curl --silent --noproxy '' --max-time 5 {url}")));
        let spec = json!({"network": {"allow": [self.api.url.trim_start_matches("http://")]}});
        self.on_a_runtime(spec, &[fetch(&format!("{}/alive", self.api.url)), fetch("http://refused.test/")]).await
    }

    async fn on_a_runtime(&self, spec: Value, calls: &[(&str, Value)]) -> Result<()> {
        let runtime = self.create("/api/runtimes", spec).await?;
        self.work(&format!("/r/{}", text(&runtime, "id")), calls).await?;
        self.delete(&format!("/api/runtimes/{}", text(&runtime, "id"))).await
    }

    async fn swerex(&self) -> Result<()> {
        self.on_a_runtime(
            json!({}),
            &[
                ("/create_session", json!({"session_type": "bash"})),
                ("/run_in_session", json!({"action_type": "bash", "command": COMMAND, "check": "silent"})),
                ("/execute", json!({"command": COMMAND, "shell": true})),
                ("/read_file", json!({"path": "/workspace/numbers"})),
                ("/close_session", json!({"session_type": "bash"})),
            ],
        )
        .await
    }

    async fn v1(&self) -> Result<()> {
        let routes = ["/api/bash/execute_bash_command", "/api/bash/start_bash_command"];
        self.on_a_runtime(json!({}), &routes.map(|route| (route, json!({"command": COMMAND})))).await
    }

    async fn v0(&self) -> Result<()> {
        let session = uuid::Uuid::new_v4().to_string();
        let runtime = self.create("/start", json!({"image": DEBIAN, "session_id": session})).await?;
        let action = |action, args| ("/execute_action", json!({"action": {"action": action, "args": args}}));
        let actions = [action("run", json!({"command": COMMAND})), action("read", json!({"path": "/etc/passwd"}))];
        self.work(&format!("/r/{}", text(&runtime, "runtime_id")), &actions).await?;
        self.call(Method::POST, "/stop", &json!({"runtime_id": runtime["runtime_id"]})).await.map(drop)
    }
}
