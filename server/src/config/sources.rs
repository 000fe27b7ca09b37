//! Where a setting can come from, under which names, and which wins.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, anyhow};
use config::{File, FileFormat, Source, Value, ValueKind};

use super::Config;

/// Each is also the variable `LIFEBOAT_<KEY>`.
const FLAT_KEYS: &[&str] = &[
    "host",
    "port",
    "data_dir",
    "image",
    "engine",
    "database_url",
    "public_url",
    "guest_binary",
    "drain_seconds",
    "advertise_url",
    "lease_seconds",
];
/// Each key in one is also the variable `LIFEBOAT_<TABLE>_<KEY>`.
const TABLES: &[&str] =
    &["browser", "kubernetes", "recovery", "timeouts", "provider_recovery", "openhands", "runtimes", "pool", "store"];
/// OpenHands' variables. Ours beat them.
const OLDER_VARIABLES: &[(&str, &str)] = &[
    ("SANDBOX_RUNTIME_CONTAINER_IMAGE", "image"),
    ("NO_CHANGE_TIMEOUT_SECONDS", "openhands.no_change_timeout_seconds"),
    ("OPENHANDS_ACTION_TIMEOUT", "timeouts.initial_seconds"),
    ("OPENHANDS_MAX_ACTION_TIMEOUT", "timeouts.max_seconds"),
    ("OPENHANDS_RUN_ADAPTIVE_MULTIPLIER", "timeouts.multiplier"),
    ("OPENHANDS_RUN_MAX_ATTEMPTS", "timeouts.max_attempts"),
    ("OPENHANDS_PACKAGE_CMD_MIN_TIMEOUT", "timeouts.package_min_seconds"),
];
/// Holds a list, or with `_0`, `_1` and so on one item each.
const OLDER_ORIGINS_VARIABLE: &str = "OH_ALLOW_CORS_ORIGINS";
const ORIGINS_KEY: &str = "browser.allowed_origins";
const OLDER_REPLAY_KEY: &str = "retry_on_unrecoverable_runtime_error";
/// Keys that hold a list, which one string can give with commas between its items.
const LIST_KEYS: &[&str] = &[
    ORIGINS_KEY,
    "provider_recovery.quiet_windows",
    "kubernetes.node_selector",
    "kubernetes.image_pull_secrets",
    "runtimes.model_origins",
];
/// Keys that hold one of a few words, in any letter case.
const WORD_KEYS: &[&str] = &["engine", "recovery.replay"];

#[derive(Debug, Default, clap::Args)]
pub struct Flags {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 8000]
    #[arg(long)]
    pub port: Option<u16>,
    /// Where the store and the key are kept [default: ~/.local/share/lifeboat]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<String>,
    /// The image of a runtime that names none
    #[arg(long)]
    pub image: Option<String>,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "LIFEBOAT_CONFIG")]
    pub config: Option<PathBuf>,
    /// `docker`, `kubernetes`, or `local` to run actions on this machine with no isolation [default: docker]
    #[arg(long)]
    pub engine: Option<String>,
    /// A PostgreSQL database to use in place of the data directory's SQLite file; replicas share one
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
}

/// One value, and the name that a person gave it under.
struct Setting {
    value: Value,
    given_as: String,
}

/// By dotted key.
type Settings = BTreeMap<String, Setting>;

/// Adds the variables of `./.env` that are not set already. Call it before any thread starts.
pub fn load_dotenv() -> anyhow::Result<()> {
    match dotenvy::from_path(".env") {
        // The rest of the line may be a secret.
        Err(dotenvy::Error::LineParse(line, _)) => {
            let name: String = line.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
            Err(anyhow!(".env: the line that starts `{name}` is not NAME=value; quote a value that has spaces"))
        }
        Err(error) if !error.not_found() => Err(error).context("cannot read .env"),
        _ => Ok(()),
    }
}

pub fn read(flags: &Flags, variables: &BTreeMap<String, String>) -> anyhow::Result<Config> {
    let mut settings = Settings::new();
    if let Some(path) = &flags.config {
        let context = || format!("cannot read the settings in {}", path.display());
        let text = std::fs::read_to_string(path).with_context(context)?;
        settings = from_file(&text).with_context(context)?;
    }
    settings.extend(from_variables(variables));
    settings.extend(from_flags(flags));
    assemble(settings)
}

