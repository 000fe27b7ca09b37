//! The `env` of a runtime or a checkpoint. People put credentials there, so it is stored sealed, apart from the record.
//!
//! One that another key sealed stays in the store as it is, in case that key comes back.

use std::collections::BTreeMap;

use lifeboat_protocol::{Code, Result, RuntimeId, state::RuntimeSpec};
use lifeboat_runtime::Record;
use lifeboat_store::{Write, encode};
use uuid::Uuid;

use super::Secrets;
use crate::vault::Sealed;

const DOCUMENT: &str = "environment";

impl Secrets {
    /// Takes `env` out of `spec`, into a write for the same commit. The document is deleted with its `owner`.
    pub(crate) fn seal_environment(&self, id: Uuid, owner: Option<Uuid>, spec: &mut RuntimeSpec) -> Result<Vec<Write>> {
        let env = std::mem::take(&mut spec.env);
        if env.is_empty() {
            return Ok(Vec::new());
        }
        Ok(vec![Write::document(DOCUMENT, id, owner, &self.vault.seal_json(&env)?)?])
    }

    /// Puts it back.
    pub(crate) async fn open_environment(&self, id: Uuid, spec: &mut RuntimeSpec) -> Result<()> {
        let sealed: Option<Sealed<BTreeMap<String, String>>> = self.store.document(DOCUMENT, &id.to_string()).await?;
        if let Some(sealed) = sealed {
            let unreadable = |error| Code::WrongSecretKey.because(format!("the `env` of {id} cannot be read: {error}"));
            spec.env = self.vault.open_json(&sealed).map_err(unreadable)?;
        }
        Ok(())
    }

    pub(crate) fn delete_environment(id: Uuid) -> Write {
        Write::DeleteDocument { kind: DOCUMENT, key: id.to_string() }
    }

    /// The only way in which a record is stored.
    pub(crate) fn put_record(&self, mut record: Record) -> Result<Vec<Write>> {
        let mut writes = self.seal_environment(record.id.0, Some(record.id.0), &mut record.spec)?;
        writes.push(Write::PutRuntime { id: record.id, record: encode(&record)? });
        Ok(writes)
    }

    /// Each with its `env`. Call it before any supervisor runs.
    pub(crate) async fn stored_records(&self) -> Result<Vec<Record>> {
        let mut records: Vec<Record> = self.store.runtimes().await?;
        for record in &mut records {
            // Release 0.1.0 kept it in the record.
            if !record.spec.env.is_empty() {
                if let Err(error) = self.store.commit(self.put_record(record.clone())?).await {
                    tracing::warn!(%error, runtime = %record.id, "its `env` stays in the clear until it is next stored");
                }
                continue;
            }
            match self.open_environment(record.id.0, &mut record.spec).await {
                Err(error) if error.code == Code::WrongSecretKey => {
                    tracing::error!(%error, "commands that would get it are refused");
                    self.runtimes.lock().entry(record.id).or_default().environment_fault = Some(error);
                }
                opened => opened?,
            }
        }
        Ok(records)
    }

    /// A command or a fork without the runtime's variables would do something else than was meant.
    pub(crate) fn check_environment(&self, runtime: RuntimeId) -> Result<()> {
        self.with(runtime, |known| known.environment_fault.clone()).map_or(Ok(()), Err)
    }
}
