//! Two replicas on a PostgreSQL of their own, and the faults that they must outlive.

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Context, Postgres, TestServer, eventually, server::Builder};

/// Each method returns with the roles settled, and the fields true to their names.
pub struct Replicas {
    pub holder: TestServer,
    pub standby: TestServer,
    pub postgres: Postgres,
}

impl Replicas {
    pub async fn start(settings: Builder) -> Result<Self> {
        Self::start_each(settings.clone(), settings).await
    }

    pub async fn start_each(holder: Builder, standby: Builder) -> Result<Self> {
        let postgres = Postgres::start().await?;
        let database = ["--database-url", &postgres.url()];
        let holder = holder.flags(&database).start().await?;
        eventually("the first replica holds the lease", async || holds(&holder).await).await?;
        Ok(Self { holder, standby: standby.flags(&database).start().await?, postgres })
    }

    /// Waits for the standby to take the lease. The former holder is left as it is.
    pub async fn takeover(&mut self) -> Result<()> {
        eventually("the standby takes over", async || holds(&self.standby).await).await?;
        std::mem::swap(&mut self.holder, &mut self.standby);
        Ok(())
    }

    /// On an overloaded machine a short lease can change hands by itself.
    pub async fn settle(&mut self) -> Result<()> {
        eventually("one replica holds the lease", async || {
            let roles = (holds(&self.holder).await?, holds(&self.standby).await?);
            if roles == (false, true) {
                std::mem::swap(&mut self.holder, &mut self.standby);
            }
            Ok(roles.0 != roles.1)
        })
        .await
    }

    /// On a busy machine some threads run on for a moment after the signal.
    pub async fn freeze_holder(&self) -> Result<()> {
        signal(&self.holder, Signal::STOP)?;
        eventually("the holder is frozen", async || crate::process::is_stopped(self.holder.pid())).await
    }

    /// Wakes a holder that was replaced while frozen, and waits until it has started afresh.
    pub async fn thaw(&mut self) -> Result<()> {
        let server = &self.standby;
        let before = self.standby.output().len();
        signal(server, Signal::CONT)?;
        let restarted = || server.output()[before..].contains("started afresh");
        eventually("the woken replica has started afresh", async || Ok(restarted())).await?;
        self.settle().await
    }
}

pub async fn holds(server: &TestServer) -> Result<bool> {
    Ok(server.get("/health").await?.header("lifeboat-role") == "holder")
}

fn signal(server: &TestServer, signal: Signal) -> Result<()> {
    Ok(kill_process(Pid::from_raw(server.pid().try_into()?).context("no pid")?, signal)?)
}
