//! Speaks to a guest of release 0.1.0, which lives for as long as its container.
//!
//! A file action that it does not know becomes an `exec` of a script. The script's output says which action it stands
//! for, so that any later server can read the outcome.

use std::path::Path;

use lifeboat_protocol::{
    Action, Code, Observation, Status,
    action::{Exec, InvalidBytes, List, OnTimeout, Run},
    limits::DEFAULT_RESULTS,
    message::{Plan, Start},
    observation::{Entry, EntryKind, FileFacts},
};

const SCRIPT: &str = include_str!("first_guest.sh");
/// What the script prints first.
const MARK: &str = "\0file action\0";
/// The names of the most entries that a `list` may ask for fit.
const OUTPUT_BYTES: usize = 4 << 20;

pub(super) fn adapt_start(start: &Start) -> Start {
    // That guest would answer any question of an install, even one about a removal.
    let plan = Plan { rerun: None, confirm: Vec::new(), ..start.plan.clone() };
    Start { action: adapt_action(&start.action), plan, ..*start }
}

fn adapt_action(action: &Action) -> Action {
    let arguments = match action {
        Action::Stat(stat) => vec![stat.path.clone()],
        Action::Mkdir(mkdir) => vec![mkdir.path.clone()],
        Action::Move(request) => vec![request.path.clone(), request.to.clone(), request.overwrite.to_string()],
        Action::Remove(remove) => vec![remove.path.clone(), remove.recursive.to_string()],
        Action::List(list) if list.only_folders => vec![
            list.path.clone().unwrap_or_else(|| ".".into()),
            list.depth.unwrap_or(1).to_string(),
            list.skip_hidden.to_string(),
            list.limit.unwrap_or(DEFAULT_RESULTS).to_string(),
        ],
        // Its answer is `truncated` at the default limit.
        Action::List(list) => return Action::List(List { limit: None, ..list.clone() }),
        // It can neither leave a process running nor keep its bytes, and its outcome shows that.
        Action::Exec(exec) => {
            let invalid_bytes = known_way(exec.invalid_bytes);
            return Action::Exec(Exec { on_timeout: OnTimeout::Stop, invalid_bytes, ..exec.clone() });
        }
        Action::Run(run) => return Action::Run(Run { invalid_bytes: known_way(run.invalid_bytes), ..run.clone() }),
        known => return known.clone(),
    };
    Action::Exec(Exec {
        argv: ["/bin/sh", "-c", SCRIPT, "sh", action.kind()].map(String::from).into_iter().chain(arguments).collect(),
        user: action.user().map(String::from),
        max_output_bytes: Some(OUTPUT_BYTES),
        ..Exec::default()
    })
}

fn known_way(invalid_bytes: InvalidBytes) -> InvalidBytes {
    if invalid_bytes == InvalidBytes::Keep { InvalidBytes::Replace } else { invalid_bytes }
}

/// Makes the script's outcome into that of the action which it stood for. Any other is left as it is.
pub(super) fn adapt_outcome(outcome: &mut Observation) {
    let Some(printed) = outcome.stdout.take_if(|stdout| stdout.starts_with(MARK)) else { return };
    let stderr = outcome.stderr.take().unwrap_or_default();
    let fields: Vec<&str> = printed[MARK.len()..].split_terminator('\0').collect();
    let (Some(exit_code), [kind, path, found @ ..]) = (outcome.exit_code.take(), &fields[..]) else { return };
    outcome.path = Some((*path).to_owned());
    let error = match exit_code {
        0 if outcome.truncated => Code::IoError.because(format!("{path} holds too many folders to list")),
        0 if read_answer(kind, path, found, outcome).is_some() => return,
        70 => Code::FileNotFound.because(format!("{path} is not there")),
        71 => Code::NotADirectory.because(format!("{path} is not a folder")),
        72 => Code::AlreadyExists.because(format!("the `{kind}` of {path} met a name that is taken")),
        73 => Code::NotEmpty.because(format!("{path} is not empty")),
        74 => Code::InvalidArgument.because(format!("{path} is a mount point, which stays where it is")),
        _ => Code::IoError.because(format!("{path}: {}", stderr.trim())),
    };
    outcome.status = Status::Failed;
    outcome.output.clone_from(&error.detail);
    outcome.error = Some(error.into());
}

