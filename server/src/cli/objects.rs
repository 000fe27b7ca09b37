//! `lifeboat ls`, `create`, `checkpoint` and `rm`.

use std::collections::BTreeMap;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    client::{Client, Kind, console_of, text, without_key},
    images,
    terminal::{self, one_line},
};

/// Longer ones are cut in a table; `--json` has them whole.
const CELL_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct List {
    /// What to list [default: all three]
    #[arg(value_enum, ignore_case = true)]
    what: Option<Kind>,
    /// Only runtimes with this label, and what belongs to them
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    label: Option<String>,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "The new runtime")]
pub struct Spec {
    /// A name to use in place of its id; it is the label `name`
    #[arg(long)]
    name: Option<String>,
    /// Any Linux image [default: the server's]
    #[arg(long)]
    image: Option<String>,
    /// Start from this checkpoint's files
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<String>,
    /// A variable; a bare NAME takes its value from here. Can be repeated
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// A label. Can be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Who runs its commands [default: the image's user]
    #[arg(long, short)]
    user: Option<String>,
    /// Its working directory [default: the image's, else /workspace]
    #[arg(long, value_name = "DIR")]
    working_dir: Option<String>,
    /// Another folder that outlives its containers. Can be repeated
    #[arg(long, value_name = "DIR")]
    persist: Vec<String>,
    /// Its memory, in MiB
    #[arg(long, value_name = "MIB")]
    memory_mb: Option<u64>,
    /// Its share of the processors, in cores
    #[arg(long, value_parser = amount)]
    cpus: Option<f64>,
    /// How many processes and threads it may have
    #[arg(long)]
    pids: Option<u64>,
    /// Whether it has a network [default: bridge]
    #[arg(long, value_parser = ["bridge", "none"], ignore_case = true)]
    network: Option<String>,
    /// Stop its container after this long with nothing to do
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    idle_seconds: Option<f64>,
    /// Delete it after this long
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    ttl_seconds: Option<f64>,
}

#[derive(clap::Args)]
pub struct Checkpoint {
    /// A runtime or a conversation [default: the default runtime]
    id: Option<String>,
}

#[derive(clap::Args)]
pub struct Remove {
    /// Runtimes, conversations or checkpoints
    #[arg(value_name = "ID", required_unless_present = "label")]
    ids: Vec<String>,
    /// Every runtime with this label
    #[arg(long, short, value_name = "NAME[=VALUE]")]
    label: Option<String>,
}

pub fn pair(given: &str) -> Result<(String, String), &'static str> {
    let (name, value) = given.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn variable(given: &str) -> Result<(String, String), &'static str> {
    if given.is_empty() || given.contains('=') {
        return pair(given);
    }
    Ok((given.to_owned(), std::env::var(given).map_err(|_| "there is no such variable here; give NAME=VALUE")?))
}

/// JSON would turn `inf` and `nan` into null, which means no limit.
pub fn amount(given: &str) -> Result<f64, &'static str> {
    given.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("expected a number above 0")
}

impl List {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut labelled = None;
        if let Some(label) = &self.label {
            labelled = Some(client.list("/api/runtimes", &[("label", label)]).await?);
        }
        let mut tables = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|kind| self.what.is_none_or(|what| what == *kind)) {
            let mut items = client.list(&kind.collection(), &[]).await?;
            let runtime_field = if kind == Kind::Runtime { "id" } else { "runtime_id" };
            if let Some(runtimes) = &labelled {
                items.retain(|item| runtimes.iter().any(|runtime| runtime["id"] == item[runtime_field]));
            }
            if client.json {
                for mut item in items.into_iter().map(without_key).filter(Value::is_object) {
                    item["kind"] = kind.name().into();
                    terminal::print_json(&item)?;
                }
            } else if !items.is_empty() {
                let rows = std::iter::once(headings(kind)).chain(items.iter().map(|item| row(kind, item)));
                tables.push(rows.map(Vec::from).collect::<Vec<_>>());
            }
        }
        if tables.is_empty() && !client.json {
            terminal::tell("there is nothing to list");
        }
        for (index, table) in tables.iter().enumerate() {
            terminal::print(if index > 0 { "\n" } else { "" })?;
            terminal::print_table(table)?;
        }
        Ok(())
    }
}

