use lifeboat_protocol::{
    Code, Status,
    message::{FromGuest, Plan, Start, ToGuest},
    observation::Live,
};
use serde_json::json;

use crate::harness::*;

#[test]
fn a_prompt_comes_back_and_takes_input() {
    let mut guest = Guest::new();
    let asked = guest.perform(&run("printf 'Name? '; read name; echo hello $name; cat"));
    assert_eq!(outcome(&asked), (Status::WaitingForInput, None, "Name? "));
    assert!(asked.log_path.is_some() && !asked.suggestions.is_empty() && guest.ping().busy);
    assert_eq!(error_code(&guest.perform(&run("true"))), Some(Code::ShellBusy));
    let greeted = guest.act(json!({"kind": "input", "text": "Ann\n"}));
    assert_eq!(outcome(&greeted), (Status::WaitingForInput, None, "hello Ann\n"));
    assert_eq!(outcome(&guest.act(json!({"kind": "input", "text": "\u{4}"}))), (Status::Completed, Some(0), ""));
    assert_eq!(error_code(&guest.act(json!({"kind": "poll"}))), Some(Code::NothingRunning));
    assert!(!guest.ping().busy);
}

#[test]
fn waiting_on_anything_but_the_terminal_is_no_prompt() {
    assert_eq!(Guest::new().sh("printf 'Wait: '; sleep 1.5 | cat"), "Wait: ");
}

#[test]
fn a_command_that_was_left_running_is_collected_later_even_by_another_guest() {
    let mut guest = Guest::new();
    let command = "echo one; until [ -e go ]; do sleep 0.01; done; echo two; (exit 4)";
    let left = guest.act(json!({"kind": "run", "command": command, "expect": ["e\n"]}));
    assert_eq!((outcome(&left), left.matched.as_deref()), ((Status::Running, None, "on"), Some("e\n")));
    assert_eq!(guest.act(json!({"kind": "poll", "idle_timeout": 0.05})).status, Status::Running);
    guest.act(json!({"kind": "write", "path": "go", "content": ""}));
    eventually(|| (!guest.ping().busy).then_some(()));
    guest.kill_and_restart();
    assert_eq!(outcome(&guest.act(json!({"kind": "poll"}))), (Status::Completed, Some(4), "two\n"));
}

#[test]
fn interrupt_and_cancel_stop_a_command_and_keep_its_output() {
    let mut guest = Guest::new();
    let kept = guest.act(json!({"kind": "run", "command": "sleep 600", "timeout": 0.1, "on_timeout": "keep"}));
    assert_eq!(kept.status, Status::Running);
    assert_eq!(guest.act(json!({"kind": "interrupt"})).status, Status::Completed);
    let id = guest.begin(&run("echo begun; sleep 600"));
    guest.heard_from(id);
    guest.send(ToGuest::Cancel(id));
    let cancelled = guest.finished(id);
    assert_eq!((cancelled.status, error_code(&cancelled)), (Status::Interrupted, Some(Code::Cancelled)));
    assert_eq!((cancelled.output.trim(), guest.sh("echo next").as_str()), ("begun", "next\n"));
}

#[test]
fn only_a_working_command_gets_another_period() {
    let mut guest = Guest::new();
    let plan = Plan { periods: vec![1.0, 600.0], progress_seconds: 0.1, ..Plan::default() };
    let id = guest.begin(&Start { plan: plan.clone(), ..run("echo at work; until [ -e go ]; do sleep 0.01; done") });
    let latest = guest.expect(|message| match message {
        FromGuest::Live(_, Live::Progress { deadline_seconds: Some(600.0..), latest_output, .. }) => {
            Some(latest_output.clone())
        }
        _ => None,
    });
    guest.act(json!({"kind": "write", "path": "go", "content": ""}));
    assert_eq!((latest.as_str(), guest.finished(id).attempts), ("at work\n", 1));

    guest.sh("while :; do sleep 0.05; done &");
    let plan = Plan { periods: vec![1.0; 600], advice: vec!["Be patient.".into()], ..plan };
    let idle = guest.perform(&Start { plan, ..run("sleep 600") });
    assert_eq!((idle.status, idle.suggestions.last().unwrap().as_str()), (Status::Running, "Be patient."));
}

#[test]
fn an_installers_question_is_answered_and_no_other() {
    let mut guest = Guest::new();
    guest.sh(r#"echo '[ "$1" ] || { printf "Continue? [Y/n] "; read a; }; echo installed $a' > installer"#);
    let plan = Plan { rerun: Some("sh installer -y".into()), confirm: vec!["installer".into()], ..Plan::default() };
    let again = guest.perform(&Start { plan, ..run("sh installer") });
    assert!(again.output.ends_with("installed\n"), "{again:?}");
    assert_eq!((again.exit_code, again.attempts, again.notes.len()), (Some(0), 2, 1));

    let plan = Plan { confirm: vec!["installer".into()], ..Plan::default() };
    let list = guest.perform(&Start { plan, ..run("echo once; sh installer; read -p 'Continue? [y/N] '") });
    assert_eq!(outcome(&list), (Status::WaitingForInput, None, "once\nContinue? [Y/n] installed y\nContinue? [y/N] "));
    assert_eq!((list.attempts, list.notes.len()), (1, 1));
}

#[test]
fn a_harmful_plan_and_the_question_of_what_an_installer_runs_are_left_to_the_caller() {
    let mut guest = Guest::new();
    guest.sh(r#"echo 'echo ran >> runs; printf "$1\nContinue? [Y/n] "; read a' | tee installer tool"#);
    guest.sh("mkdir bin; echo 'sh tool; :' > bin/installer");
    let plan = Plan { rerun: Some("echo again".into()), confirm: vec!["installer".into()], ..Plan::default() };
    for command in ["sh installer 'These will be REMOVED:'", "sh bin/installer"] {
        let asked = guest.perform(&Start { plan: plan.clone(), ..run(command) });
        assert_eq!((asked.status, asked.attempts), (Status::WaitingForInput, 1), "{command}");
        assert_eq!(guest.act(json!({"kind": "poll"})).status, Status::WaitingForInput, "{command}");
        guest.act(json!({"kind": "interrupt"}));
    }
    assert_eq!(guest.read("runs"), "ran\nran\n");
}

#[test]
fn a_flood_holds_up_nothing_else() {
    let mut guest = Guest::new();
    let id = guest.begin(&start(json!({"kind": "run", "command": "yes", "shell": "loud"})));
    guest.heard_from(id);
    assert!(guest.ping().busy);
    assert_eq!(guest.sh("echo quiet"), "quiet\n");
    guest.send(ToGuest::Cancel(id));
    assert_eq!(guest.finished(id).status, Status::Interrupted);
}
