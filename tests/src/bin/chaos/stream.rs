//! One conversation's stream of actions, and what its caller was told of each.

use std::{cell::RefCell, ops::RangeInclusive, time::Duration};

use lifeboat_tests::{Api, Context, Replied, Reply, Result, Sandbox, Value, eventually_some, json, text};
use reqwest::{Method, RequestBuilder};

/// A caller turns to the other replica after this long, as a load balancer would.
const FAILOVER: Duration = Duration::from_secs(10);
/// A file outside the kept paths.
const OUTSIDE: &str = "/opt/installed";
/// What an action prints if it finds that file missing.
pub const OUTSIDE_WAS_LOST: &str = "lost";

pub struct Stream {
    pub sandbox: Sandbox,
    apis: Vec<Api>,
    /// By line. Null where recovery gave up.
    pub answers: RefCell<Vec<Value>>,
    /// The lines that had no answer yet when a backup was begun, and were sent before it was restored.
    pub rolled_back: RefCell<Vec<RangeInclusive<usize>>>,
    /// The lines that were not known to be saved when the runtime was wiped.
    pub wiped: RefCell<Vec<RangeInclusive<usize>>>,
}

/// The sleeps keep each action under way for a while, both before and after its effect.
pub fn action_for(line: usize) -> Value {
    let look = format!("[ -e {OUTSIDE} ] || {{ touch {OUTSIDE}; echo {OUTSIDE_WAS_LOST}; }}");
    let script = format!("sleep 0.02; echo {line} >> lines; {look}; sleep 0.02");
    match line % 2 {
        0 => json!({"kind": "run", "command": script}),
        _ => json!({"kind": "exec", "argv": ["sh", "-c", script]}),
    }
}

/// The line that a logged action appends.
pub fn line_of(action: &Value) -> Option<usize> {
    let script = action["command"].as_str().or(action["argv"][2].as_str())?;
    script.split_once(" >> lines")?.0.rsplit(' ').next()?.parse().ok()
}

impl Stream {
    pub async fn open(apis: &[Api], spec: Value) -> Result<Self> {
        let sandbox = apis[0].conversation(spec).await?;
        sandbox.upload(OUTSIDE, "").await?;
        Ok(Self {
            sandbox,
            apis: apis.to_vec(),
            answers: RefCell::default(),
            rolled_back: RefCell::default(),
            wiped: RefCell::default(),
        })
    }

    /// The line that is being sent.
    pub fn position(&self) -> usize {
        self.answers.borrow().len()
    }

    /// Waits until a line that is sent from now on has been saved. Every line before the one returned is in the history.
    pub async fn first_unsaved_line(&self) -> Result<usize> {
        let now = self.position();
        eventually_some("a later line is saved", async || {
            let answered = self.position();
            let runtime =
                self.resend("get", |api| api.request(Method::GET, &self.sandbox.runtime_path())).await?.ok()?;
            let unsaved = runtime["unsaved_actions"].as_u64().context("no count")? as usize;
            let answers = self.answers.borrow();
            let mut completed = (0..answered).rev().filter(|line| answers[*line]["status"] == "completed");
            Ok(completed.nth(unsaved).filter(|saved| *saved > now).map(|saved| saved + 1))
        })
        .await
    }

    /// Goes on until an action that was sent after the last fault has completed.
    pub async fn send_until(&self, faults_are_over: impl Fn() -> bool) -> Result<()> {
        loop {
            let is_last = faults_are_over();
            let line = self.position();
            let request = |api| Sandbox { api, ..self.sandbox.clone() }.action(&action_for(line));
            let reply = self.resend(&line.to_string(), request).await?;
            let answer =
                if reply.json()["code"] == "runtime_disconnected" { Value::Null } else { reply.expect(200)? };
            let is_done = is_last && answer["status"] == "completed";
            self.answers.borrow_mut().push(answer);
            if is_done {
                return Ok(());
            }
        }
    }

    /// Sends a request again for as long as the server is away, as a careful client does.
    pub async fn resend(&self, key: &str, request: impl Fn(Api) -> RequestBuilder) -> Result<Reply> {
        let mut apis = self.apis.iter().cycle().skip(self.position() / 2);
        let call = async || {
            let request = request(apis.next().context("no server")?.clone()).header("idempotency-key", key);
            let reply = if self.apis.len() == 1 { request } else { request.timeout(FAILOVER) }.reply().await?;
            let is_away =
                reply.status == 503 && matches!(text(&reply.json(), "code"), "shutting_down" | "replica_lost");
            Ok((!is_away).then_some(reply))
        };
        eventually_some(&format!("request {key} of {} is answered", self.sandbox.path), call).await
    }
}
