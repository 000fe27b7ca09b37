//! Keeps a runtime in the engine that it was made in. In any other its container and volumes would seem to have been
//! removed, and recovery would start it afresh there.

use lifeboat_protocol::{Code, Error, Result};

use crate::{EngineIdentity, Record, engine::ContainerState, world::World};

impl World {
    pub(crate) async fn engine_identity(&self) -> Result<EngineIdentity> {
        let cell = self.identity.cell();
        let ask = async || Ok(EngineIdentity { name: self.engine.name().into(), id: self.engine.identity().await? });
        cell.get_or_try_init(ask).await.cloned()
    }

    /// `wrong_engine` unless the record names this engine, or the engine has the runtime's files.
    ///
    /// The files are the evidence for a record that names no engine, and for a daemon whose id has changed, as Docker's
    /// does in some upgrades.
    pub(crate) async fn check_engine(&self, record: &Record) -> Result<()> {
        if record.engine.as_ref().is_some_and(|own| own.name != self.engine.name()) {
            return Err(wrong_engine(record, format!("the {} engine", self.engine.name())));
        }
        let current = self.engine_identity().await?;
        let is_former = record.former_engines.contains(&current);
        if record.engine.as_ref() == Some(&current)
            || (!is_former && self.engine.holds(record.id, &record.container).await?)
        {
            return Ok(());
        }
        Err(wrong_engine(record, current))
    }

    /// The state of the runtime's container, and the identity of the engine, which is the runtime's own.
    pub(crate) async fn inspect_in_own_engine(&self, record: &Record) -> Result<(ContainerState, EngineIdentity)> {
        self.check_engine(record).await?;
        let state = self.engine.inspect(&record.container).await?;
        // Neither a new container nor a new identity may rest on a remembered answer.
        if !state.exists() || record.engine.as_ref().is_some_and(|own| !self.identity.holds(own)) {
            self.identity.clear();
            self.check_engine(record).await?;
        }
        Ok((state, self.engine_identity().await?))
    }
}

fn wrong_engine(record: &Record, current: impl std::fmt::Display) -> Error {
    let own = match &record.engine {
        Some(own) => format!("lives in {own}"),
        None => "has its files in another engine, or has lost them all".to_owned(),
    };
    Code::WrongEngine.because(format!(
        "runtime {} {own}, and this server uses {current}; `migrate` brings it over from its history",
        record.id
    ))
}
