//! `lifeboat ls`, `create`, `checkpoint` and `rm`.

use std::collections::BTreeMap;

use anyhow::ensure;
use jiff::Timestamp;
use lifeboat_protocol::{
    api::{CheckpointInfo, CheckpointRequest, RuntimeInfo},
    state::{ForkPoint, Network, NetworkPolicy, RuntimeSpec},
};
use serde::Serialize;
use serde_json::json;

use super::{
    client::{Answer, Client, Kind, Object, Target, own_conversation, print_without_key, short_id},
    flags::{amount, pair, variable},
    history::Point,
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
    /// Only runtimes and checkpoints with this label, and what belongs to them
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
    pub image: Option<String>,
    /// Start from the files of this checkpoint, runtime or conversation
    #[arg(long, value_name = "ID")]
    from: Option<String>,
    /// With --from: the step or action whose files it starts from [default: the present]
    #[arg(long, value_name = "STEP", requires = "from")]
    at: Option<Point>,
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
    /// Leave the working directory an ordinary folder, with no volume
    #[arg(long)]
    no_keep_working_dir: bool,
    /// As `docker run` does: run the image's entrypoint, allow sudo, and add no mount or limit
    #[arg(long)]
    as_docker: bool,
    /// Let set-id programs, such as sudo, gain their rights
    #[arg(long)]
    sudo: bool,
    /// Another folder to keep in a volume. Can be repeated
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
    /// Reach only this: a name, *.name, an address or a range, with an optional :port; or @set. Can be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',', conflicts_with = "network")]
    allow: Vec<String>,
    /// Stop its container after this long with nothing to do
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    idle_seconds: Option<f64>,
    /// Delete it after this long with nothing to do
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    ttl_seconds: Option<f64>,
}

