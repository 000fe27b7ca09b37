//! What a project, its skills and its secrets tell the model.

use lifeboat_tests::{
    Result, TestServer, assert_contains, json,
    model::{Model, calls},
};

#[tokio::test]
async fn the_notes_up_to_the_root_and_the_skills_reach_the_model() -> Result<()> {
    let server = TestServer::start().await?;
    let model = Model::start([calls(&[("invoke_skill", json!({"name": "launch"}))])]).await?;
    let secrets =
        json!({"TOKEN": {"kind": "StaticSecret", "value": "t0ps3cret-value", "description": "For the harbour's API"}});
    let request = json!({"workspace": {"working_dir": "outer/repo/web"}, "secrets": secrets});
    let conversation = model.conversation(&server, request).await?;
    for (path, text) in [
        ("../../AGENTS.md", "Outside the repository."),
        ("../.git/HEAD", ""),
        ("../AGENTS.md", "---\r\n\r\n# Rules\r\nAt the root: t0ps3cret-value\r\n\r\n---\r\nBelow the rule."),
        ("agents.md", "In the package."),
        ("CLAUDE.md", "In the package."),
        ("../.agents/skills/launch/SKILL.md", "\u{feff}---\ndescription: Lowers the dinghy\n---\nRun scripts/go.sh"),
        ("../.agents/skills/launch/notes.md", "A resource."),
        ("../.agents/skills/bad/SKILL.md", "---\nname: [\n---\n"),
        (".openhands/microagents/knots.md", "---\ntriggers: [bowline]\n---\nThe rabbit goes round the tree."),
    ] {
        conversation.upload(&format!("outer/repo/web/{path}"), text).await?;
    }
    // It was empty, so it was made a repository of its own.
    conversation.sh("rm -rf .git").await?;
    conversation.tell("Go.").await?;
    conversation.ends("finished").await?;
    let prompt = model.heard("system").remove(0);
    let at = |part| prompt.find(part);
    assert!(
        at("At the root: <secret-hidden>") < at("Below the rule.") && at("Below the rule.") < at("In the package.")
    );
    assert_eq!(
        ["At the root", "In the package.", "Outside", "A resource", "rabbit"].map(|it| prompt.matches(it).count()),
        [1, 1, 0, 0, 0]
    );
    assert_contains!(prompt, "launch: Lowers the dinghy");
    assert_contains!(prompt, "TOKEN (For the harbour's API)");
    assert_contains!(model.heard("tool")[0], "repo/.agents/skills/launch/SKILL.md");
    assert_contains!(conversation.until_logged("system_prompt").await?["left_out"].to_string(), "bad/SKILL.md");

    conversation.tell("Tie a Bowline.").await?;
    conversation.ends("finished").await?;
    assert_contains!(model.heard("user")[1], "rabbit");
    Ok(())
}
