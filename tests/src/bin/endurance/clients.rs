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

pub const CLIENTS: [(&str, Client); 6] = [
    ("native", |session| Box::pin(session.native(json!({"runtime": {}})))),
    ("native, on one runtime", |session| Box::pin(session.native(json!({"runtime_id": session.lasting.id})))),
    ("agent", |session| Box::pin(session.agent())),
    ("SWE-ReX", |session| Box::pin(session.swerex())),
    ("OpenHands V0, by the Remote Runtime API", |session| Box::pin(session.v0())),
    ("OpenHands V1 workspace", |session| Box::pin(session.v1())),
];

pub struct Session<'a> {
    pub api: &'a Api,
    /// A runtime that lasts the whole run.
    pub lasting: &'a Sandbox,
    pub name: &'static str,
    pub tally: &'a Tally,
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

    async fn on_a_runtime(&self, calls: &[(&str, Value)]) -> Result<()> {
        let runtime = self.create("/api/runtimes", json!({})).await?;
        self.work(&format!("/r/{}", text(&runtime, "id")), calls).await?;
        self.delete(&format!("/api/runtimes/{}", text(&runtime, "id"))).await
    }

    async fn swerex(&self) -> Result<()> {
        self.on_a_runtime(&[
            ("/create_session", json!({"session_type": "bash"})),
            ("/run_in_session", json!({"action_type": "bash", "command": COMMAND, "check": "silent"})),
            ("/execute", json!({"command": COMMAND, "shell": true})),
            ("/read_file", json!({"path": "/workspace/numbers"})),
            ("/close_session", json!({"session_type": "bash"})),
        ])
        .await
    }

    async fn v1(&self) -> Result<()> {
        let routes = ["/api/bash/execute_bash_command", "/api/bash/start_bash_command"];
        self.on_a_runtime(&routes.map(|route| (route, json!({"command": COMMAND})))).await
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
