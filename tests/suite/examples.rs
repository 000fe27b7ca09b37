//! The manual's examples, as they are printed, but on a test's server, image and model. docs/testing.md has the rules.

use std::{os::unix::fs::symlink, path::Path};

use lifeboat_protocol::Action;
use lifeboat_tests::{
    Context, EngineProxy, Result, TestServer, Value, binary,
    docker::DEBIAN,
    in_time, json,
    model::{KEY, Model},
    output, repository,
    server::lifeboat,
    text,
};
use tokio::process::Command;

/// A block with one of these commands builds, installs or deploys.
const SETUP: [&str; 6] = ["cargo ", "pip ", "docker ", "kubectl ", "sudo ", "tests/"];
/// All that an example can run on this machine, besides `lifeboat`.
const TOOLS: [&str; 8] = ["curl", "cat", "cut", "grep", "head", "ls", "mkdir", "sed"];

struct Example {
    page: String,
    language: String,
    /// The comment on the line above.
    note: Option<String>,
    code: String,
}

impl Example {
    fn is_shell(&self) -> bool {
        self.language == "sh" || self.language == "console"
    }

    fn runs_here(&self) -> bool {
        let sets_up = self.code.lines().any(|line| SETUP.iter().any(|command| line.starts_with(command)));
        self.is_shell() && self.note.is_none() && !sets_up
    }

    /// Its commands, and the lines that a `console` block shows them to print.
    fn script(&self) -> (String, Vec<&str>) {
        if self.language == "sh" {
            return (self.code.clone(), Vec::new());
        }
        let (commands, printed): (Vec<_>, _) = self.code.lines().partition(|line| line.starts_with("$ "));
        (commands.iter().map(|line| format!("{}\n", &line[2..])).collect(), printed)
    }
}

fn examples() -> Result<Vec<Example>> {
    let mut pages = vec!["README.md".to_owned(), "CONTRIBUTING.md".to_owned()];
    for entry in std::fs::read_dir(repository("docs"))? {
        pages.extend(Some(format!("docs/{}", entry?.file_name().display())).filter(|page| page.ends_with(".md")));
    }
    let mut found = Vec::new();
    for page in pages {
        let text = std::fs::read_to_string(repository(&page))?;
        let mut lines = text.lines().map(str::trim_end);
        let mut above = "";
        while let Some(line) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                let code = lines.by_ref().take_while(|line| line.trim_start() != "```");
                let code = code.map(|line| format!("{line}\n")).collect();
                let note = above.strip_prefix("<!-- ").and_then(|note| note.strip_suffix(" -->")).map(Into::into);
                found.push(Example { page: page.clone(), language: language.into(), note, code });
            }
            above = line.trim_start();
        }
    }
    assert!(found.len() > 40);
    Ok(found)
}

async fn bash(flags: &str, script: &str, home: &Path, variables: &[(&str, &str)]) -> Result<String> {
    let mut bash = Command::new("/bin/bash");
    bash.args(["--norc", "-o", "pipefail", flags, script]).current_dir(home).env_clear();
    bash.env("HOME", home).env("PATH", home.join("bin")).envs(variables.iter().copied());
    in_time("an example", output(&mut bash)).await?
}

