//! `/start`. The request's `command` would launch OpenHands' own server, so it is only read for its options.

use std::{collections::BTreeMap, sync::Arc};

use lifeboat_protocol::{Action, Code, Result, action::Exec, state::RuntimeSpec};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use serde_json::Value;

use super::{SESSION_LABEL, V0_LABEL, describe, images};
use crate::{
    app::App,
    config::{Config, EngineKind},
    dialect::steps::Steps,
    http::{Caller, Json, Reply},
    idempotency, runtimes,
};

/// What the clients ask for unless they are told otherwise.
const USUAL_CLASS: &str = "sysbox-runc";
const MOST_RESOURCE_FACTOR: f64 = 64.0;
/// Takes a name and an id. Plain images lack the account, and some lack `useradd`.
const MAKE_ACCOUNT: &str = r#"grep -q "^$1:" /etc/group || echo "$1:x:$2:" >>/etc/group
grep -q "^$1:" /etc/passwd || echo "$1:x:$2:$2::/home/$1:/bin/bash" >>/etc/passwd
if [ -d /etc/sudoers.d ]; then echo "$1 ALL=(ALL) NOPASSWD:ALL" >/etc/sudoers.d/openhands; fi
chown "$2:$2" "/home/$1"
[ "$PWD" = / ] || chown -Rh "$2:$2" ."#;

#[derive(Deserialize)]
pub struct Request {
    image: Option<String>,
    /// V0's client sends a list, V1's a string.
    #[serde(default)]
    command: Value,
    working_dir: Option<String>,
    environment: Option<BTreeMap<String, String>>,
    session_id: Option<String>,
    resource_factor: Option<f64>,
    runtime_class: Option<String>,
    run_as_user: Option<Value>,
    fs_group: Option<Value>,
    image_pull_policy: Option<String>,
}

/// A user other than root.
struct Account {
    name: String,
    id: u32,
}

impl Request {
    /// Only Docker can say whether it has an image.
    fn forbids_pull(&self, config: &Config) -> bool {
        let never = self.image_pull_policy.as_ref().is_some_and(|policy| policy.eq_ignore_ascii_case("Never"));
        never && config.engine == EngineKind::Docker
    }

    /// V1's client always sends the ids of OpenHands' own image, under which another image's files cannot be written.
    fn unsupported(&self, config: &Config) -> Vec<&'static str> {
        let usual = self.image_pull_policy.as_ref().is_none_or(|policy| policy.eq_ignore_ascii_case("IfNotPresent"));
        let fields = [
            ("run_as_user", self.run_as_user.is_some()),
            ("fs_group", self.fs_group.is_some()),
            ("image_pull_policy", !usual && !self.forbids_pull(config)),
        ];
        fields.into_iter().filter_map(|(field, unheeded)| unheeded.then_some(field)).collect()
    }

    fn option(&self, name: &str) -> Option<&str> {
        let mut words = self.command.as_array()?.iter().filter_map(Value::as_str);
        words.find(|word| *word == name).and_then(|_| words.next())
    }

    fn account(&self) -> Result<Option<Account>> {
        let invalid = |rule| Code::InvalidRequest.because(format!("command: {rule}"));
        let Some(name) = self.option("--username").filter(|name| *name != "root") else { return Ok(None) };
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err(invalid("--username may have only letters, digits, `_` and `-`"));
        }
        let id = self.option("--user-id").unwrap_or("1000").parse().map_err(|_| invalid("--user-id is no number"))?;
        Ok((id != 0).then(|| Account { name: name.into(), id }))
    }

    fn spec(&self, config: &Config, session: &str) -> Result<RuntimeSpec> {
        let factor = self.resource_factor.unwrap_or(1.0);
        if !(factor > 0.0 && factor <= MOST_RESOURCE_FACTOR) {
            let rule = format!("resource_factor: must be above 0, at most {MOST_RESOURCE_FACTOR}");
            return Err(Code::InvalidRequest.because(rule));
        }
        let mut spec = RuntimeSpec { env: self.environment.clone().unwrap_or_default(), ..RuntimeSpec::default() };
        spec.labels.insert(SESSION_LABEL.into(), session.into());
        spec.labels.extend(self.command.is_array().then(|| (V0_LABEL.into(), "true".into())));
        if config.engine == EngineKind::Local {
            return Ok(spec);
        }
        spec.memory_mb = Some((config.openhands.memory_mb as f64 * factor) as u64);
        spec.cpus = Some(config.openhands.cpus * factor);
        spec.runtime_class = self.runtime_class.clone().filter(|class| !class.is_empty());
        // The clients' own values say where OpenHands' server is installed.
        let given =
            self.working_dir.as_deref().filter(|path| !["", "/openhands/code"].contains(&path.trim_end_matches('/')));
        spec.working_dir = self.option("--working-dir").or(given).map(Into::into);
        if let Some(Account { name, id }) = self.account()? {
            let home = format!("/home/{name}");
            spec.user = Some(format!("{id}:{id}"));
            spec.persist.push(home.clone());
            spec.env.extend([("HOME".into(), home), ("USER".into(), name.clone()), ("LOGNAME".into(), name)]);
        } else if self.option("--username").is_some() {
            spec.user = Some("0:0".into());
        }
        Ok(spec)
    }
}

