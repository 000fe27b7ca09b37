//! The instructions that a sandbox holds for agents: notes such as `AGENTS.md`, from the working directory up to its
//! repository's root, and skills. They are not read by an action, which would leave a copy in the store.

use lifeboat_protocol::{Code, Result, agent::Skill};
use serde::Deserialize;

use crate::{Core, files, target::Target};

const SCRIPT: &str = include_str!("find.sh");
/// About 16,000 tokens, which notes cost at every step.
const FILE_BYTES: usize = 64 * 1024;
const ALL_BYTES: usize = 4 << 20;

pub struct Sources<'a> {
    /// The working directory. `None` leaves the project's instructions out.
    pub project: Option<&'a str>,
    pub of_user: bool,
    /// Where skills are, below a folder of the project and below the home folder.
    pub folders: &'a [&'a str],
}

#[derive(Default)]
pub struct Found {
    /// The nearest first. It beats a farther skill of the same name.
    pub files: Vec<SkillFile>,
    /// Each file that was left out or cut, and why.
    pub problems: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct SkillFile {
    pub skill: Skill,
    pub is_of_user: bool,
    /// It is a `SKILL.md`, with a folder of its own.
    pub is_bundle: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FrontMatter {
    name: Option<String>,
    description: Option<String>,
    triggers: Option<Triggers>,
    #[serde(rename = "disable-model-invocation", alias = "disable_model_invocation")]
    disable_model_invocation: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Triggers {
    Several(Vec<String>),
    One(String),
}

pub async fn find(core: &Core, target: &Target, sources: Sources<'_>) -> Result<Found> {
    let mut found = Found::default();
    if sources.project.is_none() && !sources.of_user {
        return Ok(found);
    }
    let most_bytes = (FILE_BYTES + 1).to_string();
    let first = [sources.project.unwrap_or_default(), if sources.of_user { "yes" } else { "" }, &most_bytes];
    let printed = match files::script_output(target, SCRIPT, &[&first, sources.folders].concat(), ALL_BYTES).await {
        Err(error) if error.code == Code::TooLarge || crate::editor::is_for_the_model(&error) => {
            found.problems.push(format!("the sandbox's notes and skills: {error}"));
            return Ok(found);
        }
        printed => printed?,
    };
    let masker = core.secrets.output_masker(target.runtime.id(), target.scope());
    let fields: Vec<_> = printed.split(|byte| *byte == 0).collect();
    for fields in fields.as_chunks::<4>().0 {
        let [owner, folder, path, text] = fields.map(String::from_utf8_lossy);
        let mut text = text.into_owned();
        masker.mask(&mut text);
        if fields[3].len() > FILE_BYTES {
            found.problems.push(format!("{folder}/{path}: all after its first {FILE_BYTES} bytes"));
            text += "\n[The file goes on. Read the rest when you need it.]";
        }
        match read(&owner, &folder, &path, &text) {
            Ok(file) => found.add(file, owner == "notes"),
            Err(error) => found.problems.push(format!("{folder}/{path}: {error}")),
        }
    }
    Ok(found)
}

impl Found {
    /// Notes add to those of other folders. `CLAUDE.md` is often a link to `AGENTS.md`, and then counts once.
    fn add(&mut self, mut file: SkillFile, is_notes: bool) {
        let earlier = || self.files.iter().map(|earlier| &earlier.skill);
        let is_taken = earlier().any(|skill| skill.name == file.skill.name);
        let is_copy = earlier().any(|skill| skill.content == file.skill.content);
        match (is_notes, is_taken) {
            (true, _) if is_copy || file.skill.content.is_empty() => return,
            (false, true) => return,
            (true, true) => file.skill.name += &format!(":{}", file.skill.path.as_deref().unwrap_or_default()),
            (_, false) => {}
        }
        self.files.push(file);
    }
}

fn read(owner: &str, folder: &str, path: &str, text: &str) -> Result<SkillFile, serde_norway::Error> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (head, content) = match text.trim_start().strip_prefix("---").and_then(|rest| rest.split_once("\n---")) {
        // Notes may well begin with a Markdown rule, and are read whole, whatever they hold.
        Some((head, content)) if owner != "notes" && !head.starts_with("\n\n#") => (front_matter(head)?, content),
        _ => (FrontMatter::default(), text.as_str()),
    };
    let bundle = path.rsplit_once('/').filter(|(_, name)| name.eq_ignore_ascii_case("SKILL.md")).map(|(it, _)| it);
    let stem = path.trim_start_matches('.').rsplit_once('.').map_or(path.trim_start_matches('.'), |(stem, _)| stem);
    let name_by_path = match bundle {
        Some(bundle) => bundle.rsplit('/').next().unwrap_or(bundle).to_owned(),
        None if owner == "notes" && stem.eq_ignore_ascii_case("agent") => "agents".to_owned(),
        None if owner == "notes" => stem.to_lowercase(),
        None => stem.to_owned(),
    };
    let keywords = match head.triggers {
        Some(Triggers::Several(keywords)) => keywords,
        Some(Triggers::One(keyword)) => vec![keyword],
        None => Vec::new(),
    };
    let skill = Skill {
        name: head.name.unwrap_or(name_by_path),
        content: content.trim().to_owned(),
        description: head.description,
        path: Some(format!("{folder}/{path}")),
        is_always_on: bundle.is_none() && keywords.is_empty(),
        is_invocable: bundle.is_some() && !head.disable_model_invocation,
        keywords,
    };
    Ok(SkillFile { skill, is_of_user: owner == "user", is_bundle: bundle.is_some() })
}

/// People write prose after these keys, with colons and brackets that YAML would want quoted.
fn front_matter(head: &str) -> Result<FrontMatter, serde_norway::Error> {
    let quoted = |line: &str| match line.split_once(": ") {
        Some((key @ ("description" | "argument-hint"), prose)) => format!("{key}: '{}'", prose.replace('\'', "''")),
        _ => line.to_owned(),
    };
    let parse = |head: &str| serde_norway::from_str::<Option<FrontMatter>>(head).map(Option::unwrap_or_default);
    parse(head).or_else(|_| parse(&Vec::from_iter(head.lines().map(quoted)).join("\n")))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn front_matter_is_read_as_people_type_it() {
        let text = "---\ndescription: Use when: it's dark\nargument-hint: [a] [b]\ntriggers: lamp\n---\nLight it.";
        let skill = read("project", "skills", "lamp/SKILL.md", text).unwrap().skill;
        assert_eq!((skill.description.as_deref(), skill.keywords), (Some("Use when: it's dark"), vec!["lamp".into()]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_skill_reads_the_same_with_a_byte_order_mark_and_crlf(
            owner in "notes|project",
            path in "(é/)?(SKILL|agents|é|)(\\.md)?",
            text in "(---\n)?(---|\n|name: |triggers:|\n- |[é\\[\\]&*' ]){0,12}",
        ) {
            let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            prop_assert_eq!(read(&owner, "skills", &path, &saved).ok(), read(&owner, "skills", &path, &text).ok());
        }
    }

    #[test]
    fn fuzz_skills() {
        lifeboat_fuzz::text(&["\u{feff}---\r\nname: a\ndescription: b: it's\ntriggers:\n- c\n---\nd"], |text| {
            drop(read("project", "skills", "a/SKILL.md", text));
        });
    }
}
