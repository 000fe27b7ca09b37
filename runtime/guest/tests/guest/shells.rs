use std::fs;

use lifeboat_protocol::{
    Code, ConversationId, Status,
    message::{Start, ToGuest},
};
use serde_json::json;

use crate::harness::*;

const SET_UP: &str = r#"mkdir 'a b'; cd 'a b'; plain=$'x\ny"z'; export shared=2; unset PAGER; declare -A map=([k]=3)
    shopt -s extglob; alias hi='echo hello'; umask 027; set -o pipefail
    kind() { case $1 in +([0-9])) echo number;; esac; }"#;
const SHOW: &str = r#"echo "${PWD##*/} $plain $(printenv shared) ${PAGER-none} ${map[k]}"; kind 12; hi; umask
    false | true || echo pipefail"#;
const SHOWN: &str = "a b x\ny\"z 2 none 3\nnumber\nhello\n0027\npipefail\n";

#[test]
fn state_outlives_the_shell_and_the_guest() {
    let mut guest = Guest::new();
    guest.sh(SET_UP);
    for (ending, exit_code) in [("exit 3", 3), ("kill -9 $$", 137), ("set -e; false; echo no", 1)] {
        assert_eq!(outcome(&guest.perform(&run(ending))), (Status::Completed, Some(exit_code), ""));
        assert_eq!(guest.sh(SHOW), SHOWN);
    }
    guest.kill_and_restart();
    assert_eq!((guest.sh(SHOW).as_str(), guest.welcome.shell_state_lost), (SHOWN, false));
}

#[test]
fn a_change_is_saved_however_plain_the_command_looks() {
    let mut guest = Guest::new();
    guest.sh("n=0; bump() { n=$((n + 1)); }; alias more='bump'; echo bump > file");
    for (count, command) in (1..).zip(["bump", "more", ". ./file", "let n++", "time\tbump", "n=6", "echo $((n++))"]) {
        guest.sh(command);
        guest.sh("exit 0");
        assert_eq!(guest.sh("echo $n"), format!("{count}\n"), "{command}");
    }
}

#[test]
fn what_a_command_changed_is_saved_by_the_time_that_it_is_answered() {
    let mut guest = Guest::new();
    // So much that a save takes far longer than a kill.
    guest.sh("large=$(seq 100000)");
    for round in 1..=3 {
        guest.sh(&format!("round={round}"));
        guest.kill_and_restart();
        assert_eq!(guest.sh("echo $round"), format!("{round}\n"));
    }
}

#[test]
fn shells_are_apart_by_name_and_scope_until_closed() {
    let mut guest = Guest::new();
    let scope = Some(ConversationId::default());
    let job = guest.sh("v=own; sleep 600 & echo $!");
    guest.sh("exit 0");
    let later_job = guest.sh("sleep 600 & echo $!");
    guest.perform(&Start { scope, ..run("v=theirs") });
    assert_eq!(guest.act(json!({"kind": "run", "command": "echo ${v-none}", "shell": "../x"})).output, "none\n");
    assert_eq!(guest.perform(&Start { scope, ..run("echo $v") }).output, "theirs\n");
    guest.send(ToGuest::CloseScope(scope));
    assert_eq!(guest.perform(&Start { scope, ..run("echo ${v-none}") }).output, "none\n");
    assert_eq!(guest.sh("echo $v"), "own\n");
    assert_eq!(guest.act(json!({"kind": "close_shell"})).status, Status::Completed);
    assert_eq!(guest.sh("echo ${v-none}"), "none\n");
    eventually(|| (has_ended(&job) && has_ended(&later_job)).then_some(()));
}

#[test]
fn output_holds_nothing_of_the_shells_own() {
    let mut guest = Guest::new();
    guest.sh("PS1='$(echo prompt)'; PROMPT_COMMAND='echo noise'; printf() { echo mine; }; exec 3>kept 9>&-");
    assert_eq!(guest.sh("sleep 0.1 & (for i in 1; do sleep 0.1; done) & wait; echo 'a!b' !!"), "a!b !!\n");
    assert_eq!(guest.perform(&run("echo 3 >&3; (exit 7)")).exit_code, Some(7));
    assert_eq!(guest.sh("echo $?; cat kept"), "7\n3\n");
    assert_eq!(guest.sh("exec >log 2>&1"), "");
    assert_eq!((guest.sh("echo a; echo b >&2").as_str(), guest.read("log").as_str()), ("", "a\nb\n"));
}

