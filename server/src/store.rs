//! `lifeboat store`: the data directory's SQLite store as a whole.

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use lifeboat_core::{history_store::StoredPacks, vault::Vault};
use lifeboat_history::{Folder, Objects, list_packs};
use lifeboat_store::{DatabaseUrl, Store, StoreCopy};

use crate::{
    config::keys,
    config::{Config, Flags},
    history,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the store to a new FILE, and the file history to FILE.history/, while a server may be using it
    Backup {
        file: PathBuf,
        #[command(flatten)]
        location: StoreLocation,
    },
    /// Copy a stopped server's store into an empty PostgreSQL database
    Copy {
        // Text, because clap would print a value that it could not parse.
        /// The database, as postgres://user:password@host/database
        #[arg(long, value_name = "URL", env = "LIFEBOAT_DATABASE_URL", hide_env_values = true)]
        to: Option<String>,
        #[command(flatten)]
        location: StoreLocation,
    },
}

#[derive(clap::Args)]
pub struct StoreLocation {
    /// Where the store is [default: ~/.local/share/lifeboat]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "LIFEBOAT_CONFIG")]
    config: Option<PathBuf>,
}

impl StoreLocation {
    fn settings(self) -> anyhow::Result<Config> {
        crate::settings(&Flags { data_dir: self.data_dir, config: self.config, ..Flags::default() })
    }
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Backup { file, location } => backup(&location.settings()?, file).await,
            Self::Copy { to, location } => {
                let to = to.context("name the database with --to or LIFEBOAT_DATABASE_URL")?;
                copy(&location.settings()?, to.parse().map_err(|why| anyhow!("--to {why}"))?).await
            }
        }
    }
}

async fn backup(config: &Config, file: PathBuf) -> anyhow::Result<()> {
    anyhow::ensure!(config.database_url.is_none(), "database_url is set; back up PostgreSQL with `pg_dump`");
    let mut folder = file.clone().into_os_string();
    folder.push(".history");
    let folder = Folder(std::path::absolute(folder)?);
    anyhow::ensure!(!file.exists(), "cannot back up to {}: it exists already", file.display());
    // The bulk goes first, so that little time passes between the database's moment and the copying of its last packs.
    copy_packs(config, &folder).await?;
    lifeboat_store::backup(&config.data_dir, &file).await?;
    copy_packs(config, &folder).await.inspect_err(|_| _ = std::fs::remove_file(&file))?;
    println!("Wrote {}, and the sandboxes' files to {folder}. They hold no keys.", file.display());
    Ok(())
}

/// Those that `to` lacks.
async fn copy_packs(config: &Config, to: &Folder) -> anyhow::Result<()> {
    let Some(store) = Store::read_only(&config.data_dir).await? else { return Ok(()) };
    let (packs, catalog) = history::parts(config, Arc::new(store)).await?;
    let present = HashSet::<_>::from_iter(list_packs(&catalog, to).await?);
    for pack in list_packs(&catalog, &*packs).await?.into_iter().filter(|pack| !present.contains(pack)) {
        // It may have been collected meanwhile.
        if let Some(bytes) = packs.get(pack, None).await? {
            to.put(pack, bytes).await?;
        }
    }
    Ok(())
}

async fn copy(config: &Config, url: DatabaseUrl) -> anyhow::Result<()> {
    let source = StoreCopy::of(&config.data_dir).await?;
    let (shared_key, key_source) = keys::shared_secret_key(config)?;
    let vault = Vault::new(&shared_key, source.store.salt(), key_source.to_string());
    let inherited = keys::secret_key_in_file(config)?.map(|key| vault.inherit(&key)).transpose()?;
    // With no `url`, a server on PostgreSQL keeps the history's packs there.
    let (packs, catalog) =
        history::parts(&Config { database_url: None, ..config.clone() }, source.store.clone()).await?;
    let moved = if config.history.url.is_none() { list_packs(&catalog, &*packs).await? } else { Vec::new() };
    let read = async |pack| Ok(packs.get(pack, None).await?.map(|bytes| StoredPacks::write(pack, bytes)));
    let changes = stream::iter(inherited.map(Ok)).chain(stream::iter(moved).map(Ok).try_filter_map(read));
    for (table, rows) in source.to(url.clone(), changes).await? {
        println!("{rows:>10}  {table}");
    }
    println!("Copied to {url}. Start the server with --database-url and the same keys, and no more on SQLite.");
    Ok(())
}
