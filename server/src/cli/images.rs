//! `lifeboat pull` and `build`.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{
    archives,
    client::{Client, Lost, Refusal, text},
    copy::upload_body,
    objects::variable,
    terminal,
};

const ASK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Pull {
    /// Such as python:3.13
    image: String,
}

#[derive(clap::Args)]
pub struct Build {
    /// The build context. What its .dockerignore names is not sent
    #[arg(value_name = "DIR", default_value = ".")]
    context: PathBuf,
    /// The Dockerfile [default: DIR/Dockerfile]
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// A build argument; a bare NAME takes its value from here. Can be repeated
    #[arg(long, alias = "build-arg", value_name = "NAME[=VALUE]", value_parser = variable)]
    arg: Vec<(String, String)>,
}

impl Pull {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let request = json!({"name": self.image});
        let pull = client.post("/api/images/pull", &request);
        client.show(&while_pulling(client, &format!("Pulling {}", self.image), Some(&self.image), pull).await?, "name")
    }
}

/// Shows that `work` goes on, and for as long as the server pulls `image`, how far that has come.
pub async fn while_pulling<T>(client: &Client, doing: &str, image: Option<&str>, work: impl Future<Output = T>) -> T {
    let show = async {
        let (mut bar, mut pulling) = (terminal::spinner(doing), false);
        let image = image.filter(|_| !bar.is_hidden());
        loop {
            let Some(image) = image else { return std::future::pending().await };
            tokio::time::sleep(ASK_EVERY).await;
            let progress = pull_progress(client, image).await;
            if pulling != progress.is_some() {
                bar.finish_and_clear();
                pulling = progress.is_some();
                bar = if pulling {
                    terminal::bytes_bar(&format!("Pulling {image}"), Some(1))
                } else {
                    terminal::spinner(doing)
                };
            }
            if let Some((done, total)) = progress {
                bar.set_length(total);
                bar.set_position(done);
            }
        }
    };
    tokio::select! {
        done = work => done,
        never = show => never,
    }
}

async fn pull_progress(client: &Client, image: &str) -> Option<(u64, u64)> {
    let request = client.request(Method::GET, "/api/images/pull").query(&[("name", image)]);
    let progress: Value = client.send(request).await.ok()?.json().await.ok()?;
    progress["downloaded_bytes"].as_u64().zip(progress["total_bytes"].as_u64().filter(|total| *total > 0))
}

impl Build {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let recipe = self.file.unwrap_or_else(|| self.context.join("Dockerfile"));
        let (context, dockerfile) = archives::pack_context(self.context, recipe).await?;
        let arguments = self.arg.iter().map(|(name, value)| ("arg", format!("{name}={value}")));
        let query: Vec<_> = arguments.chain([("dockerfile", dockerfile)]).collect();
        // The image's name follows from its content, so a repeat joins the first build, or finds its image.
        let built = client.persist(|| async {
            let request = client.request(Method::POST, "/api/images").query(&query);
            let response = client.send(upload_body(request, context.path(), "Sending the context")?).await?;
            let lines = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
            let (mut lines, bar) = (FramedRead::new(lines, LinesCodec::new()), terminal::spinner("Building"));
            while let Some(Ok(line)) = lines.next().await {
                let mut line: Value = serde_json::from_str(&line).context("the build's answer is not JSON")?;
                match text(&line, "kind") {
                    "image" => return Ok(line),
                    "error" => return Err(Refusal(line["problem"].take()).into()),
                    "log" if client.json => terminal::print_json(&line)?,
                    "log" => show_step(&bar, text(&line, "text")),
                    _ => {}
                }
            }
            Err(Lost("the build's answer broke off".to_owned()).into())
        });
        client.show(&built.await?, "name")
    }
}

fn show_step(bar: &ProgressBar, line: &str) {
    terminal::print_aside(&format!("{}\n", line.trim_end()));
    let step = line.strip_prefix("Step ").and_then(|rest| rest.split_once(' ')?.0.split_once('/'));
    if let Some((Ok(step), Ok(steps))) = step.map(|(step, steps)| (step.parse(), steps.parse())) {
        terminal::show_steps(bar, step, steps);
    }
}
