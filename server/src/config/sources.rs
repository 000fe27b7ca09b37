//! Where a setting can come from, and which source wins: flags, then the environment, `.env` and the TOML file.
//!
//! A value may be a password, or one pasted in the wrong place, so no error here holds any part of one.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, anyhow};
use config::{ConfigError, File, FileFormat, Source, Value, ValueKind};

use super::{
    Config,
    dotenv::{self, DotEnv, Lines},
    names::{self, Age, OLDER_REPLAY_KEY, ORIGINS_KEY},
    openhands_file,
    shape::Shape,
};
use crate::{config::keys, telemetry};

const NOT_FROM_DOTENV: &str = "it counts only as a flag, in the real environment, or in the file of --config";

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
#[derive(Clone)]
struct Setting {
    value: Value,
    given_as: String,
}

/// By dotted key.
type Settings = BTreeMap<String, Setting>;

pub type Variables = BTreeMap<String, String>;

pub fn read(flags: &Flags, variables: &Variables, dotenv: Lines) -> anyhow::Result<Config> {
    let mut file = Settings::new();
    let mut unknown_names = Vec::new();
    if let Some(path) = &flags.config {
        let context = || format!("cannot read the settings in {}", path.display());
        let text = std::fs::read_to_string(path).with_context(context)?;
        file = from_file(&text, &mut unknown_names).with_context(context)?;
    }
    Ok(Config { unknown_names, ..combine(file, dotenv, variables, flags)? })
}

fn combine(mut settings: Settings, lines: Lines, variables: &Variables, flags: &Flags) -> anyhow::Result<Config> {
    let mut stronger = from_variables(variables);
    stronger.extend(from_flags(flags));
    settings.extend(stronger.clone());

    let mut dotenv = DotEnv::default();
    let mut wanted = sort_lines(lines, variables, &mut dotenv);
    let mut tuning = from_variables(&wanted);
    tuning.retain(|key, _| !stronger.contains_key(key));
    let mut config = assemble_with(settings, tuning, &mut dotenv)?;

    wanted.retain(|name, _| names::key_of_variable(name).is_none());
    for (name, value) in wanted {
        match keys::outranking(&config, &name) {
            Some(source) => {
                dotenv.passed_over.insert(name.clone(), format!("it does not replace the key in {source}"));
                if keys::SECRET_VARIABLES.contains(&name.as_str()) {
                    dotenv.former_secret_key.get_or_insert(value.into());
                }
            }
            None => drop(dotenv.taken.insert(name, value.into())),
        }
    }
    config.dotenv = dotenv;
    Ok(config)
}

/// Returns the lines of `.env` that may count. Of the others, it notes those that were meant for the server.
fn sort_lines(lines: Lines, variables: &Variables, dotenv: &mut DotEnv) -> Variables {
    let mut wanted = Variables::new();
    for (name, value) in lines {
        let is_set_already = variables.get(&name).is_some_and(|real| !real.trim().is_empty());
        if is_set_already || value.as_deref() == Ok("") {
            continue;
        }
        let may_count = match names::key_of_variable(&name) {
            // A misspelt key goes on, to be named as a fault.
            Some((_, key)) => dotenv::may_set(&key) || Shape::of(&key) == Shape::NoSuchKey,
            None if keys::is_variable(&name) || telemetry::VARIABLES.contains(&name.as_str()) => true,
            None if dotenv::is_heeded_in_environment(&name) => false,
            None => continue,
        };
        if !may_count {
            dotenv.passed_over.insert(name, NOT_FROM_DOTENV.to_owned());
            continue;
        }
        let check = |value: String| {
            keys::check_variable(&name, &value)?;
            telemetry::check_variable(&name, &value).map(|()| value)
        };
        match value.map_err(anyhow::Error::msg).and_then(check) {
            Ok(value) => drop(wanted.insert(name, value)),
            Err(fault) => drop(dotenv.faults.insert(name, fault.to_string())),
        }
    }
    wanted
}

/// Adds as much of `tuning`, which comes from `.env`, as makes sense.
fn assemble_with(mut settings: Settings, mut tuning: Settings, dotenv: &mut DotEnv) -> anyhow::Result<Config> {
    let with = |settings: &Settings, more: Settings| settings.clone().into_iter().chain(more).collect::<Settings>();
    // One may make sense only beside another, as a first period beside its cap, so those that fail get another try.
    let mut left_before = usize::MAX;
    let all_make_sense = assemble(with(&settings, tuning.clone())).is_ok();
    while tuning.len() < left_before {
        left_before = tuning.len();
        tuning.retain(|key, setting| {
            let tried = with(&settings, [(key.clone(), setting.clone())].into());
            if !all_make_sense && let Err(fault) = deserialize(&tried).and_then(|config| config.validate()) {
                dotenv.faults.insert(setting.given_as.clone(), fault.root_cause().to_string());
                return true;
            }
            dotenv.faults.remove(&setting.given_as);
            dotenv.taken.insert(setting.given_as.clone(), setting.value.to_string().into());
            settings = tried;
            false
        });
    }
    assemble(settings)
}

