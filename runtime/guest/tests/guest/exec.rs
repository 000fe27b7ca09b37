use lifeboat_protocol::{Code, Status};
use serde_json::json;

use crate::harness::*;

#[test]
fn a_process_gets_its_input_and_keeps_its_streams_apart() {
    let mut guest = Guest::new();
    let script = "wc -c; echo $A $PWD >&2; kill -TERM $$";
    let ended = guest.act(json!({
        "kind": "exec", "argv": ["sh", "-c", script], "stdin": "x".repeat(300_000), "env": {"A": "1"}, "cwd": "/",
    }));
    assert_eq!((ended.exit_code, ended.signal), (Some(143), Some(15)));
    assert_eq!([ended.stdout.unwrap(), ended.stderr.unwrap()], ["300000\n", "1 /\n"]);

    let merged = guest.act(json!({
        "kind": "exec", "argv": ["sh", "-c", "cat >&2; echo ${HOME-bare}"], "stdin_base64": "/w0K",
        "merge_output": true, "clear_env": true, "invalid_bytes": "escape",
    }));
    assert_eq!([merged.stdout.unwrap(), merged.stderr.unwrap()], ["\\xff\r\nbare\n", ""]);
}

#[test]
fn what_cannot_start_fails_with_its_cause() {
    let mut guest = Guest::new();
    for (action, code, named) in [
        (json!({"kind": "exec", "argv": ["no-such-program"]}), Code::FileNotFound, "no-such-program"),
        (json!({"kind": "exec", "argv": ["true"], "cwd": "nowhere"}), Code::FileNotFound, "nowhere"),
        (json!({"kind": "exec", "argv": ["/etc/passwd"]}), Code::PermissionDenied, "/etc/passwd"),
        (json!({"kind": "exec", "argv": ["true"], "user": "no-such-user"}), Code::UnknownUser, "no-such-user"),
        (json!({"kind": "run", "command": "true", "expect": ["("]}), Code::InvalidArgument, "expect"),
    ] {
        let failed = guest.act(action);
        assert_eq!((failed.status, error_code(&failed)), (Status::Failed, Some(code)));
        assert!(failed.error.unwrap().message.contains(named));
    }
}

#[test]
fn a_background_child_neither_holds_the_answer_nor_dies_of_it() {
    let mut guest = Guest::new();
    let script = "(until [ -e go ]; do sleep 0.01; done; echo late; echo alive > done) & cat; echo early";
    assert_eq!(guest.act(json!({"kind": "exec", "argv": ["sh", "-c", script]})).stdout.unwrap(), "early\n");
    guest.sh("touch go");
    eventually(|| (guest.read("done") == "alive\n").then_some(()));
}

#[test]
fn a_timeout_kills_the_group_and_keeps_the_output() {
    let mut guest = Guest::new();
    let action = json!({"kind": "exec", "argv": ["sh", "-c", "sleep 600 & echo $!; wait"], "timeout": 0.3});
    let child = eventually(|| {
        let stopped = guest.act(action.clone());
        assert_eq!(stopped.status, Status::TimedOut);
        stopped.stdout.filter(|pid| !pid.is_empty())
    });
    eventually(|| has_ended(&child).then_some(()));
}
