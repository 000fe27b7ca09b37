//! The skills that are files in the sandbox. Public and organisation skills are cloned from the internet upstream, and
//! are not here.

use std::collections::BTreeMap;

use lifeboat_protocol::Code;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Workspace, files::name_of};
use crate::http::{Json, Reply};

/// Prints a source, a skills folder, a path in it and the file's text, for each skill. An earlier one beats a later one
/// of the same name.
const SCRIPT: &str = r#"
print='for file; do printf "%s\0%s\0%s\0" "$0" "$PWD" "${file#./}"; tr -d "\000" <"$file"; printf "\0"; done'
folders() {
    for folder in .agents/skills .openhands/skills .openhands/microagents; do
        (cd "$2/$folder" && find -L . -maxdepth 4 -type f -iname '*.md' -exec sh -c "$print" "$1" {} +) 2>/dev/null
    done
}
project() {
    (cd "$1" && find -L . -maxdepth 1 -type f \( -iname agents.md -o -iname agent.md -o -iname claude.md \
        -o -iname gemini.md -o -name .cursorrules \) -exec sh -c "$print" project {} +)
    folders project "$1"
}
case $1 in /*) directory=$1 ;; *) directory=./$1 ;; esac
if [ -n "$1" ] && cd "$directory" 2>/dev/null; then
    project "$PWD"
    if root=$(git rev-parse --show-toplevel 2>/dev/null) && [ "$root" != "$PWD" ]; then project "$root"; fi
fi
if [ -n "$2" ]; then folders user "$HOME"; fi
exit 0
"#;

#[derive(Deserialize)]
pub struct Request {
    load_public: Option<bool>,
    load_user: Option<bool>,
    load_project: Option<bool>,
    project_dir: Option<String>,
    org_configs: Option<Vec<Value>>,
    registered_marketplaces: Option<Vec<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    triggers: Option<Vec<String>>,
    #[serde(rename = "disable-model-invocation", alias = "disable_model_invocation")]
    disable_model_invocation: bool,
}

pub async fn list(workspace: Workspace, Json(request): Json<Request>) -> Reply<Json<Value>> {
    for (name, list) in
        [("org_configs", request.org_configs), ("registered_marketplaces", request.registered_marketplaces)]
    {
        if list.is_some_and(|list| !list.is_empty()) {
            return Err(Code::Unsupported.because(format!("{name}: Lifeboat does not fetch skills")).into());
        }
    }
    let project = request.project_dir.filter(|_| request.load_project != Some(false)).unwrap_or_default();
    let user = if request.load_user == Some(false) { "" } else { "user" };
    let found = workspace.script(SCRIPT, &[&project, user]).await?;
    let fields: Vec<_> = found.split('\0').collect();
    let (files, _) = fields.as_chunks::<4>();

    let mut not_loaded = Vec::from_iter((request.load_public != Some(false)).then(|| "the public skills".to_owned()));
    let (mut skills, mut sources) = (BTreeMap::new(), BTreeMap::from([("project", 0), ("user", 0)]));
    for &[source, folder, path, text] in files.iter().filter(|file| is_skill(file, files)) {
        match skill(folder, path, text) {
            Ok((name, skill)) if !skills.contains_key(&name) => {
                skills.insert(name, skill);
                *sources.entry(source).or_default() += 1;
            }
            Ok(_) => {}
            Err(error) => not_loaded.push(format!("{folder}/{path}: {error}")),
        }
    }
    Ok(Json(json!({"skills": Vec::from_iter(skills.into_values()), "sources": sources, "not_loaded": not_loaded})))
}

/// The folder of a skill that is a `SKILL.md` with other files around it.
fn bundle(path: &str) -> Option<&str> {
    path.rsplit_once('/').filter(|(_, name)| name.eq_ignore_ascii_case("SKILL.md")).map(|(folder, _)| folder)
}

/// The other files in a bundle are its resources.
fn is_skill(&[_, folder, path, _]: &[&str; 4], all: &[[&str; 4]]) -> bool {
    let mut bundles = all.iter().filter(|file| file[1] == folder).filter_map(|file| bundle(file[2]));
    let is_inside = |bundle| path.strip_prefix(bundle).is_some_and(|rest| rest.starts_with('/'));
    bundle(path).is_some() || !(name_of(path).eq_ignore_ascii_case("README.md") || bundles.any(is_inside))
}

fn skill(folder: &str, path: &str, text: &str) -> Result<(String, Value), serde_norway::Error> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (head, content) = text.trim_start().strip_prefix("---").and_then(|rest| rest.split_once("\n---")).unzip();
    let head = serde_norway::from_str::<Option<FrontMatter>>(head.unwrap_or_default())?.unwrap_or_default();
    let by_path = match (bundle(path), path.to_ascii_lowercase().as_str()) {
        (Some(bundle), _) => name_of(bundle).to_owned(),
        (None, "agents.md" | "agent.md") => "agents".to_owned(),
        (None, known @ ("claude.md" | "gemini.md" | ".cursorrules")) => known.trim_end_matches(".md").replace('.', ""),
        (None, _) => path.rsplit_once('.').map_or(path, |(stem, _)| stem).to_owned(),
    };
    let (name, triggers) = (head.name.unwrap_or(by_path), head.triggers.unwrap_or_default());
    let kind = match bundle(path) {
        Some(_) => "agentskills",
        None if triggers.is_empty() => "repo",
        None => "knowledge",
    };
    let skill = json!({
        "name": name, "type": kind, "content": content.unwrap_or(&text).trim(), "triggers": triggers,
        "source": format!("{folder}/{path}"), "description": head.description,
        "is_agentskills_format": bundle(path).is_some(), "disable_model_invocation": head.disable_model_invocation,
    });
    Ok((name, skill))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_skill_reads_the_same_with_a_byte_order_mark_and_crlf(
            path in "(é/)?(SKILL|agents|é|)(\\.md)?",
            text in "(---\n)?(---|\n|name: |triggers:|\n- |[é\\[\\]&*' ]){0,12}",
        ) {
            let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            prop_assert_eq!(skill("skills", &path, &saved).ok(), skill("skills", &path, &text).ok());
        }
    }
}