fn headings(kind: Kind) -> [String; 5] {
    match kind {
        Kind::Runtime => ["RUNTIME", "STATUS", "AGE", "IMAGE", "LABELS"],
        Kind::Conversation => ["CONVERSATION", "STATUS", "AGE", "RUNTIME", "TITLE"],
        Kind::Checkpoint => ["CHECKPOINT", "AGE", "RUNTIME", "IMAGE", ""],
    }
    .map(str::to_owned)
}

fn row(kind: Kind, item: &Value) -> [String; 5] {
    let (field, age) = (|name| text(item, name), &age(text(item, "created_at")));
    let pairs = |name: &str| {
        let pair = |(name, value): (&String, &Value)| format!("{name}={}", value.as_str().unwrap_or("…"));
        item[name].as_object().into_iter().flatten().map(pair).collect::<Vec<_>>().join(", ")
    };
    let (labels, tags) = (pairs("labels"), pairs("tags"));
    let status = if item["provider_wait"].is_null() { field("execution_status") } else { "waiting_for_provider" };
    let cells: [&str; 5] = match kind {
        Kind::Runtime => [field("id"), field("status"), age, field("image"), &labels],
        Kind::Conversation => [field("id"), status, age, field("runtime_id"), item["title"].as_str().unwrap_or(&tags)],
        Kind::Checkpoint => [field("id"), age, field("runtime_id"), field("image"), ""],
    };
    cells.map(|cell| match cell.char_indices().nth(CELL_CHARS) {
        Some((end, _)) => format!("{}…", &cell[..end]),
        None => cell.to_owned(),
    })
}

fn age(created_at: &str) -> String {
    let Ok(created_at) = created_at.parse::<Timestamp>() else { return String::new() };
    let seconds = Timestamp::now().duration_since(created_at).as_secs().max(0);
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}

impl Spec {
    pub async fn create(self, client: &Client) -> anyhow::Result<()> {
        let spec = self.to_json(client).await?;
        let creation = client.post("/api/runtimes", &spec);
        client.show(&images::while_pulling(client, "Creating a runtime", spec["image"].as_str(), creation).await?, "id")
    }

    pub async fn to_json(&self, client: &Client) -> anyhow::Result<Value> {
        let mut labels = BTreeMap::from_iter(self.label.clone());
        if let Some(name) = &self.name {
            ensure!(
                !name.is_empty() && name.trim() == name && !name.contains([':', '/']),
                "--name must be a word with no `:` or `/`"
            );
            let taken = client.list("/api/runtimes", &[("label", &format!("name={name}"))]).await?;
            ensure!(taken.is_empty(), "there is already a runtime named `{}`", one_line(name));
            labels.insert("name".to_owned(), name.clone());
        }
        let mut checkpoint = None;
        if let Some(reference) = &self.from {
            checkpoint = Some(client.find(reference, &[Kind::Checkpoint]).await?.id().to_owned());
        }
        Ok(json!({
            "image": self.image, "checkpoint": checkpoint, "labels": labels, "env": BTreeMap::from_iter(self.env.clone()),
            "user": self.user, "working_dir": self.working_dir, "persist": self.persist,
            "memory_mb": self.memory_mb, "cpus": self.cpus, "pids": self.pids,
            "network": self.network.as_deref().unwrap_or("bridge").to_lowercase(),
            "idle_seconds": self.idle_seconds, "ttl_seconds": self.ttl_seconds,
        }))
    }
}

impl Checkpoint {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let path = format!("/api/runtimes/{}/checkpoints", client.sandbox(self.id.as_deref()).await?.runtime_id());
        let spinner = terminal::spinner("Saving every file");
        let checkpoint = client.post(&path, &json!({})).await?;
        drop(spinner);
        client.show(&checkpoint, "id")
    }
}

impl Remove {
    /// Removes nothing unless every id is known.
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut doomed = Vec::new();
        for reference in &self.ids {
            let target = client.find(reference, &Kind::ALL).await?;
            doomed.push((target.kind, target.id().to_owned()));
        }
        if let Some(label) = &self.label {
            let runtimes = client.list("/api/runtimes", &[("label", label)]).await?;
            doomed.extend(runtimes.iter().map(|runtime| (Kind::Runtime, text(runtime, "id").to_owned())));
        }
        for (kind, id) in doomed {
            if kind == Kind::Runtime {
                client.delete(&format!("/api/conversations/{}", console_of(&id))).await?;
            }
            client.delete(&format!("{}/{id}", kind.collection())).await?;
            client.show(&json!({"kind": kind.name(), "id": id}), "id")?;
        }
        Ok(())
    }
}
