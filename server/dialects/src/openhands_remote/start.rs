//! `/start`. The request's `command` would launch OpenHands' own server, so it is only read for its options.

use std::{collections::BTreeMap, sync::Arc};

use axum::Extension;
use lifeboat_core::{idempotency, steps::Steps};
use lifeboat_http::{App, Caller, EngineKind, Json, Reply};
use lifeboat_protocol::{Action, Code, Error, Result, action::Exec, state::RuntimeSpec};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    images,
    sessions::{SESSION_LABEL, Session, UNSUPPORTED_LABEL, V0_LABEL},
};
use crate::{openhands_v1::webhooks, settings::OpenHands};

/// What the clients ask for unless they are told otherwise.
const USUAL_CLASS: &str = "sysbox-runc";
const MOST_RESOURCE_FACTOR: f64 = 64.0;
/// Fields that Lifeboat does not know. Their names go into one label.
const MOST_UNKNOWN_FIELDS: usize = 16;
/// Takes a name and an id. Plain images lack the account, and some lack `useradd`.
const MAKE_ACCOUNT: &str = r#"grep -q "^$1:" /etc/group || echo "$1:x:$2:" >>/etc/group
grep -q "^$1:" /etc/passwd || echo "$1:x:$2:$2::/home/$1:/bin/bash" >>/etc/passwd
if [ -d /etc/sudoers.d ]; then echo "$1 ALL=(ALL) NOPASSWD:ALL" >/etc/sudoers.d/openhands; fi
chown "$2:$2" "/home/$1"
[ "$PWD" = / ] || chown -Rh "$2:$2" ."#;

#[derive(Deserialize, ToSchema)]
#[schema(as = remote::Start)]
pub struct Request {
    image: Option<String>,
    /// A list of words, or a string.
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
    #[serde(flatten)]
    #[schema(ignore)]
    unknown: BTreeMap<String, Value>,
}

/// A user other than root.
struct Account {
    name: String,
    id: u32,
}

impl Request {
    /// Only Docker can say whether it has an image.
    fn forbids_pull(&self, engine: EngineKind) -> bool {
        let never = self.image_pull_policy.as_ref().is_some_and(|policy| policy.eq_ignore_ascii_case("Never"));
        never && engine == EngineKind::Docker
    }

    /// V1's client always sends the ids of OpenHands' own image, under which another image's files cannot be written.
    fn unsupported(&self, engine: EngineKind) -> Vec<&str> {
        let usual = self.image_pull_policy.as_ref().is_none_or(|policy| policy.eq_ignore_ascii_case("IfNotPresent"));
        let is_local = engine == EngineKind::Local;
        let known = [
            ("run_as_user", self.run_as_user.is_some()),
            ("fs_group", self.fs_group.is_some()),
            ("image_pull_policy", !usual && !self.forbids_pull(engine)),
            ("image", is_local && self.image.is_some()),
            ("resource_factor", is_local && self.resource_factor.is_some()),
            ("working_dir", is_local && self.working_dir().is_some()),
            ("--username", is_local && self.option("--username").is_some()),
        ];
        let unknown = self.unknown.iter().filter(|(_, value)| !value.is_null()).map(|(field, _)| field.as_str());
        known.into_iter().filter_map(|(field, unheeded)| unheeded.then_some(field)).chain(unknown).collect()
    }

    fn working_dir(&self) -> Option<&str> {
        // The clients' own values say where OpenHands' server is installed.
        let is_the_users = |path: &&str| !["", "/openhands/code"].contains(&path.trim_end_matches('/'));
        self.option("--working-dir").or(self.working_dir.as_deref().filter(is_the_users))
    }