fn from_file(text: &str, unknown_names: &mut Vec<String>) -> anyhow::Result<Settings> {
    let mut given = BTreeMap::new();
    for (name, value) in File::from_str(text, FileFormat::Toml).collect().map_err(without_value)? {
        match value.kind {
            ValueKind::Table(table) => {
                given.extend(table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)))
            }
            _ => drop(given.insert(name, value)),
        }
    }
    unknown_names.extend(openhands_file::translate(&mut given)?);
    let mut named = Vec::new();
    for (given_as, mut value) in given {
        let name = given_as.to_lowercase().replace('-', "_");
        let Some((age, key)) = names::key_of_file_name(&name) else {
            unknown_names.push(given_as);
            continue;
        };
        if name.ends_with(OLDER_REPLAY_KEY) {
            let replays = value.into_bool().map_err(without_value).with_context(|| given_as.clone())?;
            value = if replays { "always" } else { "safe" }.into();
        }
        named.push((age, key, Setting { value, given_as }));
    }
    Ok(newest(named))
}

fn from_variables(variables: &Variables) -> Settings {
    let set =
        variables.iter().map(|(name, value)| (name.as_str(), value.trim())).filter(|(_, value)| !value.is_empty());
    let (origins, others): (Vec<_>, Vec<_>) = set.partition(|(name, _)| names::is_older_origins_variable(name));
    let mut named = Vec::new();
    if !origins.is_empty() {
        let (names, values): (Vec<_>, Vec<_>) = origins.into_iter().unzip();
        let setting = Setting { value: values.join(",").into(), given_as: names.join(", ") };
        named.push((Age::Older, ORIGINS_KEY.to_owned(), setting));
    }
    for (name, value) in others {
        if let Some((age, key)) = names::key_of_variable(name) {
            named.push((age, key, Setting { value: value.into(), given_as: name.to_owned() }));
        }
    }
    newest(named)
}

fn newest(mut named: Vec<(Age, String, Setting)>) -> Settings {
    named.sort_by_key(|(age, ..)| *age);
    named.into_iter().map(|(_, key, setting)| (key, setting)).collect()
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
    let config = deserialize(&settings)?;
    let Err(fault) = config.validate().map_err(|fault| fault.to_string()) else { return Ok(config) };
    let renamed = settings.iter().filter(|(key, setting)| **key != setting.given_as);
    let blamed = renamed.filter(|(key, _)| key.split('.').all(|part| fault.contains(part)));
    let names: Vec<_> = blamed.map(|(_, setting)| setting.given_as.as_str()).collect();
    Err(if names.is_empty() { anyhow!(fault) } else { anyhow!("{fault} (set by {})", names.join(", ")) })
}

fn deserialize(settings: &Settings) -> anyhow::Result<Config> {
    let mut all = config::Config::builder();
    for (key, Setting { value, given_as }) in settings {
        let value = checked(key, value.clone()).with_context(|| given_as.clone())?;
        all = all.set_override(key, value).map_err(without_value)?;
    }
    all.build().and_then(config::Config::try_deserialize).map_err(without_value)
}

/// The value as its key takes it: one text can give a list, with commas, and a word may be in any letter case.
fn checked(key: &str, value: Value) -> anyhow::Result<Value> {
    let value = match (Shape::of(key), &value.kind) {
        (Shape::NoSuchKey, _) => {
            let table = key.rsplit_once('.').map_or("", |(table, _)| table);
            return Err(anyhow!("there is no such setting; [{table}] has {}", Shape::of(table).keys().join(", ")));
        }
        (Shape::List, ValueKind::String(text)) => {
            let items = text.split(',').map(|item| item.trim_matches([' ', '[', ']', '"', '\'']));
            items.filter(|item| !item.is_empty()).collect::<Vec<_>>().into()
        }
        (Shape::Choice(words), _) => {
            let chosen = words.iter().find(|word| word.eq_ignore_ascii_case(&value.to_string()));
            (*chosen.with_context(|| format!("must be one of {}", words.join(", ")))?).into()
        }
        _ => value,
    };
    let alone = config::Config::builder().set_override(key, value.clone()).and_then(|alone| alone.build());
    alone.and_then(config::Config::try_deserialize::<Config>).map_err(without_value)?;
    Ok(value)
}

