//! Secrets stay out of output and off the state volume, and masking spoils nothing else.

use lifeboat_protocol::{Code, ConversationId, Remark, Scope, message::Start};
use serde_json::json;

use crate::harness::*;

fn conversation(number: u8) -> Scope {
    Some(format!("{number:032}").parse::<ConversationId>().unwrap())
}

#[test]
fn a_secret_is_masked_however_a_shell_or_json_quotes_it() {
    let mut guest = Guest::new();
    let listings = r#"export -p | grep KEY; set | grep ^KEY; printf '%q\n' "$KEY"; echo "${KEY@Q}"; (set -x; : "$KEY")
        sh -c 'export -p; set' | grep KEY; python3 -c 'import json, os; print(json.dumps(os.environ["KEY"]))'"#;
    for value in ["pa$word-otter", "it's \"a\" `b` \\ otter", "#a b&c;d(e)*,~=~!otter", "tab\there-otter"] {
        guest.set_secrets(None, &[("KEY", value)]);
        let shown = guest.sh(listings);
        assert!(shown.matches("<secret-hidden>").count() == 8 && !shown.contains("otter"), "{shown}");
    }
}

#[test]
fn a_short_value_is_exported_and_changes_neither_output_nor_saved_state() {
    let mut guest = Guest::new();
    guest.set_secrets(None, &[("DEBUG", "1"), ("PIN", "z9z9")]);
    assert_eq!(guest.sh("count=11; echo $DEBUG $count"), "1 11\n");
    guest.set_secrets(None, &[("DEBUG", "0")]);
    guest.ping();
    assert!(!guest.state().contains("z9z9"));
    guest.perform(&run("exit"));
    assert_eq!(guest.sh("echo $DEBUG $count ${PIN-gone}"), "0 11 gone\n");
}

#[test]
fn paths_and_patterns_are_given_as_they_are() {
    let mut guest = Guest::new();
    guest.set_secrets(None, &[("DB_USER", "postgres")]);
    let moved = guest.act(json!({"kind": "run", "command": "mkdir postgres; cd postgres; touch f"}));
    let listed = guest.act(json!({"kind": "list", "path": "postgres/..", "depth": 2}));
    assert!(moved.cwd.unwrap().ends_with("/postgres") && listed.path.unwrap().contains("/postgres/"));
    assert_eq!(listed.entries.unwrap()[1].path, "postgres/f");
    assert_eq!(guest.perform(&run("echo '<secret-hidden>' > f")).remarks, [Remark::MaskInCommand]);
}

#[test]
fn no_log_or_shell_keeps_another_scopes_secret() {
    let mut guest = Guest::new();
    guest.set_secrets(conversation(1), &[("TOKEN", "token-of-one")]);
    guest.perform(&Start { scope: conversation(1), ..run("echo $TOKEN > file") });
    let argv = ["sh", "-c", "cat file; seq 999"];
    let shown =
        guest.act(json!({"kind": "exec", "argv": argv, "show_conversation_secrets": true, "max_output_bytes": 200}));
    assert!(shown.stdout.unwrap().starts_with("token-of-one\n") && shown.log_path.is_some());
    let of_two = |command| Start { scope: conversation(2), ..run(command) };
    for command in ["copy=$(cat file)", "exit"] {
        guest.perform(&of_two(command));
    }
    assert_eq!(guest.perform(&of_two(r#"[ "$copy" = "$(cat file)" ]"#)).exit_code, Some(0));
    guest.ping();
    assert!(!guest.state().contains("token-of-one"));
}

#[test]
fn a_value_that_becomes_a_secret_is_taken_out_of_all_that_was_kept() {
    let mut guest = Guest::new();
    guest.act(json!({"kind": "run", "command": "early=late-secret; echo $early; seq 999", "max_output_bytes": 200}));
    guest.act(json!({"kind": "job_start", "job": "a", "command": "echo late-secret and more"}));
    guest.act(json!({"kind": "job_wait", "job": "a"}));
    for content in ["first", "late-secret", "last"] {
        guest.act(json!({"kind": "write", "path": "file", "content": content}));
    }
    guest.sh("true");
    guest.kill_and_restart();
    guest.set_secrets(None, &[("TOKEN", "late-secret")]);
    eventually(|| (!guest.state().contains("late-secret")).then_some(()));
    assert_eq!(guest.act(json!({"kind": "job_output", "job": "a"})).output, "*********** and more\n");
    assert_eq!(error_code(&guest.act(json!({"kind": "undo", "path": "file"}))), Some(Code::NothingToUndo));
    assert_eq!(guest.sh(r#"[ "$early" = "$TOKEN" ] && cat file"#), "last");
}