pub async fn start(caller: Caller, Json(request): Json<Request>) -> Reply<Json<Value>> {
    caller.require_server_key()?;
    let (app, unsupported) = (caller.app.clone(), request.unsupported(&caller.app.config));
    // To its end, so that a client which gives up during a long pull finds a whole runtime when it comes back.
    let runtime = caller.app.detached(async move { launch(&app, request).await }).await?;
    let mut answer = describe(&caller, &runtime);
    if !unsupported.is_empty() {
        tracing::warn!(runtime = %runtime.id(), ?unsupported, "these fields of /start have no effect");
        answer["unsupported"] = unsupported.into();
    }
    Ok(Json(answer))
}

async fn launch(app: &Arc<App>, request: Request) -> Result<Runtime> {
    let session = request.session_id.clone().filter(|id| !id.is_empty());
    let session = session.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let mut spec = request.spec(&app.config, &session)?;
    if let Some(name) = &request.image {
        spec.image = Some(images::resolve(app, name).await?);
    }
    let image = spec.image.as_ref().unwrap_or(&app.config.image);
    if request.forbids_pull(&app.config) && app.runtimes.engine().has_image(image).await?.is_none() {
        let detail = format!("image {image} is not in the engine, and `image_pull_policy` is `Never`");
        return Err(Code::ImageUnavailable.because(detail));
    }
    let origin = idempotency::origin(&(SESSION_LABEL, &session), &spec.image);
    let may_fall_back = spec.runtime_class.as_deref() == Some(USUAL_CLASS) && !app.config.openhands.require_sysbox;
    let runtime = match runtimes::create(app, spec.clone(), Some(origin), None).await {
        Err(error) if may_fall_back && error.code == Code::EngineRefused && error.detail.contains(USUAL_CLASS) => {
            tracing::warn!(%error, session, "using the engine's own runtime class; `openhands.require_sysbox` forbids that");
            runtimes::create(app, RuntimeSpec { runtime_class: None, ..spec }, Some(origin), None).await
        }
        Err(error) if error.code == Code::IdempotencyMismatch => {
            Err(Code::Conflict
                .because(format!("the session {session} has a runtime of another image; stop that first")))
        }
        outcome => outcome,
    }?;
    runtime.wake().await?;
    if let Some(account) = request.account()?.filter(|_| runtime.record().spec.user.is_some()) {
        let once = idempotency::origin(&("account", runtime.id()), &());
        make_account(&Steps::new(app.clone(), runtime.clone(), Some(once)), account).await?;
    }
    Ok(runtime)
}

/// The user works without an account too, so a failure here fails nothing.
async fn make_account(steps: &Steps, Account { name, id }: Account) -> Result<()> {
    let argv = ["sh", "-c", MAKE_ACCOUNT, "sh", &name, &id.to_string()].map(String::from).into();
    let exec = Exec { argv, user: Some("0:0".into()), merge_output: true, ..Exec::default() };
    let made = steps.unseen("account", Action::Exec(exec)).await?;
    if made.exit_code != Some(0) {
        tracing::warn!(name, output = made.stdout, error = ?made.error, "could not finish making a user's account");
    }
    Ok(())
}
