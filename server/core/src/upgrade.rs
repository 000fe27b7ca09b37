//! Seals or hides, once, what release 0.1.0 stored in the clear. Each step may be repeated, so a start that is cut off
//! loses nothing. Runtimes and checkpoints are sealed as they are loaded, before this.

use std::sync::Arc;

use lifeboat_protocol::{ConversationId, Result, RuntimeId, secret::HIDDEN};
use lifeboat_store::{ConversationQuery, Write, decode, encode};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{Core, conversation::Setup};

/// Its presence says that the work is done.
const MARK: &str = "upgrade";
const MARK_KEY: &str = "sealed";
/// The history of commands, which had them as they were typed.
const COMMANDS: &str = "v1_command";
const EVENTS_IN_A_PAGE: u32 = 1000;

/// Takes the credentials out of what a dialect stored to show it. Only the dialect knows where they are.
pub struct Hiders {
    pub agent: fn(&mut Value),
    pub skills: fn(&mut Value),
    pub workspace: fn(&mut Value),
}

pub async fn hide_stored_secrets(core: &Core, hiders: &Hiders) -> Result<()> {
    if core.store.document::<bool>(MARK, MARK_KEY).await?.is_some() {
        return Ok(());
    }
    seal_intents(core).await?;
    let runtimes = core.runtimes.list();
    for runtime in &runtimes {
        mask_commands(core, runtime.id(), runtime.id().0).await?;
    }
    let conversations = core.conversations.select(&ConversationQuery::default()).await?;
    for &id in &conversations {
        hide_in_conversation(core, id, hiders).await?;
        hide_in_log(core, id, hiders).await?;
        core.conversations.evict_unused().await;
    }
    if !(runtimes.is_empty() && conversations.is_empty() && core.checkpoints.list().is_empty()) {
        core.store.erase_freed().await?;
    }
    core.store.commit(vec![Write::document(MARK, MARK_KEY, None, &true)?]).await
}

async fn seal_intents(core: &Core) -> Result<()> {
    for id in core.store.unfinished_actions().await? {
        let Some(stored) = core.store.intent(id).await? else { continue };
        let mut intent: Value = decode(&stored)?;
        let given = intent["action"].clone();
        if !hide_variables(&mut intent["action"]) {
            continue;
        }
        // One that spelt out a secret is sealed whole already.
        if intent["sealed"].is_null() {
            intent["sealed"] = json!(core.vault.seal_json(&given)?);
        }
        core.store.commit(vec![Write::ReplaceIntent(id, encode(&intent)?)]).await?;
    }
    Ok(())
}

/// True if the action has any.
fn hide_variables(action: &mut Value) -> bool {
    let Some(env) = action.get_mut("env").and_then(Value::as_object_mut) else { return false };
    env.values_mut().for_each(|value| *value = HIDDEN.into());
    !env.is_empty()
}

async fn mask_commands(core: &Core, runtime: RuntimeId, owner: Uuid) -> Result<()> {
    let masker = core.secrets.input_masker(runtime, None);
    for mut command in core.store.documents::<Value>(COMMANDS, &format!("{owner}/")).await? {
        if let Some(Value::String(text)) = command.pointer_mut("/request/command")
            && masker.finds(text)
        {
            masker.mask(text);
            let key = format!("{owner}/{}", command["id"].as_str().unwrap_or_default());
            core.store.commit(vec![Write::document(COMMANDS, key, Some(owner), &command)?]).await?;
        }
    }
    Ok(())
}

async fn hide_in_conversation(core: &Core, id: ConversationId, hiders: &Hiders) -> Result<()> {
    let conversation = core.conversations.get(id).await?;
    mask_commands(core, conversation.runtime_id, id.0).await?;
    let mut change = conversation.begin().await?;
    let mut workspace = Value::Object((*change.state.workspace).clone());
    (hiders.workspace)(&mut workspace);
    let mut is_changed = workspace.as_object() != Some(&change.state.workspace);
    if let Value::Object(workspace) = workspace {
        change.state.workspace = Arc::new(workspace);
    }
    if let Some(before) = conversation.snapshot().setup {
        let mut setup = Setup::clone(&before);
        (hiders.agent)(&mut setup.shown);
        (hiders.skills)(&mut setup.skills);
        if setup.shown != before.shown || setup.skills != before.skills {
            is_changed = true;
            change.set_setup(setup)?;
        }
    }
    if is_changed { change.commit().await } else { Ok(()) }
}

async fn hide_in_log(core: &Core, conversation: ConversationId, hiders: &Hiders) -> Result<()> {
    let mut seq = 0;
    loop {
        let page = core.store.events(conversation, seq, EVENTS_IN_A_PAGE).await?;
        if page.is_empty() {
            return Ok(());
        }
        let mut writes = Vec::new();
        for stored in page {
            seq += 1;
            if let Some(payload) = hidden_event(&stored, hiders)? {
                writes.push(Write::ReplaceEvent { conversation, seq, payload });
            }
        }
        if !writes.is_empty() {
            core.store.commit(writes).await?;
        }
    }
}

/// `None` if the event has nothing to hide. Most have not, and are not parsed.
fn hidden_event(stored: &[u8], hiders: &Hiders) -> Result<Option<Vec<u8>>> {
    let text = String::from_utf8_lossy(stored);
    if !text.contains(r#""env":{"#) && !text.contains(r#""kind":"setting""#) {
        return Ok(None);
    }
    let mut event: Value = decode(stored)?;
    if event["kind"] == "setting" && event["name"] == "agent" {
        (hiders.agent)(&mut event["value"]);
    } else if event["kind"] != "action" || !hide_variables(&mut event["action"]) {
        return Ok(None);
    }
    encode(&event).map(Some)
}