fn from_file(text: &str) -> anyhow::Result<Settings> {
    let mut given = BTreeMap::new();
    for (name, value) in File::from_str(text, FileFormat::Toml).collect()? {
        match value.kind {
            ValueKind::Table(table) => {
                given.extend(table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)))
            }
            _ => drop(given.insert(name, value)),
        }
    }
    let mut ranked = Vec::new();
    for (given_as, mut value) in given {
        let name = given_as.to_lowercase().replace('-', "_");
        let Some((rank, key)) = current_name(&name) else {
            tracing::warn!("ignoring `{given_as}`, which is no setting of Lifeboat's");
            continue;
        };
        if name.ends_with(OLDER_REPLAY_KEY) {
            let replays = value.into_bool().with_context(|| given_as.clone())?;
            value = if replays { "always" } else { "safe" }.into();
        }
        ranked.push((rank, key, Setting { value, given_as }));
    }
    ranked.sort_by_key(|(rank, ..)| *rank);
    Ok(ranked.into_iter().map(|(_, key, setting)| (key, setting)).collect())
}

/// The key that a name in the file stands for. Of two names for one key, the higher rank, which is the newer, wins.
fn current_name(name: &str) -> Option<(u8, String)> {
    if FLAT_KEYS.contains(&name) || TABLES.contains(&name.split('.').next()?) {
        return Some((2, name.to_owned()));
    }
    // OpenHands' own file has these at the top, or in one of two tables.
    let flat = name.strip_prefix("sandbox.").or(name.strip_prefix("core.")).unwrap_or(name);
    if let Some(key) = flat.strip_prefix("runtime_recovery_") {
        return Some((1, format!("provider_recovery.{key}")));
    }
    let key = match flat {
        OLDER_REPLAY_KEY => "recovery.replay".to_owned(),
        "provider_retry_skip_windows" => "provider_recovery.quiet_windows".to_owned(),
        _ => format!("provider_recovery.{}", flat.strip_prefix("provider_retry_")?),
    };
    Some((0, key))
}

fn from_variables(variables: &BTreeMap<String, String>) -> Settings {
    let ours = variables.keys().filter_map(|name| {
        let rest = name.strip_prefix("LIFEBOAT_")?.to_lowercase();
        let in_table = |table: &&str| Some(format!("{table}.{}", rest.strip_prefix(table)?.strip_prefix('_')?));
        let key = TABLES.iter().find_map(in_table).or(FLAT_KEYS.contains(&&*rest).then_some(rest))?;
        Some((name.as_str(), key))
    });
    let older = OLDER_VARIABLES.iter().map(|(name, key)| (*name, (*key).to_owned()));
    let setting = |(name, key): (&str, String)| {
        let value = variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())?;
        Some((key, Setting { value: value.into(), given_as: name.to_owned() }))
    };
    older_origins(variables).into_iter().chain(older.chain(ours).filter_map(setting)).collect()
}

fn older_origins(variables: &BTreeMap<String, String>) -> Option<(String, Setting)> {
    let is_item = |rest: &str| rest.is_empty() || rest.strip_prefix('_').is_some_and(|n| n.parse::<u32>().is_ok());
    let (names, values): (Vec<&str>, Vec<&str>) = (variables.iter())
        .map(|(name, value)| (name.as_str(), value.trim()))
        .filter(|(name, value)| name.strip_prefix(OLDER_ORIGINS_VARIABLE).is_some_and(is_item) && !value.is_empty())
        .unzip();
    let setting = Setting { value: values.join(",").into(), given_as: names.join(", ") };
    (!names.is_empty()).then(|| (ORIGINS_KEY.to_owned(), setting))
}

fn from_flags(flags: &Flags) -> Settings {
    let Flags { host, port, data_dir, image, engine, database_url, config: _ } = flags;
    let port = &port.map(|port| port.to_string());
    [
        ("host", host),
        ("port", port),
        ("data_dir", data_dir),
        ("image", image),
        ("engine", engine),
        ("database_url", database_url),
    ]
    .into_iter()
    .filter_map(|(key, value)| {
        let setting = Setting { value: value.as_deref()?.into(), given_as: format!("--{}", key.replace('_', "-")) };
        Some((key.to_owned(), setting))
    })
    .collect()
}

