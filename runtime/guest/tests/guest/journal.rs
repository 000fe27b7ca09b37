use std::fs;

use lifeboat_protocol::{
    Code, Status,
    message::{FromGuest, Start, ToGuest},
};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn an_outcome_is_sent_again_until_acknowledged_and_never_run_again() {
    let mut guest = Guest::new();
    let first = guest.welcome.clone();
    let action = run("echo line | tee -a lines");
    guest.begin(&action);
    let outcome = guest.finished(action.id);
    guest.write(b"noise\xf9m{\"cut short");
    for relink in [Guest::greet, Guest::reconnect, Guest::kill_and_restart] {
        assert_eq!(guest.welcome.life, first.life);
        relink(&mut guest);
        assert_eq!((&guest.welcome.claimed, &guest.welcome.epoch), (&vec![action.id], &first.epoch));
        assert_eq!(guest.finished(action.id), outcome);
        guest.begin(&action);
    }
    assert_eq!(guest.sh("cat lines"), "line\n");
    guest.send(ToGuest::Acknowledge(action.id));
    guest.greet();
    assert!(guest.welcome.claimed.is_empty() && guest.welcome.life != first.life);
}

#[test]
fn a_cut_off_action_keeps_its_output_and_runs_again_only_as_a_later_attempt() {
    let mut guest = Guest::new();
    let script = "echo so far; [ -e again ] || exec sleep 600";
    let shell = run(script);
    let exec = start(json!({"kind": "exec", "argv": ["sh", "-c", script]}));
    for action in [&shell, &exec] {
        guest.begin(action);
        guest.heard_from(action.id);
    }
    guest.kill_and_restart();
    let cut = guest.finished(shell.id);
    assert_eq!((outcome(&cut), error_code(&cut)), ((Status::Interrupted, None, "so far\n"), Some(Code::CutOff)));
    assert_eq!(guest.finished(exec.id).stdout.unwrap(), "so far\n");
    guest.sh("touch again");
    let again = guest.perform(&Start { attempt: 2, ..shell });
    assert_eq!((again.exit_code, again.attempts), (Some(0), 2));
}

#[test]
fn a_claim_that_cannot_be_recorded_changes_the_epoch_and_still_runs() {
    let mut guest = Guest::new();
    let first = guest.welcome.epoch.clone();
    fs::remove_dir_all(guest.path("../state/journal")).unwrap();
    let id = guest.begin(&run("echo ran"));
    let second = guest.expect(|message| if let FromGuest::Epoch(epoch) = message { Some(epoch.clone()) } else { None });
    assert_eq!(guest.finished(id).output, "ran\n");
    guest.reconnect();
    assert_eq!((guest.finished(id).output.as_str(), &guest.welcome.epoch), ("ran\n", &second));
    guest.kill_and_restart();
    assert!(first != second && ![first, second].contains(&guest.welcome.epoch));
}

#[test]
fn a_hung_guest_does_not_run_what_its_fallback_ran() {
    let mut guest = Guest::new();
    guest.sh("saved=state");
    guest.sh("true");
    let under_way = guest.begin(&start(json!({"kind": "exec", "argv": ["sleep", "600"]})));
    guest.ping();
    guest.signal(Signal::STOP);
    let action = run("echo $saved | tee -a lines");
    guest.begin(&action);

    let mut fallback = guest.fallback();
    assert_eq!((&fallback.welcome.epoch, &fallback.welcome.claimed), (&guest.welcome.epoch, &vec![under_way]));
    assert_eq!(fallback.perform(&action).output, "state\n");
    fallback.ping();
    fallback.hang_up_and_wait();

    guest.signal(Signal::CONT);
    assert_eq!(guest.sh(&format!("cat lines ../state/logs/backend_fallback_{}.log", action.id)), "state\nstate\n");
    assert_eq!(guest.sh("ls -A"), "lines\n");
    guest.send(ToGuest::Cancel(under_way));
    assert_eq!(error_code(&guest.finished(under_way)), Some(Code::Cancelled));
}

#[test]
fn a_fallbacks_claim_is_cut_off_only_once_the_fallback_is_gone() {
    let mut guest = Guest::new();
    let mut fallback = guest.fallback();
    let id = fallback.begin(&run("echo begun; sleep 600"));
    fallback.heard_from(id);
    guest.greet();
    assert!(guest.welcome.claimed == [id] && !guest.state().contains("cut_off"));
    fallback.hang_up_and_wait();
    guest.ping();
    assert_eq!(outcome(&guest.finished(id)), (Status::Interrupted, None, "begun\n"));
}

#[test]
fn a_replaced_servers_late_hello_and_start_are_ignored() {
    let mut guest = Guest::new();
    let action = Start { term: 2, ..run("echo line >> lines") };
    guest.hello(2, 20);
    guest.perform(&action);
    guest.send(ToGuest::Acknowledge(action.id));
    guest.hello(1, 10);
    guest.begin(&Start { term: 1, ..action });
    assert_eq!(guest.perform(&Start { term: 2, ..run("cat lines") }).output, "line\n");
}

#[test]
fn a_server_without_replicas_is_heard_after_one_with_them_and_cannot_repeat_its_actions() {
    let mut guest = Guest::new();
    let action = Start { term: 2, ..run("echo line >> lines") };
    guest.hello(2, 20);
    guest.perform(&action);
    guest.send(ToGuest::Acknowledge(action.id));
    guest.hello(0, 10);
    let repeat = guest.perform(&Start { term: 0, ..action });
    assert_eq!((repeat.status, repeat.attempts), (Status::Interrupted, 1));
    assert_eq!(guest.perform(&run("cat lines")).output, "line\n");
}
