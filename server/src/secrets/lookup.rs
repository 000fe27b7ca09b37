//! Secrets that are fetched afresh from a URL before each command. One that cannot be fetched keeps its last value.

use std::time::Duration;

use futures::future::join_all;
use lifeboat_protocol::{Action, Code, Result};

use super::{
    Entry, change,
    request::{VALUE_BYTES, check_value},
};
use crate::{
    actions::Target,
    app::App,
    mcp,
    remote::{self, Remote, describe},
};

/// The command waits for this.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Readies the secrets that `action` is to get, and returns a note for each that could not be looked up.
pub async fn prepare(app: &App, target: &Target, action: &Action) -> Result<Vec<String>> {
    if !matches!(action, Action::Run(_) | Action::Exec(_) | Action::Python(_) | Action::JobStart(_))
        && !mcp::serves(action)
    {
        return Ok(Vec::new());
    }
    let mut lookups = Vec::new();
    app.secrets.visit(target.runtime.id(), target.scope(), |scope, name, entry| match &entry.secret {
        Ok(secret) => {
            lookups.extend(secret.lookup.clone().map(|remote| (scope, name.clone(), remote, secret.value.clone())));
            Ok(())
        }
        Err(error) => Err(Code::WrongSecretKey.because(format!("the secret {name} cannot be read: {error}"))),
    })?;
    let fetched = join_all(lookups.iter().map(|(_, _, remote, _)| fetch(remote))).await;
    let mut notes = Vec::new();
    for ((scope, name, remote, last), fetched) in lookups.into_iter().zip(fetched) {
        match fetched {
            Ok(value) if last.as_ref() == Some(&value) => {}
            Ok(value) => {
                let owner = Target { conversation: scope.and(target.conversation.clone()), ..target.clone() };
                change(app, &owner, |entries| {
                    // It may have been replaced or removed meanwhile.
                    if let Some(entry) = entries.get_mut(&name)
                        && entry.secret.as_ref().is_ok_and(|secret| secret.lookup.as_ref() == Some(&remote))
                    {
                        *entry = Entry::seal(&app.vault, super::Secret { value: Some(value), lookup: Some(remote) })?;
                    }
                    Ok(())
                })
                .await?;
            }
            Err(why) => {
                let instead = if last.is_some() { "its last value was used" } else { "it is not set" };
                notes.push(format!("The secret {name} could not be looked up ({why}), so {instead}."));
            }
        }
    }
    Ok(notes)
}

async fn fetch(remote: &Remote) -> Result<String, String> {
    let request = remote::client()?.get(&remote.url).headers(remote.header_map()).timeout(TIMEOUT);
    let mut response = request.send().await.map_err(describe)?;
    if !response.status().is_success() {
        return Err(format!("the answer was {}", response.status()));
    }
    let mut body = Vec::new();
    while body.len() <= VALUE_BYTES
        && let Some(chunk) = response.chunk().await.map_err(describe)?
    {
        body.extend_from_slice(&chunk);
    }
    let value = String::from_utf8_lossy(&body);
    check_value(&value)?;
    // As `$(curl …)` would: a token that is served from a file ends with a line break.
    Ok(value.trim_end_matches(['\r', '\n']).to_owned())
}