/// Loads it, or checks its syntax and the flags that it gives to `lifeboat`.
async fn load(example: &Example, scratch: &Path) -> Result<()> {
    let Example { page, language, note, code } = example;
    match note.as_deref().map(|note| note.split_once(": ").unwrap_or_default()) {
        Some(("run by", test)) => {
            let name = page.trim_start_matches("docs/");
            anyhow::ensure!(std::fs::read_to_string(repository(test))?.contains(name), "{test} does not read it");
        }
        Some(("not run", _)) => {}
        Some(_) => anyhow::bail!("the comment must be `run by: FILE` or `not run: REASON`"),
        None => anyhow::ensure!(language != "python", "say above it which test runs it"),
    }
    if language == "toml" {
        std::fs::write(scratch.join("example.toml"), code)?;
        let mut explain = Command::from(lifeboat(scratch));
        let loaded = in_time("explain", explain.args(["explain", "--config", "example.toml"]).output()).await??;
        anyhow::ensure!(loaded.status.success() && loaded.stderr.is_empty(), "{loaded:?}");
    } else if language == "json" {
        for value in serde_json::Deserializer::from_str(code).into_iter::<Value>() {
            let value = value?;
            if Action::KINDS.contains(&text(&value, "kind")) {
                serde_json::from_value::<Action>(value)?;
            }
        }
    } else if example.is_shell() && !example.runs_here() {
        let script = example.script().0;
        bash("-nc", &script, scratch, &[]).await?;
        for command in script.lines().filter_map(|line| line.strip_prefix("lifeboat ")) {
            let words = command
                .split_whitespace()
                .take_while(|word| !word.starts_with(['"', '\'', '#', '&', '|', '>', '<', '\\']));
            output(Command::from(lifeboat(scratch)).arg("help").args(words.clone().take(1))).await?;
            // With no `--` before a program's name, `--help` is that program's. With no key to be found, that only fails.
            let mut parse = Command::from(lifeboat(scratch));
            parse.env("HOME", scratch).env_remove("XDG_DATA_HOME");
            output(parse.args(words.take_while(|word| *word != "--")).arg("--help")).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_example_loads_or_names_the_test_that_runs_it() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    for example in examples()? {
        load(&example, scratch.path()).await.with_context(|| format!("in {}:\n{}", example.page, example.code))?;
    }
    Ok(())
}

#[tokio::test]
async fn the_shell_examples_work_on_docker() -> Result<()> {
    let model = Model::start([]).await?;
    let engine = EngineProxy::start().await?;
    let llm = model.llm(KEY);
    // An image or a model that the list below misses must still not be fetched or called.
    engine.refuse("fromImage=", 404, usize::MAX);
    let settings = TestServer::docker().env("DOCKER_HOST", engine.host());
    let settings =
        ["HTTPS_PROXY", "https_proxy"].iter().fold(settings, |so_far, name| so_far.env(name, text(&llm, "base_url")));
    let server = settings.start().await?;
    let address = format!("127.0.0.1:{}", server.port());
    let scripted = format!("\"openai/scripted\", \"base_url\": {}", llm["base_url"]);
    let stand_ins = [
        ("127.0.0.1:8000", address.as_str()),
        ("localhost:8000", &address),
        ("python:3.13-bookworm", DEBIAN),
        ("python:3.13", DEBIAN),
        ("python:3.12", DEBIAN),
        ("\"anthropic/claude-sonnet-4-5\"", &scripted),
        ("--data-dir DIR", "--data-dir data"),
    ];

    let home = server.directory();
    std::fs::create_dir_all(home.join(".local/share/lifeboat"))?;
    std::fs::write(home.join(".local/share/lifeboat/api-key"), &server.key)?;
    std::fs::write(home.join(".curlrc"), "fail-with-body\n")?;
    std::fs::create_dir(home.join("bin"))?;
    symlink(binary(), home.join("bin/lifeboat"))?;
    for tool in TOOLS {
        symlink(output(Command::new("sh").args(["-c", "command -v $0", tool])).await?, home.join("bin").join(tool))?;
    }
    let conversation = server.conversation_from(json!({})).await?;
    let variables = [
        ("LIFEBOAT_URL", server.url.as_str()),
        ("LIFEBOAT_API_KEY", &server.key),
        ("ANTHROPIC_API_KEY", KEY),
        ("ID", &conversation.id),
    ];

    let runnable: Vec<_> = examples()?.into_iter().filter(Example::runs_here).collect();
    assert!(runnable.len() > 6);
    for blocks in runnable.chunk_by(|one, next| one.page == next.page) {
        let (scripts, shown): (Vec<_>, Vec<_>) = blocks.iter().map(Example::script).unzip();
        let script = stand_ins.iter().fold(scripts.concat(), |script, (real, stand_in)| script.replace(real, stand_in));
        let printed = bash("-euc", &script, home, &variables).await.context(blocks[0].page.clone())?;
        assert!(shown.concat().iter().all(|line| printed.contains(line)), "{} printed {printed}", blocks[0].page);
        assert!(!printed.contains(r#""status":"failed""#), "{} printed {printed}", blocks[0].page);
    }
    model.until_called(1).await
}
