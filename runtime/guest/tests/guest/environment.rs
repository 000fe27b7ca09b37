//! What the start-up files activate, the locale, and our defaults beside the user's own.

use lifeboat_protocol::{Status, text::original_bytes};
use serde_json::json;

use crate::harness::Guest;

fn job(guest: &mut Guest, command: &str, env: serde_json::Value) -> String {
    guest.act(json!({"kind": "job_start", "job": "it", "command": command, "env": env}));
    guest.act(json!({"kind": "job_wait", "job": "it"})).output
}

#[test]
fn cells_and_jobs_have_what_the_start_up_files_export_and_nothing_else_of_them() {
    let mut guest = Guest::new();
    let start_up = "case $- in *i*) ;; *) return ;; esac\necho noise; read line; cd /; export SHIP=ark PORT=home";
    guest.act(json!({"kind": "write", "path": "~/.bashrc", "content": start_up}));
    let here = guest.path("").display().to_string().trim_end_matches('/').to_owned();
    assert_eq!(
        job(&mut guest, "echo $SHIP $PORT $PWD $LANG", json!({"PORT": "away"})),
        format!("ark away {here} C.UTF-8\n")
    );
    let cell = guest.act(json!({"kind": "python", "code": "import os; print(os.environ['SHIP'], os.getcwd())"}));
    assert_eq!(cell.output, format!("ark {here}\n"));
    assert_eq!(guest.act(json!({"kind": "exec", "argv": ["printenv", "SHIP"]})).exit_code, Some(1));

    guest.act(json!({"kind": "write", "path": "~/.bashrc", "content": "exit"}));
    let printed = job(&mut guest, "echo ran", json!({}));
    assert!(printed.contains("they ended the shell") && printed.ends_with("\nran\n"), "{printed}");
}

#[test]
fn a_name_in_any_script_is_shown_and_the_users_own_editor_runs() {
    let mut guest = Guest::new();
    assert_eq!(guest.sh("mkdir in; cd in; touch 航海; ls; find . -type f").trim(), "航海\n./航海");
    guest.sh("git init -q . && git config user.name a && git config user.email a@example.com");
    let amend = "git commit -q --amend --allow-empty; git log -1 --format=%s";
    assert_eq!(guest.sh(&format!("git commit -q --allow-empty -m old; {amend}")).trim(), "old");
    assert_eq!(guest.sh(&format!("EDITOR='sed -i s/old/new/' {amend}")).trim(), "new");
    assert_eq!(guest.sh(&format!("git config core.editor 'sed -i s/new/own/'; {amend}")).trim(), "own");
}

#[test]
fn a_typed_line_of_any_length_arrives_whole() {
    let mut guest = Guest::new();
    assert_eq!(guest.act(json!({"kind": "run", "command": "cat > typed"})).status, Status::WaitingForInput);
    let (first, second) = ("é".repeat(1500), "x".repeat(20_000) + "\n");
    guest.act(json!({"kind": "input", "text": first, "timeout": 0}));
    let ended = guest.act(json!({"kind": "input", "text": format!("{second}\u{4}"), "ignore_prompts": true}));
    assert_eq!((ended.exit_code, guest.read("typed")), (Some(0), first + &second));
}

#[test]
fn any_bytes_of_a_process_can_be_had_again() {
    let mut guest = Guest::new();
    let bytes = r"\037\213\377\000\356\276\200é\303";
    let seen = guest.act(json!({"kind": "exec", "argv": ["printf", bytes], "invalid_bytes": "keep"}));
    assert_eq!(original_bytes(&seen.stdout.unwrap()), b"\x1f\x8b\xff\0\xee\xbe\x80\xc3\xa9\xc3");
}
