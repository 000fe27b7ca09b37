//! `lifeboat store`: the data directory's SQLite store as a whole.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use lifeboat_store::{DatabaseUrl, StoreCopy};

use crate::{
    config::{Config, Flags},
    vault::Vault,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the store to a new file, while a server may be using it
    Backup {
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Copy a stopped server's store into an empty PostgreSQL database
    Copy {
        // Text, because clap would print a value that it could not parse.
        /// The database, as postgres://user:password@host/database
        #[arg(long, value_name = "URL", env = "LIFEBOAT_DATABASE_URL", hide_env_values = true)]
        to: Option<String>,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(clap::Args)]
pub struct Place {
    /// Where the store is [default: ~/.local/share/lifeboat]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "LIFEBOAT_CONFIG")]
    config: Option<PathBuf>,
}

impl Place {
    fn settings(self) -> anyhow::Result<Config> {
        Config::load(&Flags { data_dir: self.data_dir, config: self.config, ..Flags::default() })
    }
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Backup { file, place } => backup(&place.settings()?, file).await,
            Self::Copy { to, place } => {
                let to = to.context("name the database with --to or LIFEBOAT_DATABASE_URL")?;
                copy(&place.settings()?, to.parse().map_err(|why| anyhow!("--to {why}"))?).await
            }
        }
    }
}

async fn backup(config: &Config, file: PathBuf) -> anyhow::Result<()> {
    anyhow::ensure!(config.database_url.is_none(), "database_url is set; back up PostgreSQL with `pg_dump`");
    lifeboat_store::backup(&config.data_dir, &file).await?;
    println!("Wrote {}. It holds no keys, and no files of any sandbox.", file.display());
    Ok(())
}

async fn copy(config: &Config, url: DatabaseUrl) -> anyhow::Result<()> {
    let source = StoreCopy::of(&config.data_dir).await?;
    let bequest = Vault::bequest(&config.data_dir, source.0.salt())?;
    for (table, rows) in source.to(url.clone(), bequest.as_slice()).await? {
        println!("{rows:>10}  {table}");
    }
    println!("Copied to {url}. Start the server with --database-url and the same keys, and no more on SQLite.");
    Ok(())
}