#[test]
fn a_timeout_stops_the_whole_command_and_spares_the_jobs() {
    let mut guest = Guest::new();
    guest.sh("sleep 600 & job=$!");
    let stubborn = [
        "sleep 600",
        "read line",
        "x=$(sleep 600)",
        "while :; do :; done",
        "yes",
        "sh -c 'trap exit INT; while :; do sleep 0.1; done'",
        "sh -c 'trap \"\" INT; sleep 600'",
        "trap : INT; sleep 600",
    ];
    for command in stubborn {
        let stopped = guest.act(json!({"kind": "run", "command": format!("{command}; touch rest"), "timeout": 0.3}));
        assert_eq!(stopped.status, Status::TimedOut, "{command}");
        assert_eq!(guest.sh("kill -0 $job && ls"), "", "{command}");
    }
    guest.sh("trap 'echo mine' INT");
    guest.act(json!({"kind": "run", "command": "sleep 600", "timeout": 0.1}));
    assert_eq!(guest.sh("trap -p INT"), "trap -- 'echo mine' SIGINT\n");
}

#[test]
fn a_checked_command_runs_whole_or_not_at_all() {
    let mut guest = Guest::new();
    let mut checked = |command| guest.act(json!({"kind": "run", "command": command, "check_syntax": true}));
    for broken in ["touch a\nif true; then", "touch a\nfi\ntouch b", "touch a\n}; touch b; {", "touch a\necho '"] {
        assert_eq!(error_code(&checked(broken)), Some(Code::SyntaxError), "{broken}");
    }
    assert_eq!(outcome(&checked("ls; cat <<E\nok\nE")), (Status::Completed, Some(0), "ok\n"));
}

#[test]
fn truncated_output_is_whole_in_its_log_and_other_logs_go() {
    let mut guest = Guest::new();
    guest.sh("echo short");
    let long = guest.act(json!({"kind": "run", "command": "seq 9999", "max_output_bytes": 200}));
    assert!(long.truncated && long.output.starts_with("1\n") && long.output.ends_with("9999\n"));
    assert_eq!(guest.sh(&format!("seq 9999 | cmp - {}; ls ../state/logs | wc -l", long.log_path.unwrap())), "1\n");
}

#[test]
fn secrets_are_exported_masked_and_never_stored() {
    let mut guest = Guest::new();
    guest.sh("early=first-value");
    for value in ["first-value", "it's \"$econd\"\nvalué"] {
        guest.secrets.insert("TOKEN".into(), value.into());
        guest.send(ToGuest::SetSecrets(None, guest.secrets.clone()));
        assert_eq!(guest.sh(r#"url="u:$TOKEN"; printenv TOKEN | tee file"#), "<secret-hidden>\n");
        assert_eq!(guest.read("file"), format!("{value}\n"));
        assert_eq!(guest.act(json!({"kind": "read", "path": "file"})).output, "<secret-hidden>\n");
        let exec = guest.act(json!({"kind": "exec", "argv": ["printenv", "TOKEN"]}));
        assert_eq!(exec.stdout.unwrap(), "<secret-hidden>\n");
    }
    guest.sh("true");
    let state = guest.state();
    assert!(state.contains("url=") && !state.contains("first-value") && !state.contains("econd"), "{state}");
    guest.kill_and_restart();
    assert_eq!(guest.sh(r#"[ "$url" = "u:$(cat file)" ] && echo "$url""#), "u:<secret-hidden>\n");
    guest.send(ToGuest::SetSecrets(None, Default::default()));
    assert_eq!(guest.sh("echo ${TOKEN-gone}; cat file"), "gone\n<secret-hidden>\n");
}

#[test]
fn a_start_up_file_is_read_unless_it_ends_the_shell() {
    let mut guest = Guest::new();
    fs::write(guest.path("../.bashrc"), "echo welcome; greeting=hi").unwrap();
    assert_eq!(guest.sh("echo $greeting"), "hi\n");
    fs::write(guest.path("../.bashrc"), "exit 1").unwrap();
    let bare = guest.act(json!({"kind": "run", "command": "echo ok", "shell": "other"}));
    assert_eq!((bare.output.as_str(), bare.notes.len()), ("ok\n", 1));
}

#[test]
fn an_orphan_is_reaped_and_sigterm_leaves_nobody() {
    let mut guest = Guest::new();
    let orphan = guest.sh("(sleep 0.1 & echo $!)");
    eventually(|| has_ended(&orphan).then_some(()));
    let daemon = guest.sh("(setsid sh -c 'echo $$ > pid; exec sleep 600' &); until [ -s pid ]; do :; done; cat pid");
    drop(guest);
    let stat = format!("/proc/{}/stat", daemon.trim());
    eventually(|| fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z")).then_some(()));
}
