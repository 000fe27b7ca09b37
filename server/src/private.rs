//! `lifeboat private`: a server for the one program that started it. Its input closes however that program ends, and it
//! then removes all that it made.

use anyhow::Context;
use lifeboat_cli::terminal;
use secrecy::ExposeSecret;
use serde_json::json;

use super::{scratch::Scratch, serve};
use crate::config::Config;

pub async fn serve(config: Config) -> anyhow::Result<()> {
    let stop = serve::stop_signal()?;
    serve::allow_more_descriptors();
    serve::refuse_unsupported_engine(&config).await?;
    // Not in `/tmp`, which may be in memory, and would then hold the whole history.
    let parent = config.data_dir.join("private");
    std::fs::create_dir_all(&parent).with_context(|| format!("cannot make {}", parent.display()))?;
    let server = Scratch::open(config, &parent).await?;
    let address = json!({"url": server.url, "key": server.app.keys.server_key().expose_secret()});
    let told = terminal::write_raw(format!("{address}\n").as_bytes());
    let input_ends = tokio::task::spawn_blocking(|| std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
    if told.is_ok() {
        tokio::select! {
            _ = input_ends => {}
            () = stop => {}
        }
    }
    server.clean_up().await.and(told)
}
