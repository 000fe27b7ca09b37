//! A request to a running sandbox, by somebody who has its token.

use std::{path::Path, sync::Arc};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header, request::Parts},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_core::steps::{Steps, succeeded};
use lifeboat_http::{
    App, Input, Problem, Reply,
    e2b::{SANDBOX_HEADER, TRAFFIC_TOKEN_HEADER},
    keys::Access,
};
use lifeboat_protocol::{Action, Code, Observation, Result, action::WITH_ROOTS_RIGHTS};
use lifeboat_runtime::engine::normal_path;

use crate::e2b::sandbox::{Sandbox, USUAL_HOME, USUAL_TIMEOUT, USUAL_USER, runtime_id};

const TOKEN_HEADER: &str = "x-access-token";

#[derive(Clone)]
pub struct Visit {
    pub app: Arc<App>,
    pub sandbox: Sandbox,
    /// The one that the request names, else the template's.
    pub user: String,
    pub headers: HeaderMap,
}

impl Input for Visit {}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let sandbox = Self::authenticate(app, &parts.headers)?;
        Ok(Self::begin(app, sandbox, named_user(&parts.headers), parts.headers.clone()).await?)
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn named_user(headers: &HeaderMap) -> Option<String> {
    let encoded = text(headers, header::AUTHORIZATION.as_str())?.strip_prefix("Basic ")?;
    let name_and_password = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    name_and_password.split(':').next().map(str::to_owned)
}

impl Visit {
    pub fn authenticate(app: &App, headers: &HeaderMap) -> Result<Sandbox> {
        let id = text(headers, SANDBOX_HEADER).and_then(|id| runtime_id(id).ok());
        let access =
            text(headers, TOKEN_HEADER).or(text(headers, TRAFFIC_TOKEN_HEADER)).and_then(|key| app.keys.check(key));
        let id = id.filter(|id| access == Some(Access::Runtime(*id)));
        let wrong = || Code::Unauthorized.because("the request needs an `E2b-Sandbox-Id`, and that sandbox's token");
        Sandbox::find(&app.core, id.ok_or_else(wrong)?)
    }

    pub async fn begin(app: &Arc<App>, sandbox: Sandbox, user: Option<String>, headers: HeaderMap) -> Result<Self> {
        if sandbox.is_paused() && sandbox.settings.resumes_by_itself {
            sandbox.resume(&app.core, USUAL_TIMEOUT).await?;
        }
        sandbox.check_running()?;
        let user = user.filter(|name| !name.is_empty()).unwrap_or_else(|| sandbox.settings.profile.user.clone());
        Ok(Self { app: app.clone(), sandbox, user, headers })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        text(&self.headers, name)
    }

    pub fn steps(&self) -> Steps {
        Steps::new(self.app.core.clone(), self.sandbox.runtime.clone(), None)
    }

    /// For a call whose answer has no room for a notice.
    pub async fn act(&self, action: Action) -> Result<Arc<Observation>> {
        let observation = self.steps().unseen(action.kind(), action).await?;
        succeeded(&observation).map(|()| observation)
    }

    /// A file call has no room for a notice, so a change outside the kept home is answered only once it is saved.
    pub async fn make_safe(&self, paths: &[&str]) -> Result<()> {
        let home = if self.user == USUAL_USER { USUAL_HOME } else { "/" };
        let is_kept =
            |path: &&str| Path::new(&normal_path(&self.path(path).replacen('~', home, 1))).starts_with(USUAL_HOME);
        if paths.iter().all(is_kept) || self.sandbox.runtime.await_save().await {
            return Ok(());
        }
        Err(Code::CutOff.because("the sandbox failed just after this change, which may have been lost; check it"))
    }

    /// As on E2B, a file call has root's rights, and what it makes is the user's.
    pub fn user_for_files(&self) -> Option<String> {
        Some(format!("{WITH_ROOTS_RIGHTS}{}", self.user))
    }

    /// A relative path starts at the user's home, and an empty one is where commands start.
    pub fn path(&self, path: &str) -> String {
        match path {
            "" => self.sandbox.settings.profile.cwd.clone().unwrap_or("~".into()),
            _ if path.starts_with('/') || path == "~" || path.starts_with("~/") => path.to_owned(),
            _ => format!("~/{path}"),
        }
    }
}
