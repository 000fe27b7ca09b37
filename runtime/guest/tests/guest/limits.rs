//! Large outputs and inputs, and other ways to use a guest up.

use std::{fs, process::Command, thread, time::Duration};

use lifeboat_protocol::{
    Code, Status, frame,
    message::{FromGuest, Plan, Start, ToGuest},
};
use serde_json::json;

use crate::harness::*;

fn send_payload(guest: &mut Guest, data: &[u8]) {
    guest.send(ToGuest::BeginPayload(7));
    for chunk in data.chunks(128 * 1024) {
        let mut wire = Vec::new();
        frame::encode_data(7, chunk, &mut wire);
        guest.write(&wire);
    }
}

#[test]
fn long_inputs_and_outputs_pass_whole_in_flat_memory_and_outlive_the_guest() {
    let mut guest = Guest::new();
    guest.act(json!({"kind": "python", "code": "1"}));
    let before = guest.peak_megabytes();
    let text: String = (0..250_000).map(|number| format!("船{number:>44}\n")).collect();
    let plan = Plan { payload_bytes: Some(text.len() as u64), ..Plan::default() };
    let max_output_bytes = 64 << 20;

    send_payload(&mut guest, text.as_bytes());
    guest.perform(&Start { plan: plan.clone(), ..start(json!({"kind": "write", "path": "long", "content": ""})) });
    for action in [
        json!({"kind": "read", "path": "long", "max_output_bytes": max_output_bytes}),
        json!({"kind": "run", "command": "cat long", "max_output_bytes": max_output_bytes}),
        json!({"kind": "python", "code": "!cat long", "max_output_bytes": max_output_bytes}),
    ] {
        let long = guest.act(action.clone());
        assert!(long.output == text && !long.truncated && long.log_path.is_none(), "{action}");
    }
    let exec = Start { plan, ..start(json!({"kind": "exec", "argv": ["cat"], "max_output_bytes": max_output_bytes})) };
    send_payload(&mut guest, text.as_bytes());
    guest.begin(&exec);
    let first = guest.finished(exec.id);
    assert!(first.stdout.as_ref() == Some(&text));
    assert!(guest.peak_megabytes() < before + 8, "from {before} MB to {}", guest.peak_megabytes());

    guest.kill_and_restart();
    assert!(guest.finished(exec.id) == first);
    guest.send(ToGuest::Acknowledge(exec.id));
    assert_eq!(guest.sh("ls ../state/spools"), "");
}

#[test]
fn a_long_output_whose_file_was_lost_is_given_shortened() {
    let mut guest = Guest::new();
    let id = guest.begin(&start(json!({"kind": "run", "command": "seq 200000", "max_output_bytes": 2 << 20})));
    assert!(!guest.finished(id).truncated);
    fs::remove_dir_all(guest.path("../state/spools")).unwrap();
    guest.reconnect();
    let short = guest.finished(id);
    assert!(short.truncated && short.exit_code == Some(0) && short.output.ends_with("\n200000\n"));
}

#[test]
fn an_action_that_lacks_a_part_of_its_payload_is_not_run() {
    let mut guest = Guest::new();
    send_payload(&mut guest, b"half");
    let plan = Plan { payload_bytes: Some(8), ..Plan::default() };
    let write = guest.perform(&Start { plan, ..start(json!({"kind": "write", "path": "file", "content": ""})) });
    assert_eq!((error_code(&write), guest.path("file").exists()), (Some(Code::IoError), false));
}

#[test]
fn a_guest_speaks_up_while_something_long_arrives() {
    let mut guest = Guest::new();
    guest.write(b"\xf9m{\"start\":");
    // The link is slow: a second passes in the middle of the frame.
    thread::sleep(Duration::from_secs(1));
    guest.write(b"{");
    guest.expect(|message| (*message == FromGuest::Receiving).then_some(()));
}

#[test]
fn a_fallback_does_not_answer_for_a_guest_that_is_computing() {
    let guest = Guest::new();
    // It stands in for the primary, and computes for a second or two.
    let script = "import time\nend = time.time() + 1.5\nwhile time.time() < end: pass\nopen('done', 'w')";
    let mut busy = Command::new("python3").args(["-c", script]).current_dir(guest.path("")).spawn().unwrap();
    let stat = format!("/proc/{}/stat", busy.id());
    let ticks = || fs::read_to_string(&stat).ok()?.split(' ').nth(13)?.parse::<u64>().ok();
    eventually(|| (ticks()? > 10 || guest.path("done").exists()).then_some(()));
    fs::write(guest.path("../state/primary"), busy.id().to_string()).unwrap();
    let _fallback = guest.fallback();
    assert!(guest.path("done").exists());
    busy.wait().unwrap();
}

#[test]
fn the_guest_has_more_descriptors_than_it_was_started_with_and_its_children_do_not() {
    let mut guest = Guest::new();
    for shell in 0..DESCRIPTORS / 4 {
        let limit = guest.act(json!({"kind": "run", "command": "ulimit -S -n", "shell": shell.to_string()}));
        assert_eq!(outcome(&limit), (Status::Completed, Some(0), format!("{DESCRIPTORS}\n").as_str()));
    }
}

#[test]
fn patterns_that_would_fill_the_guests_memory_are_refused() {
    let refused = Guest::new().act(json!({"kind": "run", "command": "true", "expect": vec![r"\w{100}"; 64]}));
    assert_eq!(error_code(&refused), Some(Code::InvalidArgument));
}