#[derive(clap::Args)]
pub struct Checkpoint {
    /// A runtime or a conversation [default: the default runtime]
    id: Option<String>,
    /// A label. Can be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Delete it after this long
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    ttl_seconds: Option<f64>,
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

impl List {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut labelled = None;
        if let Some(label) = &self.label {
            let filter = [("label", label.as_str())];
            labelled = Some((client.all(Kind::Runtime, &filter).await?, client.all(Kind::Checkpoint, &filter).await?));
        }
        let mut tables = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|kind| self.what.is_none_or(|what| what == *kind)) {
            let mut items = client.all(kind, &[]).await?;
            if let Some((runtimes, checkpoints)) = &labelled {
                let is_labelled = |item: &Target| checkpoints.iter().any(|checkpoint| checkpoint.id() == item.id());
                items.retain(|item| {
                    is_labelled(item) || runtimes.iter().any(|runtime| runtime.runtime_id() == item.runtime_id())
                });
            }
            // It is only the way in which `run` works on a runtime.
            items.retain(|item| client.json || item.id() != own_conversation(item.runtime_id()).0);
            if client.json {
                for Target { mut json, .. } in items {
                    json["kind"] = kind.name().into();
                    print_without_key(json)?;
                }
            } else if !items.is_empty() {
                tables.push(Vec::from_iter(std::iter::once(headings(kind)).chain(items.iter().map(row))));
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

fn headings(kind: Kind) -> Vec<String> {
    let words = match kind {
        Kind::Runtime => "RUNTIME STATUS AGE IMAGE LABELS",
        Kind::Conversation => "CONVERSATION STATUS AGE RUNTIME COST TITLE",
        Kind::Checkpoint => "CHECKPOINT AGE RUNTIME IMAGE LABELS",
    };
    words.split(' ').map(str::to_owned).collect()
}

fn row(item: &Target) -> Vec<String> {
    let id = short_id(item.id());
    let runtime_id = short_id(item.runtime_id());
    let cells = match &item.object {
        Object::Runtime(runtime) => {
            let labels = pairs(runtime.labels.iter().map(|(name, value)| (name, value.as_str())));
            vec![id, wire_name(runtime.status), age(runtime.created_at), runtime.image.clone(), labels]
        }
        Object::Conversation(conversation) => {
            let status = match conversation.provider_wait {
                Some(_) => "waiting_for_provider".to_owned(),
                None => wire_name(conversation.execution_status),
            };
            let tags = pairs(conversation.tags.iter().map(|(name, value)| (name, value.as_str().unwrap_or("…"))));
            let cost = if conversation.cost() > 0.0 { terminal::dollars(conversation.cost()) } else { "-".to_owned() };
            vec![id, status, age(conversation.created_at), runtime_id, cost, conversation.title.clone().unwrap_or(tags)]
        }
        Object::Checkpoint(checkpoint) => {
            let labels = pairs(checkpoint.labels.iter().map(|(name, value)| (name, value.as_str())));
            vec![id, age(checkpoint.created_at), runtime_id, checkpoint.image.clone(), labels]
        }
    };
    let cut = |cell: String| match cell.char_indices().nth(CELL_CHARS) {
        Some((end, _)) => format!("{}…", &cell[..end]),
        None => cell,
    };
    cells.into_iter().map(cut).collect()
}

fn pairs<'a>(pairs: impl Iterator<Item = (&'a String, &'a str)>) -> String {
    pairs.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
}

fn wire_name(status: impl Serialize) -> String {
    json!(status).as_str().unwrap_or_default().to_owned()
}

fn age(created_at: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(created_at).as_secs().max(0);
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}

impl Spec {
    pub async fn create(self, client: &Client) -> anyhow::Result<()> {
        let spec = self.resolve(client).await?;
        let creation = client.post::<Answer<RuntimeInfo>>("/api/runtimes", &spec);
        let runtime = images::while_pulling(client, "Creating a runtime", spec.image.as_deref(), creation).await?;
        client.show(&runtime.json, runtime.id)
    }

    pub async fn resolve(&self, client: &Client) -> anyhow::Result<RuntimeSpec> {
        let mut labels = BTreeMap::from_iter(self.label.clone());
        if let Some(name) = &self.name {
            ensure!(
                !name.is_empty() && name.trim() == name && !name.contains([':', '/']),
                "--name must be a word with no `:` or `/`"
            );
            let taken = client.all(Kind::Runtime, &[("label", &format!("name={name}"))]).await?;
            ensure!(taken.is_empty(), "there is already a runtime named `{}`", one_line(name));
            labels.insert("name".to_owned(), name.clone());
        }
        let mut checkpoint = None;
        let mut from = None;
        if let Some(reference) = &self.from {
            let parent = client.find(reference, &Kind::ALL).await?;
            if parent.kind == Kind::Checkpoint {
                ensure!(self.at.is_none(), "--at needs a runtime; a checkpoint has only one step");
                checkpoint = Some(parent.id().into());
            } else {
                let action_id = self.at.and_then(Point::action_id);
                from =
                    Some(ForkPoint { runtime_id: parent.runtime_id(), action_id, step: self.at.and_then(Point::step) });
            }
        }
        let has_no_network = self.network.as_ref().is_some_and(|network| network.eq_ignore_ascii_case("none"));
        Ok(RuntimeSpec {
            image: self.image.clone(),
            checkpoint,
            from,
            as_docker: self.as_docker,
            sudo: self.sudo.then_some(true),
            keep_working_dir: self.no_keep_working_dir.then_some(false),
            labels,
            env: self.env.iter().cloned().collect(),
            user: self.user.clone(),
            working_dir: self.working_dir.clone(),
            persist: self.persist.clone(),
            memory_mb: self.memory_mb,
            cpus: self.cpus,
            pids: self.pids,
            network: match self.allow.clone() {
                _ if has_no_network => Network::None,
                allow if allow.is_empty() => Network::Bridge,
                allow => Network::Policy(NetworkPolicy { allow, credentials: Vec::new() }),
            },
            idle_seconds: self.idle_seconds,
            ttl_seconds: self.ttl_seconds,
            ..RuntimeSpec::default()
        })
    }
}

impl Checkpoint {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let path = format!("/api/runtimes/{}/checkpoints", client.sandbox(self.id.as_deref()).await?.runtime_id());
        let spinner = terminal::spinner("Saving every file");
        let request = CheckpointRequest { labels: self.label.into_iter().collect(), ttl_seconds: self.ttl_seconds };
        let checkpoint: Answer<CheckpointInfo> = client.post(&path, &request).await?;
        drop(spinner);
        client.show(&checkpoint.json, checkpoint.id)
    }
}

impl Remove {
    /// Removes nothing unless every id is known.
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut targets = Vec::new();
        for reference in &self.ids {
            targets.push(client.find(reference, &Kind::ALL).await?);
        }
        if let Some(label) = &self.label {
            targets.extend(client.all(Kind::Runtime, &[("label", label)]).await?);
        }
        for target in targets {
            if let Object::Runtime(runtime) = &target.object {
                client.delete(&format!("/api/conversations/{}", own_conversation(runtime.id))).await?;
            }
            let id = target.id();
            client.delete(&format!("{}/{id}", target.kind.collection())).await?;
            client.show(&json!({"kind": target.kind.name(), "id": id}), id)?;
        }
        Ok(())
    }
}
