use lifeboat_protocol::{
    Code, Observation, Status,
    message::{Secrets, ToGuest},
    observation::{Job, JobStatus},
};
use serde_json::json;

use crate::harness::{Guest, error_code, eventually, has_ended, outcome, start};

fn launch(guest: &mut Guest, job: &str, command: &str) -> Observation {
    guest.act(json!({"kind": "job_start", "job": job, "command": command}))
}

fn wait(guest: &mut Guest, job: &str) -> Observation {
    guest.act(json!({"kind": "job_wait", "job": job}))
}

/// The output from `offset` on, once it ends with `end`.
fn printed(guest: &mut Guest, job: &str, offset: u64, end: &str) -> Observation {
    let mut read = || guest.act(json!({"kind": "job_output", "job": job, "offset": offset}));
    eventually(|| Some(read()).filter(|read| read.output.ends_with(end)))
}

fn states(jobs: &[Job]) -> Vec<(&str, JobStatus)> {
    jobs.iter().map(|job| (job.name.as_str(), job.status)).collect()
}

#[test]
fn a_job_is_read_from_an_offset_and_waited_for() {
    let mut guest = Guest::new();
    guest.sh("mkdir sub; mkfifo sub/go");
    let command = "echo $WORD; read < go; echo two >&2; exit 3";
    let started = guest.act(json!({"kind": "job_start", "command": command, "cwd": "sub", "env": {"WORD": "船é"}}));
    assert_eq!(states(&started.jobs.unwrap()), [("job-1", JobStatus::Running)]);
    let first = printed(&mut guest, "job-1", 0, "船é\n");
    let part = guest.act(json!({"kind": "job_output", "job": "job-1", "max_output_bytes": 4}));
    assert_eq!((part.output.as_str(), part.next_offset, part.truncated), ("船", Some(3), true));
    assert_eq!(guest.act(json!({"kind": "job_wait", "job": "job-1", "timeout": 0.05})).status, Status::Running);
    assert!(guest.ping().busy);

    guest.sh("echo > sub/go");
    assert_eq!(outcome(&wait(&mut guest, "job-1")), (Status::Completed, Some(3), "船é\ntwo\n"));
    assert_eq!(printed(&mut guest, "job-1", first.next_offset.unwrap(), "").output, "two\n");
    assert_eq!(guest.sh(&format!("cat {}", first.log_path.unwrap())), "船é\ntwo\n");
    assert_eq!(guest.act(json!({"kind": "job_list"})).output, format!("job-1\texited 3\t{command}\n"));
    eventually(|| (!guest.ping().busy).then_some(()));
}

#[test]
fn a_mistake_about_a_job_is_named() {
    let mut guest = Guest::new();
    launch(&mut guest, "../a", "sleep 600");
    for (action, code) in [
        (json!({"kind": "job_start", "job": "../a", "command": "true"}), Code::AlreadyExists),
        (json!({"kind": "job_start", "command": "true", "cwd": "missing"}), Code::FileNotFound),
        (json!({"kind": "job_output", "job": "../a", "offset": 1}), Code::InvalidArgument),
        (json!({"kind": "job_stop", "job": "b"}), Code::JobNotFound),
    ] {
        assert_eq!(error_code(&guest.act(action)), Some(code));
    }
    let id = guest.begin(&start(json!({"kind": "job_wait", "job": "../a"})));
    guest.send(ToGuest::Cancel(id));
    assert_eq!(error_code(&guest.finished(id)), Some(Code::Cancelled));
    assert_eq!(states(&guest.act(json!({"kind": "job_list"})).jobs.unwrap()), [("../a", JobStatus::Running)]);
}

#[test]
fn stopping_is_polite_first_and_leaves_no_process() {
    let mut guest = Guest::new();
    launch(&mut guest, "a", "trap 'echo bye; exit 4' TERM; sh -c 'echo up; exec sleep 600' & wait");
    printed(&mut guest, "a", 0, "up\n");
    let stopped = guest.act(json!({"kind": "job_stop", "job": "a", "timeout": 600}));
    assert_eq!(outcome(&stopped), (Status::Completed, Some(4), "up\nbye\n"));

    launch(&mut guest, "a", "trap '' TERM; sleep 600 & echo $!; wait");
    let child = printed(&mut guest, "a", 0, "\n").output;
    assert_eq!(guest.act(json!({"kind": "job_stop", "job": "a", "timeout": 0.1})).exit_code, Some(137));
    eventually(|| has_ended(&child).then_some(()));
}

#[test]
fn a_new_guest_names_the_jobs_that_ended_and_restarts_those_that_asked() {
    let mut guest = Guest::new();
    guest.secrets = Secrets::from([("TOKEN".into(), "hunter-22".into())]);
    guest.greet();
    launch(&mut guest, "done", "exit 5");
    wait(&mut guest, "done");
    for (job, word) in [("again", "$TOKEN"), ("spelled", "hunter-22")] {
        let command = format!("echo {word}; exec sleep 600");
        let started = guest.act(json!({"kind": "job_start", "job": job, "command": command, "restart": true}));
        assert_eq!(started.notes.len(), usize::from(job == "spelled"));
        printed(&mut guest, job, 0, "<secret-hidden>\n");
    }
    guest.kill_and_restart();
    guest.reconnect();

    assert_eq!(states(&guest.welcome.ended_jobs), [("again", JobStatus::Running), ("spelled", JobStatus::Lost)]);
    printed(&mut guest, "again", "<secret-hidden>\n".len() as u64, "started again]\n<secret-hidden>\n");
    assert_eq!(outcome(&wait(&mut guest, "spelled")), (Status::Completed, None, "<secret-hidden>\n"));
    assert_eq!(wait(&mut guest, "done").exit_code, Some(5));
    assert!(!guest.state().contains("hunter-22"));
}

#[test]
fn old_output_goes_and_offsets_stay_valid() {
    let mut guest = Guest::new();
    launch(&mut guest, "flood", "seq 1000000 2999999");
    assert_eq!(wait(&mut guest, "flood").next_offset, Some(16_000_000));
    guest.kill_and_restart();
    let kept = guest.act(json!({"kind": "job_output", "job": "flood", "max_output_bytes": 16_000_000}));
    let all: String = (1_000_000..3_000_000).map(|number| format!("{number}\n")).collect();
    assert!(kept.truncated && (4_000_000..9_000_000).contains(&kept.output.len()) && all.ends_with(&kept.output));
    assert_eq!(printed(&mut guest, "flood", 15_999_992, "").output, "2999999\n");
}

#[test]
fn the_oldest_ended_job_makes_room() {
    let mut guest = Guest::new();
    launch(&mut guest, "ended", "true");
    guest.act(json!({"kind": "job_stop", "job": "ended"}));
    (0..64).for_each(|number| assert_eq!(launch(&mut guest, &number.to_string(), "exec sleep 600").error, None));
    assert_eq!(error_code(&wait(&mut guest, "ended")), Some(Code::JobNotFound));
    assert_eq!(error_code(&launch(&mut guest, "more", "true")), Some(Code::SpawnFailed));
}
