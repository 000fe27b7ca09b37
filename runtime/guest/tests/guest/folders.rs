//! Nothing that was meant for one folder runs in another.

use std::fs;

use lifeboat_protocol::{
    Code, ConversationId, Observation, Remark, Status,
    message::{FromGuest, PipeTarget, Plan, Start, ToGuest},
    observation::JobStatus,
};
use serde_json::json;

use crate::harness::*;

#[track_caller]
fn assert_refused(guest: &Guest, observation: &Observation) {
    assert_eq!((observation.status, error_code(observation)), (Status::Failed, Some(Code::FolderLost)));
    let cwd = observation.cwd.as_deref().unwrap();
    assert!(guest.path("") == std::path::Path::new(cwd) && observation.error.as_ref().unwrap().message.contains(cwd));
    assert_eq!(guest.read("precious"), "kept\n");
}

fn with_precious_file() -> Guest {
    let mut guest = Guest::new();
    guest.sh("echo kept > precious; mkdir \"it's scratch\"");
    guest
}

#[test]
fn a_new_shell_that_cannot_return_to_its_folder_runs_nothing_until_it_has_said_so() {
    let replacements: [fn(&mut Guest); 2] = [Guest::kill_and_restart, |guest| drop(guest.perform(&run("exit")))];
    for replace in replacements {
        let mut guest = with_precious_file();
        guest.sh("kept=yes");
        guest.sh("cd \"it's scratch\"");
        replace(&mut guest);
        fs::remove_dir(guest.path("it's scratch")).unwrap();
        let refused = guest.perform(&run("rm -rf ./*"));
        assert_refused(&guest, &refused);
        replace(&mut guest);
        assert_eq!(guest.sh("echo $kept; ls"), "yes\nprecious\n");
    }
}

#[test]
fn a_shell_whose_state_is_too_large_to_save_still_returns_to_its_folder() {
    let mut guest = with_precious_file();
    guest.sh("cd it*; large=$(head -c 9000000 /dev/zero | tr '\\0' x)");
    guest.sh("true");
    guest.perform(&run("exit"));
    let next = guest.perform(&run("echo ${PWD##*/} ${#large}"));
    assert_eq!((next.output.as_str(), next.remarks), ("it's scratch 0\n", vec![Remark::ShellStateLost]));
}

#[test]
fn a_state_of_the_first_release_has_its_folder_read_from_its_script() {
    let mut guest = with_precious_file();
    let shells = guest.path("../state/shells/runtime");
    let scratch = guest.path(r"it'\''s scratch");
    // The files are named after the shells `a`, `b` and `c`, in base64.
    fs::write(shells.join("YQ.sh"), format!("# Bash\ncd '{}'\nv=1\n", scratch.display())).unwrap();
    fs::write(shells.join("Yg.sh"), "# Bash\ncd '/no/such/folder'\nv=1\n").unwrap();
    fs::write(shells.join("Yw.sh"), "").unwrap();
    let back = guest.act(json!({"kind": "run", "shell": "a", "command": "echo ${PWD##*/} $v"}));
    assert_eq!(back.output, "it's scratch 1\n");
    for shell in ["b", "c"] {
        let refused = guest.act(json!({"kind": "run", "shell": shell, "command": "/bin/rm -f precious"}));
        assert_refused(&guest, &refused);
    }
}

#[test]
fn a_new_interpreter_returns_to_its_folder_or_runs_nothing() {
    let mut guest = with_precious_file();
    let cell = |code: &str| json!({"kind": "python", "code": code});
    guest.act(cell("import os; os.chdir(\"it's scratch\")"));
    guest.kill_and_restart();
    assert_eq!(guest.act(cell("import os; os.listdir()")).output, "[]");
    guest.kill_and_restart();
    fs::remove_dir(guest.path("it's scratch")).unwrap();
    let refused = guest.act(cell("import shutil; shutil.rmtree('.')"));
    assert_refused(&guest, &refused);
    assert_eq!(guest.act(cell("import os; os.listdir()")).output, "['precious']");
}

#[test]
fn a_job_whose_folder_is_gone_is_not_started_again_elsewhere() {
    let mut guest = with_precious_file();
    let command = "rm -f precious; exec sleep 600";
    guest.act(json!({"kind": "job_start", "job": "a", "command": command, "cwd": "it's scratch", "restart": true}));
    fs::remove_dir(guest.path("it's scratch")).unwrap();
    guest.kill_and_restart();
    let job = guest.act(json!({"kind": "job_output", "job": "a"}));
    assert!(job.output.contains("could not enter the directory"), "{job:?}");
    assert_eq!((job.jobs.unwrap()[0].status, guest.read("precious").as_str()), (JobStatus::Lost, "kept\n"));
}

#[test]
fn a_new_guest_knows_where_a_conversations_relative_paths_start() {
    let mut guest = Guest::new();
    let scope = Some(ConversationId::default());
    let plan = Plan { working_dir: Some("own".into()), ..Plan::default() };
    guest.perform(&Start { scope, plan, ..start(json!({"kind": "write", "path": "file", "content": "12345"})) });
    guest.kill_and_restart();
    guest.send(ToGuest::OpenPipe { pipe: 1, scope, target: PipeTarget::ReadFile { path: "file".into(), user: None } });
    let first = guest.expect(|message| {
        matches!(message, FromGuest::PipeOpened { .. } | FromGuest::PipeClosed { .. }).then(|| message.clone())
    });
    assert!(matches!(first, FromGuest::PipeOpened { pipe: 1, size: Some(5), .. }), "{first:?}");
}