    fn is_of_v0(&self) -> bool {
        let starts_v1 = |word: &Value| word.as_str().is_some_and(|it| it.replace('_', "-").contains("agent-server"));
        self.command.as_array().is_some_and(|words| !words.iter().any(starts_v1))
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

    fn spec(&self, engine: EngineKind, settings: &OpenHands, session: &str) -> Result<RuntimeSpec> {
        let factor = self.resource_factor.unwrap_or(1.0);
        if !(factor > 0.0 && factor <= MOST_RESOURCE_FACTOR) {
            let rule = format!("resource_factor: must be above 0, at most {MOST_RESOURCE_FACTOR}");
            return Err(Code::InvalidRequest.because(rule));
        }
        let mut spec = RuntimeSpec { env: self.environment.clone().unwrap_or_default(), ..RuntimeSpec::default() };
        // They are the server's to read, and may hold a token.
        spec.env.retain(|name, _| !name.starts_with(webhooks::VARIABLE));
        spec.labels.insert(SESSION_LABEL.into(), session.into());
        spec.labels.extend(self.is_of_v0().then(|| (V0_LABEL.into(), "true".into())));
        if self.unknown.len() > MOST_UNKNOWN_FIELDS {
            return Err(Code::InvalidRequest.because(format!("more than {MOST_UNKNOWN_FIELDS} fields are unknown")));
        }
        self.unsupported(engine).into_iter().for_each(|field| list_as_unsupported(&mut spec, field));
        spec.runtime_class = self.runtime_class.clone().filter(|class| !class.is_empty());
        if engine == EngineKind::Local {
            return Ok(spec);
        }
        spec.memory_mb = Some((settings.memory_mb as f64 * factor) as u64);
        spec.cpus = Some(settings.cpus * factor);
        spec.sudo = Some(true);
        spec.working_dir = self.working_dir().map(Into::into);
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

pub async fn start(
    caller: Caller,
    Extension(settings): Extension<Arc<OpenHands>>,
    Json(request): Json<Request>,
) -> Reply<Json<Session>> {
    caller.require_server_key()?;
    let app = caller.app.clone();
    // To its end, so that a client which gives up during a long pull finds a whole runtime when it comes back.
    let runtime = caller.core().shutdown.detached(async move { launch(&app, &settings, request).await }).await?;
    if let Some(unsupported) = runtime.record().spec.labels.get(UNSUPPORTED_LABEL) {
        tracing::warn!(runtime = %runtime.id(), unsupported, "these fields of /start have no effect");
    }
    Ok(Json(Session::of(&caller, &runtime)))
}

fn list_as_unsupported(spec: &mut RuntimeSpec, field: &str) {
    let fields = spec.labels.entry(UNSUPPORTED_LABEL.into()).or_default();
    *fields += if fields.is_empty() { "" } else { "," };
    *fields += field;
}

/// A session's runtime is found again by its name alone, so it may not be confined as this request asks.
fn check_confined_as_asked(session: &str, asked: &RuntimeSpec, found: &RuntimeSpec) -> Result<()> {
    let differences = [
        ("runtime class", asked.runtime_class.is_some() && asked.runtime_class != found.runtime_class),
        ("user", asked.user.is_some() && asked.user != found.user),
    ];
    differences.iter().find(|(_, differs)| *differs).map_or(Ok(()), |(what, _)| Err(has_another(session, what)))
}

fn has_another(session: &str, what: &str) -> Error {
    Code::Conflict.because(format!("the session {session} has a runtime of another {what}; stop that first"))
}

async fn launch(app: &App, settings: &OpenHands, request: Request) -> Result<Runtime> {
    let session = request.session_id.clone().filter(|id| !id.is_empty());
    let session = session.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    let mut spec = request.spec(app.settings.engine, settings, &session)?;
    let receivers = webhooks::endpoints(&request.environment.clone().unwrap_or_default())?;
    if let Some(name) = request.image.as_ref().filter(|_| app.settings.engine != EngineKind::Local) {
        spec.image = Some(images::resolve(&app.core, name).await?);
    }
    let image = spec.image.as_deref().unwrap_or(app.core.runtimes.default_image());
    if request.forbids_pull(app.settings.engine)
        && app.core.runtimes.engine().images()?.has_image(image).await?.is_none()
    {
        let detail = format!("image {image} is not in the engine, and `image_pull_policy` is `Never`");
        return Err(Code::ImageUnavailable.because(detail));
    }
    let request_key = idempotency::request_key(&(SESSION_LABEL, &session), &spec.image);
    let may_fall_back = spec.runtime_class.as_deref() == Some(USUAL_CLASS) && !settings.require_sysbox;
    let mut created = app.core.runtimes.create(spec.clone(), Some(request_key), None).await;
    // An engine says that it lacks a class only by refusing it, by its name or as a whole.
    let lacks_class = |error: &Error| match error.code {
        Code::EngineRefused => error.detail.contains(USUAL_CLASS),
        code => code == Code::Unsupported,
    };
    if may_fall_back {
        spec.runtime_class = None;
        if created.as_ref().is_err_and(lacks_class) {
            list_as_unsupported(&mut spec, "runtime_class");
            created = app.core.runtimes.create(spec.clone(), Some(request_key), None).await;
        }
    }
    let runtime = created.map_err(|error| match error.code {
        Code::IdempotencyMismatch => has_another(&session, "image"),
        _ => error,
    })?;
    check_confined_as_asked(&session, &spec, &runtime.record().spec)?;
    webhooks::register(app, Some(runtime.id()), receivers).await?;
    runtime.wake().await?;
    if let Some(account) = request.account()?.filter(|_| runtime.record().spec.user.is_some()) {
        let once = idempotency::request_key(&("account", runtime.id()), &());
        make_account(&Steps::new(app.core.clone(), runtime.clone(), Some(once)), account).await?;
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
