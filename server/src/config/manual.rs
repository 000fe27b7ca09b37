//! Writes the tables of `docs/settings.md`: the keys from [`Shape`], their defaults from [`Config::default`], and their
//! meanings from the comments of their fields.

use std::{fs, path::Path};

use clap::{Args, Command};
use regex::{Captures, Regex};

use super::{Config, Flags, dotenv, names::OLDER_VARIABLES, shape::Shape};

/// Stands for the keys that are in no table.
const TOP: &str = "server";
const HERE: &str = "server/src/config/mod.rs";
/// Each table, with its file and its struct.
const TABLES: &[(&str, &str, &str)] = &[
    (TOP, HERE, "Config"),
    ("browser", "server/http/src/browser.rs", "Browser"),
    ("builds", HERE, "Builds"),
    ("docker", "runtime/docker/src/lib.rs", "Settings"),
    ("history", "runtime/history/src/history.rs", "Settings"),
    ("kubernetes", "runtime/kubernetes/src/settings.rs", "Settings"),
    ("network", "server/core/src/egress/policy.rs", "Settings"),
    ("openhands", "server/dialects/src/settings.rs", "OpenHands"),
    ("pool", HERE, "Pool"),
    ("privileges", "server/core/src/privileges.rs", "Privileges"),
    ("projects", HERE, "Projects"),
    ("provider_recovery", "server/provider/src/policy/mod.rs", "Settings"),
    ("recovery", "runtime/src/policy/ladder.rs", "Rules"),
    ("runtimes", HERE, "Runtimes"),
    ("store", HERE, "StoreSettings"),
    ("timeouts", "runtime/src/policy/commands.rs", "Timeouts"),
];

fn found(pattern: &str, text: &str) -> String {
    let found = Regex::new(pattern).unwrap().captures(text);
    found.unwrap_or_else(|| panic!("nothing matches {pattern}"))[1].to_owned()
}

fn in_repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn default_of(table: &str, key: &str) -> String {
    let all = format!("{:#?}", Config { data_dir: "~/.local/share/lifeboat".into(), ..Config::default() });
    let before = if table == TOP { "\n    ".to_owned() } else { format!(r"(?s)\n    {table}: .*?\n        ") };
    match found(&format!(r"{before}{key}: ([^\n]*),"), &all).as_str() {
        "None" | "[]" | "{}" => String::new(),
        text if text.starts_with('"') => format!("`{}`", text.trim_matches('"')),
        value => format!("`{}`", value.trim_end_matches(".0").to_lowercase()),
    }
}

fn row(table: &str, key: &str, fields: &str) -> Option<String> {
    let (path, name) = match table {
        TOP => (key.to_owned(), key.to_owned()),
        _ => (format!("{table}.{key}"), format!("[{table}] {key}")),
    };
    let comment = || found(&format!(r"((?:    ///.*\n)+)    (?:pub )?{key}:"), fields);
    let mut meaning = match Shape::of(&path) {
        Shape::Table(_) => return None,
        Shape::Choice(words) => vec![comment(), format!("One of `{}`.", words.join("`, `"))],
        _ => vec![comment()],
    };
    let flags = Flags::augment_args(Command::new(""));
    let flag = flags.get_arguments().find(|flag| *flag.get_id() == *path).and_then(|flag| flag.get_long());
    meaning.extend(flag.map(|flag| format!("Also `--{flag}`.")));
    meaning.extend(OLDER_VARIABLES.iter().filter(|(_, of)| *of == path).map(|(older, _)| format!("Also `{older}`.")));
    let meaning = Vec::from_iter(meaning.iter().flat_map(|part| part.split_whitespace()).filter(|word| *word != "///"));
    let in_dotenv = if dotenv::may_set(&path) { "yes" } else { "" };
    let default = default_of(table, key);
    Some(format!("| `{name}` | {default} | {in_dotenv} | {} |\n", meaning.join(" ").trim_end_matches('.')))
}

fn rows(table: &str) -> String {
    let (_, file, name) = TABLES.iter().find(|(known, ..)| *known == table).unwrap();
    let fields =
        found(&format!(r"(?s)pub struct {name} \{{(.*?)\n\}}"), &fs::read_to_string(in_repository(file)).unwrap());
    let keys = Shape::of(if table == TOP { "" } else { table }).keys();
    keys.iter().filter_map(|key| row(table, key, &fields)).collect()
}

#[test]
fn the_settings_page_has_every_key_once_as_it_is_generated() {
    let path = in_repository("docs/settings.md");
    let page = fs::read_to_string(&path).unwrap();
    let mut shown = Vec::new();
    let block = Regex::new(r"(?s)<!-- keys: (.*?) -->\n.*?<!-- /keys -->").unwrap();
    let current = block.replace_all(&page, |block: &Captures| {
        shown.extend(block[1].split(' ').map(str::to_owned));
        let rows: String = block[1].split(' ').map(rows).collect();
        format!(
            "<!-- keys: {} -->\n| Key | Default | `.env` | Meaning |\n|---|---|---|---|\n{rows}<!-- /keys -->",
            &block[1]
        )
    });
    let tables = Shape::of("").keys().iter().filter(|key| matches!(Shape::of(key), Shape::Table(_)));
    let mut tables = Vec::from_iter(tables.copied().chain([TOP]));
    tables.sort();
    shown.sort();
    assert_eq!(shown, tables);
    if std::env::var_os("LIFEBOAT_TEST_REWRITE").is_some() {
        return fs::write(path, &*current).unwrap();
    }
    assert!(
        current == page,
        "docs/settings.md is stale; rewrite it with `LIFEBOAT_TEST_REWRITE=1 tests/run generated`"
    );
}
