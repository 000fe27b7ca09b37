//! `lifeboat pull` and `build`.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use lifeboat_protocol::api::{BuildLine, ImageInfo, ImageName, PullProgress};
use reqwest::Method;
use serde_json::json;
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    io::StreamReader,
};

use super::{
    archives,
    client::{Answer, Client, Lost, Refusal},
    copy::upload_body,
    flags::variable,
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
    /// The last stage to build
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Such as linux/amd64 [default: the engine's]
    #[arg(long)]
    platform: Option<String>,
    /// Run every step again, even if the image exists
    #[arg(long, alias = "no-cache")]
    force: bool,
}

impl Pull {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let request = ImageName { name: self.image.clone() };
        let pull = client.post::<Answer<ImageInfo>>("/api/images/pull", &request);
        let image = while_pulling(client, &format!("Pulling {}", self.image), Some(&self.image), pull).await?;
        client.show(&image.json, &image.name)
    }
}

/// Shows that `work` goes on, and for as long as the server pulls `image`, how far that has come.
pub async fn while_pulling<T>(client: &Client, doing: &str, image: Option<&str>, work: impl Future<Output = T>) -> T {
    let show = async {
        let mut bar = terminal::spinner(doing);
        let mut pulling = false;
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
    let progress: PullProgress = client.send(request).await.ok()?.json().await.ok()?;
    (progress.total_bytes > 0).then_some((progress.downloaded_bytes, progress.total_bytes))
}

impl Build {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let recipe = self.file.unwrap_or_else(|| self.context.join("Dockerfile"));
        let (context, dockerfile) = archives::pack_context(self.context, recipe).await?;
        let arguments = self.arg.iter().map(|(name, value)| ("arg", format!("{name}={value}")));
        let mut query: Vec<_> = arguments.chain([("dockerfile", dockerfile)]).collect();
        query.extend(self.target.map(|stage| ("target", stage)));
        query.extend(self.platform.map(|platform| ("platform", platform)));
        query.extend(self.force.then(|| ("force", true.to_string())));
        // The image's name follows from its content, so a repeat joins the first build, or finds its image.
        let built = client.with_retries(|| async {
            let request = client.request(Method::POST, "/api/images").query(&query);
            let response = client.send(upload_body(request, context.path(), "Sending the context")?).await?;
            let lines = StreamReader::new(response.bytes_stream().map_err(std::io::Error::other));
            let mut lines = FramedRead::new(lines, LinesCodec::new());
            let bar = terminal::spinner("Building");
            while let Some(Ok(line)) = lines.next().await {
                let line: Answer<BuildLine> =
                    serde_json::from_str(&line).context("the build's answer cannot be read")?;
                match line.value {
                    BuildLine::Image { name } => return Ok((line.json, name)),
                    BuildLine::Error { problem } => {
                        return Err(Refusal::of(json!(problem)).context("the build failed")?.into());
                    }
                    BuildLine::Log { .. } if client.json => terminal::print_json(&line.json)?,
                    BuildLine::Log { text } => show_step(&bar, &text),
                    BuildLine::Waiting => {}
                }
            }
            Err(Lost("the build's answer broke off".to_owned()).into())
        });
        let (json, name) = built.await?;
        client.show(&json, name)
    }
}

fn show_step(bar: &ProgressBar, line: &str) {
    terminal::print_to_stderr(&format!("{}\n", line.trim_end()));
    // As in `[stage 2/5] RUN make`.
    let step = line.strip_prefix('[').and_then(|rest| rest.split_once(']')?.0.rsplit(' ').next()?.split_once('/'));
    if let Some((Ok(step), Ok(steps))) = step.map(|(step, steps)| (step.parse(), steps.parse())) {
        terminal::show_steps(bar, step, steps);
    }
}