fn read_answer(kind: &str, path: &str, found: &[&str], outcome: &mut Observation) -> Option<()> {
    outcome.output = match (kind, found) {
        ("stat", [numbers, link_target @ ..]) => {
            format!("{path} is {}\n", outcome.stat.insert(read_facts(numbers, link_target.first().copied())?))
        }
        ("mkdir", []) => format!("The folder {path} is there\n"),
        ("move", [to]) => format!("Moved {path} to {to}\n"),
        ("remove", []) => format!("Removed {path}\n"),
        ("list", [limit, names @ ..]) => {
            let mut names: Vec<&str> = names.iter().map(|name| name.strip_prefix("./").unwrap_or(name)).collect();
            let limit = limit.parse().ok()?;
            names.sort_unstable_by_key(|name| Path::new(*name));
            outcome.truncated = names.len() > limit;
            names.truncate(limit);
            let entry =
                |name: &&str| Entry { path: (*name).to_owned(), kind: EntryKind::Directory, size: 0, facts: None };
            outcome.entries = Some(names.iter().map(entry).collect());
            names.iter().map(|name| format!("{name}/\n")).collect()
        }
        _ => return None,
    };
    Some(())
}

fn read_facts(numbers: &str, link_target: Option<&str>) -> Option<FileFacts> {
    let [mode, size, uid, gid, modified] = numbers.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let mode = u32::from_str_radix(mode, 16).ok()?;
    let kind = EntryKind::of_mode(mode);
    Some(FileFacts {
        kind,
        size: if kind == EntryKind::File { size.parse().ok()? } else { 0 },
        mode: mode & 0o7777,
        uid: uid.parse().ok()?,
        gid: gid.parse().ok()?,
        owner: None,
        group: None,
        modified: modified.parse().ok()?,
        link_target: link_target.map(String::from),
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, process::Command};

    use serde_json::{Value, json};

    use super::*;

    /// Runs the script as that guest would.
    fn act(folder: &Path, action: Value) -> Observation {
        let Action::Exec(exec) = adapt_action(&Action::from_json(action).unwrap()) else { panic!() };
        let ended = Command::new(&exec.argv[0]).args(&exec.argv[1..]).current_dir(folder).output().unwrap();
        let mut outcome = Observation {
            exit_code: ended.status.code(),
            stdout: String::from_utf8(ended.stdout).ok(),
            stderr: String::from_utf8(ended.stderr).ok(),
            ..Observation::default()
        };
        adapt_outcome(&mut outcome);
        outcome
    }

    #[test]
    fn the_first_releases_guest_is_given_a_script_for_each_file_action_that_it_lacks() {
        let root = tempfile::tempdir().unwrap();
        let act = |action| act(root.path(), action);
        let code = |action| act(action).error.map(|error| error.code);
        for path in ["a b/-c", "a b/.hidden", "a b"] {
            assert_eq!(code(json!({"kind": "mkdir", "path": path})), None);
        }
        fs::write(root.path().join("a b/file"), "12345").unwrap();
        symlink("a b", root.path().join("link")).unwrap();

        let folders = act(json!({"kind": "list", "depth": 2, "only_folders": true, "skip_hidden": true}));
        assert_eq!(folders.output, "a b/\na b/-c/\n");
        assert_eq!(act(json!({"kind": "list", "path": "link", "only_folders": true})).output, "-c/\n.hidden/\n");
        let link = act(json!({"kind": "stat", "path": "link"})).stat.unwrap();
        assert_eq!((link.kind, link.link_target.as_deref()), (EntryKind::Directory, Some("a b")));
        assert_eq!(code(json!({"kind": "mkdir", "path": "a b/file"})), Some(Code::AlreadyExists));
        assert_eq!(code(json!({"kind": "move", "path": "a b/file", "to": "link"})), Some(Code::AlreadyExists));
        assert_eq!(code(json!({"kind": "remove", "path": "link/", "recursive": true})), None);
        assert_eq!(code(json!({"kind": "move", "path": "a b/file", "to": "new/name"})), None);
        assert_eq!(act(json!({"kind": "stat", "path": "new/name"})).stat.unwrap().size, 5);
        assert_eq!(code(json!({"kind": "remove", "path": "a b"})), Some(Code::NotEmpty));
        assert_eq!(code(json!({"kind": "remove", "path": "a b", "recursive": true})), None);
        assert_eq!(code(json!({"kind": "stat", "path": "a b"})), Some(Code::FileNotFound));
    }
}
