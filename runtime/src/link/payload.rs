//! Takes the long part out of an action, so that a guest need never hold it in memory.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Action,
    action::{Exec, Write},
    limits::INLINE_PAYLOAD_BYTES,
    message::{Plan, Start},
};

/// The `Start` without its payload, and the payload. `None` if the action is short, or has no such part.
pub(super) fn split(start: &Start) -> Option<(Start, Cow<'_, [u8]>)> {
    let is_long = |text: &String| text.len() > INLINE_PAYLOAD_BYTES;
    let (action, payload) = match &start.action {
        Action::Write(write) if is_long(&write.content) => {
            let rest = Write { path: write.path.clone(), content: String::new(), user: write.user.clone(), ..*write };
            (Action::Write(rest), Cow::from(write.content.as_bytes()))
        }
        Action::Exec(exec) if exec.stdin.iter().chain(&exec.stdin_base64).any(is_long) => {
            let stdin = match &exec.stdin_base64 {
                Some(encoded) => Cow::from(BASE64_STANDARD.decode(encoded).ok()?),
                None => Cow::from(exec.stdin.as_ref()?.as_bytes()),
            };
            let rest = Exec {
                argv: exec.argv.clone(),
                stdin: None,
                stdin_base64: None,
                cwd: exec.cwd.clone(),
                env: exec.env.clone(),
                user: exec.user.clone(),
                ..*exec
            };
            (Action::Exec(rest), stdin)
        }
        _ => return None,
    };
    let plan = Plan { payload_bytes: Some(payload.len() as u64), ..start.plan.clone() };
    Some((Start { action, plan, ..*start }, payload))
}
