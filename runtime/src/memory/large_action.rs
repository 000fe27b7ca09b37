//! An action that is too large to keep in memory while it waits or runs. It is read from the store each time that it
//! is sent.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use lifeboat_protocol::{Action, ActionId, Result};

#[async_trait]
pub trait ActionSource: Send + Sync {
    /// The whole of an action that has no outcome yet.
    async fn action(&self, id: ActionId) -> Result<Action>;
}

#[derive(Clone)]
pub struct LargeAction {
    pub bytes: usize,
    pub source: Arc<dyn ActionSource>,
}

impl fmt::Debug for LargeAction {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes in the store", self.bytes)
    }
}

/// Empties the fields that can be long. What is left says where the action queues, and whether it may be replayed.
pub fn reduce_to_outline(action: &mut Action) {
    fn empty<T: Default>(field: &mut T) {
        *field = T::default();
    }
    match action {
        Action::Run(run) => empty(&mut run.command),
        Action::Input(input) => empty(&mut input.text),
        Action::Python(python) => {
            empty(&mut python.code);
            empty(&mut python.env);
        }
        Action::ProcessStart(process) => {
            empty(&mut process.argv);
            empty(&mut process.env);
        }
        Action::ProcessInput(input) => empty(&mut input.base64),
        Action::Write(write) => empty(&mut write.content),
        Action::Insert(insert) => empty(&mut insert.text),
        Action::Edit(edit) => {
            empty(&mut edit.old);
            empty(&mut edit.new);
        }
        Action::Exec(exec) => {
            empty(&mut exec.argv);
            empty(&mut exec.env);
            empty(&mut exec.stdin);
            empty(&mut exec.stdin_base64);
        }
        Action::JobStart(job) => {
            empty(&mut job.command);
            empty(&mut job.env);
        }
        _ => {}
    }
}