/// The library's own words quote the value, or the line of the file.
fn without_value(error: ConfigError) -> anyhow::Error {
    match error {
        ConfigError::At { error, .. } => without_value(*error),
        ConfigError::Type { expected, .. } => anyhow!("must be {expected}"),
        ConfigError::FileParse { cause, .. } => {
            // The excerpt stands between the place and the reason, each line behind a bar.
            let message = cause.to_string();
            anyhow!(message.lines().filter(|line| !line.contains(" |")).collect::<Vec<_>>().join(": "))
        }
        ConfigError::Message(message) => match message.rsplit_once(", expected ") {
            Some((found, expected)) if found.starts_with("invalid ") => anyhow!("must be {expected}"),
            _ => anyhow!(message),
        },
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use lifeboat_protocol::action::Replay;

    use super::*;

    fn config(file: &str, variables: &[(&str, &str)], flags: Flags) -> anyhow::Result<Config> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        combine(from_file(file, &mut Vec::new())?, Lines::new(), &variables, &flags)
    }

    fn with_dotenv(lines: &[(&str, &str)]) -> Config {
        let lines = lines.iter().map(|(name, value)| (name.to_string(), Ok(value.to_string()))).collect();
        combine(Settings::new(), lines, &Variables::new(), &Flags::default()).unwrap()
    }

    #[test]
    fn flags_beat_variables_which_beat_the_file() {
        let file = "port = 1\nhost = 'file'\nimage = 'file'";
        let variables = [("LIFEBOAT_PORT", "2"), ("LIFEBOAT_HOST", "variable"), ("LIFEBOAT_IMAGE", "")];
        let config = config(file, &variables, Flags { port: Some(3), ..Flags::default() }).unwrap();
        assert_eq!((config.port, &*config.host, config.image.as_deref()), (3, "variable", Some("file")));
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
    fn openhands_own_file_is_taken_with_every_table_filled_in() {
        let file = "[core]\nruntime = 'kubernetes'\n[llm.draft]\nmodel = 'x'\n[mcp]\nsse_servers = [{url = 'x'}]\n\
                    [sandbox]\nbase_container_image = 'ship'\n[kubernetes]\npvc_storage_size = '1500Mi'\n\
                    image_pull_secret = 'login'\nnode_selector_key = 'pool'\nnode_selector_val = 'a'\nprivileged = true";
        let mut unknown = Vec::new();
        let Config { image, kubernetes, .. } = assemble(from_file(file, &mut unknown).unwrap()).unwrap();
        assert_eq!((image.as_deref(), kubernetes.volume_gb), (Some("ship"), 2));
        assert_eq!(
            (kubernetes.image_pull_secrets, kubernetes.node_selector),
            (vec!["login".into()], vec!["pool=a".into()])
        );
        assert_eq!(unknown, ["kubernetes.privileged", "core.runtime", "llm.draft", "mcp.sse_servers"]);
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

    #[test]
    fn no_error_holds_a_part_of_a_value() {
        let tables = Shape::of("").keys().iter().copied();
        let keys_in = |table: &'static str| Shape::of(table).keys().iter().map(move |key| format!("{table}.{key}"));
        let keys: Vec<String> = tables.clone().flat_map(keys_in).chain(tables.map(String::from)).collect();
        let mut refused = 0;
        for key in keys {
            for value in ["'hunter2'", "'hunter2 10:00-11:00'", "['hunter2']", "[{a = 'hunter2'}]", "'hunter2", "-4417"]
            {
                let Err(fault) = config(&format!("{key} = {value}"), &[], Flags::default()) else { continue };
                let fault = format!("{fault:#}");
                assert!(!fault.contains("hunter") && !fault.contains("4417"), "{key} = {value}: {fault}");
                refused += 1;
            }
        }
        assert!(refused > 200, "{refused}");
    }

    #[test]
    fn a_senseless_line_of_dotenv_costs_no_other() {
        let config = with_dotenv(&[
            ("LIFEBOAT_TIMEOUTS_INITIAL_SECONDS", "9000"),
            ("LIFEBOAT_TIMEOUTS_MAX_SECONDS", "9999"),
            ("LIFEBOAT_RUNTIMES_MAX", "0"),
        ]);
        assert_eq!(config.timeouts.initial_seconds, 9000.0);
        assert_eq!(
            config.dotenv.report(),
            [
                "Taken from .env: LIFEBOAT_TIMEOUTS_INITIAL_SECONDS, LIFEBOAT_TIMEOUTS_MAX_SECONDS.",
                "Not taken from .env: LIFEBOAT_RUNTIMES_MAX ([runtimes] max must be at least 1).",
            ]
        );
    }
}
