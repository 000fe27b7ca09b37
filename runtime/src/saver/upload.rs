//! An upload in the history's account. It changes files as an action does, but has no outcome to be stored with.

use std::sync::Arc;

use futures::future::BoxFuture;
use lifeboat_history::Change;
use lifeboat_protocol::{ActionId, Result, text};
use tokio::time::Instant;
use uuid::Uuid;

use super::Saver;
use crate::{link::pipe::UploadAccount, policy::unsaved::Work};

const SHOWN_PATH_BYTES: usize = 100;

/// One that is dropped counts too, as a part of an archive may have been unpacked.
pub struct Upload {
    saver: Arc<Saver>,
    id: ActionId,
}

impl Upload {
    pub fn begin(saver: Arc<Saver>, path: &str) -> Self {
        let id = Uuid::now_v7().into();
        let work =
            Work { summary: format!("an upload to `{}`", text::head(path, SHOWN_PATH_BYTES)), starts_processes: false };
        saver.update(|unsaved| unsaved.begin_work(id, work, Instant::now()));
        Self { saver, id }
    }

    fn end(&self) -> Option<Change> {
        self.saver.update(|unsaved| unsaved.end_work(self.id, true, Instant::now())).flatten()
    }
}

impl UploadAccount for Upload {
    /// Ends once a later server would know that it may be unsaved.
    fn finish(self: Box<Self>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let Some(change) = self.end() else { return Ok(()) };
            let recorded = self.saver.world.history.record(&change).await;
            recorded.map_err(|error| error.code.because(format!("the upload was written, but not recorded: {error}")))
        })
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.end();
    }
}
