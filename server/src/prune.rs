//! `lifeboat prune`: removes orphans on request. It changes no store, so a server may be running.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Context;
use lifeboat_cli::terminal;
use lifeboat_core::orphans;
use lifeboat_history::remove_unknown_space;
use lifeboat_runtime::engine::{Engine, Owner};
use lifeboat_store::Store;
use uuid::Uuid;

use crate::{
    app,
    config::{Config, Flags},
    history,
};

#[derive(clap::Args)]
pub struct Prune {
    /// The orphans to remove, with all their files. With none, they are only listed
    #[arg(value_name = "ID")]
    ids: Vec<Uuid>,
    /// Remove every orphan. Never do this on a backup while the real server is in use
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    #[command(flatten)]
    flags: Flags,
}

pub struct Orphans {
    pub owners: BTreeSet<Owner>,
    engine: Arc<dyn Engine>,
    store: Arc<Store>,
}

/// `None` if there is no store yet.
pub async fn find(config: &Config) -> anyhow::Result<Option<Orphans>> {
    let Some(store) = app::read_only_store(config).await? else { return Ok(None) };
    let engine = app::engine_of(config, &store).await?;
    Ok(Some(Orphans { owners: orphans::find(&store, &*engine).await?, engine, store: Arc::new(store) }))
}

impl Prune {
    pub async fn run(self) -> anyhow::Result<()> {
        let config = Config::load(&self.flags)?;
        let Orphans { owners, engine, store } =
            find(&config).await?.context("there is no store; check --data-dir or --database-url")?;
        if owners.is_empty() && self.ids.is_empty() {
            return terminal::print_line("There are no orphans.");
        }
        if self.ids.is_empty() && !self.all {
            owners.iter().try_for_each(|owner| terminal::print_line(&owner.to_string()))?;
            eprintln!("Nothing was removed. Name the ids to remove, or pass --all.");
            return Ok(());
        }
        if let Some(id) = self.ids.iter().find(|id| owners.iter().all(|owner| owner.id() != **id)) {
            anyhow::bail!("{id} is no orphan, so nothing was removed; `lifeboat rm` deletes what the server knows");
        }
        let (packs, catalog) = history::parts(&config, store).await?;
        for owner in owners.into_iter().filter(|owner| self.all || self.ids.contains(&owner.id())) {
            // The engine's part goes last, since that is what an orphan is found by.
            remove_unknown_space(&catalog, &*packs, owner.id())
                .await
                .with_context(|| format!("cannot remove {owner}"))?;
            engine.remove(owner).await.with_context(|| format!("cannot remove {owner}"))?;
            terminal::print_line(&format!("Removed {owner}"))?;
        }
        Ok(())
    }
}