/// A fault is reported under the name that its setting was given.
fn assemble(settings: Settings) -> anyhow::Result<Config> {
    let (mut all, mut names) = (config::Config::builder(), Vec::new());
    for (key, Setting { mut value, given_as }) in settings {
        if let (true, ValueKind::String(text)) = (LIST_KEYS.contains(&&*key), &value.kind) {
            let items = text.split(',').map(|item| item.trim_matches([' ', '[', ']', '"', '\'']));
            value = items.filter(|item| !item.is_empty()).collect::<Vec<_>>().into();
        }
        if let (true, ValueKind::String(word)) = (WORD_KEYS.contains(&&*key), &mut value.kind) {
            word.make_ascii_lowercase();
        }
        let alone = config::Config::builder().set_override(&key, value.clone()).and_then(|alone| alone.build());
        alone.and_then(|alone| alone.try_deserialize::<Config>()).map_err(|fault| anyhow!("{given_as}: {fault}"))?;
        all = all.set_override(&key, value)?;
        names.push((key, given_as));
    }
    let config: Config = all.build()?.try_deserialize()?;
    let Err(fault) = config.validate().map_err(|fault| fault.to_string()) else { return Ok(config) };
    let blamed =
        |(key, given_as): &&(String, String)| key != given_as && key.split('.').all(|part| fault.contains(part));
    let others: Vec<_> = names.iter().filter(blamed).map(|(_, given_as)| given_as.as_str()).collect();
    Err(if others.is_empty() { anyhow!(fault) } else { anyhow!("{fault} (set by {})", others.join(", ")) })
}

#[cfg(test)]
mod tests {
    use lifeboat_protocol::action::Replay;

    use super::*;

    fn config(file: &str, variables: &[(&str, &str)], flags: Flags) -> anyhow::Result<Config> {
        let mut settings = from_file(file)?;
        settings.extend(from_variables(
            &variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        ));
        settings.extend(from_flags(&flags));
        assemble(settings)
    }

    #[test]
    fn flags_beat_variables_which_beat_the_file() {
        let file = "port = 1\nhost = 'file'\nimage = 'file'";
        let variables = [("LIFEBOAT_PORT", "2"), ("LIFEBOAT_HOST", "variable"), ("LIFEBOAT_IMAGE", "")];
        let config = config(file, &variables, Flags { port: Some(3), ..Flags::default() }).unwrap();
        assert_eq!((config.port, &*config.host, &*config.image), (3, "variable", "file"));
    }

    #[test]
    fn a_file_as_people_save_it_means_the_same() {
        let file =
            "\u{feff}\r\n[Recovery]\r\n\r\nMax-Attempts = \"5\" # more\r\nenabled = 'No'\r\nreplay = \"Always\"\r\n";
        let rules = config(file, &[], Flags::default()).unwrap().recovery;
        assert_eq!((rules.max_attempts, rules.enabled, rules.replay), (5, false, Replay::Always));
    }

    #[test]
    fn an_older_name_counts_only_where_the_newer_is_unset() {
        let replay = |file| config(file, &[], Flags::default()).unwrap().recovery.replay;
        assert_eq!(replay("[sandbox]\nretry_on_unrecoverable_runtime_error = true"), Replay::Always);
        assert_eq!(replay("retry_on_unrecoverable_runtime_error = true\n[recovery]\nreplay = 'safe'"), Replay::Safe);
        let file = "provider_retry_enabled = false\nruntime_recovery_enabled = true";
        assert_eq!(config(file, &[], Flags::default()).unwrap().provider_recovery.enabled, Some(true));
    }

    #[test]
    fn a_senseless_value_is_refused_under_the_name_that_it_was_given() {
        for (file, variables, named) in [
            ("", &[("OPENHANDS_ACTION_TIMEOUT", "soon")][..], "OPENHANDS_ACTION_TIMEOUT"),
            ("", &[("OPENHANDS_RUN_MAX_ATTEMPTS", "0")], "OPENHANDS_RUN_MAX_ATTEMPTS"),
            ("", &[("LIFEBOAT_RECOVERY_MAX_ATEMPTS", "2")], "LIFEBOAT_RECOVERY_MAX_ATEMPTS"),
            ("[recovery]\nmax_attempts = -1", &[], "max_attempts"),
            ("[recovery]\nmax_wait_seconds = nan", &[], "max_wait_seconds"),
            ("provider_retry_skip_windows = '25:00-26:00'", &[], "provider_retry_skip_windows"),
            ("engine = 'podman'", &[], "engine"),
            ("[kubernetes]\nimage_pull_policy = 'sometimes'", &[], "image_pull_policy"),
            ("", &[("LIFEBOAT_KUBERNETES_NODE_SELECTOR", "pool=a, gpu")], "LIFEBOAT_KUBERNETES_NODE_SELECTOR"),
        ] {
            let fault = format!("{:#}", config(file, variables, Flags::default()).unwrap_err());
            assert!(fault.contains(named), "{fault}");
        }
    }
}
