//! A shell's state, kept as a script that brings it back.
//!
//! The folder is saved apart, so that it outlives a state that cannot be saved. Release 0.1.0 had it in the script, as a `cd` after the header.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use lifeboat_protocol::{ActionId, Scope, message::Secrets, quote};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::{
    conceal::{KnownSecrets, conceal, reveal},
    script::{Flavor, SAVED_LIMITS},
};
use crate::saved::{self, LastFolder, SavedFolder};

/// Forty times nvm's functions. A larger state is not saved, since it is read after every command.
pub const STATE_BYTES: u64 = 8 * 1024 * 1024;

/// Variables that the shell sets itself. So are those that start with `BASH_`.
const VOLATILE: &str = "_ BASH BASHOPTS BASHPID COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME \
                        GROUPS HISTCMD HOSTNAME LINENO OPTIND PIPESTATUS PPID PWD RANDOM SECONDS SHELLOPTS SRANDOM UID";

/// Bash's builtins and keywords that can change its state, or run something that can.
const CHANGING_WORDS: &str = ". alias bind builtin cd command compgen coproc declare dirs enable eval exec export fc getopts \
                              jobs let local mapfile popd printf pushd read readarray readonly set shopt source test \
                              time typeset ulimit umask unalias unset wait";

/// Turns what `Flavor::save` printed into a script. `None` if it is not whole. The variables of the `exported` secrets
/// are left out, as each new shell is given them.
pub fn script(dump: &[u8], flavor: Flavor, exported: &Secrets) -> Option<Vec<u8>> {
    let sections: Vec<&[u8]> = dump.split(|&byte| byte == 0).collect();
    let [shopts, variables, functions, aliases, umask, options, folders, limits, []] = sections[..] else {
        return None;
    };
    let mut script = header(flavor).into_bytes();
    // The first is where the shell is.
    let folders = String::from_utf8_lossy(folders);
    for folder in folders.lines().skip(1).collect::<Vec<_>>().into_iter().rev() {
        script.extend(format!("\\builtin pushd -n {} || :\n", quote(folder)).into_bytes());
    }
    for (flag, limit) in SAVED_LIMITS.iter().zip(String::from_utf8_lossy(limits).lines()) {
        script.extend(format!("\\command ulimit -S {flag} {} || :\n", quote(limit)).into_bytes());
    }
    script.extend(shopts);
    let is_saved = |name: &str| !is_volatile(name) && !exported.contains_key(name);
    statements(variables)
        .filter(|statement| is_saved(variable_name(statement)))
        .for_each(|statement| script.extend(statement));
    script.extend(functions);
    script.extend([b"umask ", umask, options].concat());
    // Last, so that they change the meaning of nothing above.
    for alias in statements(aliases) {
        script.extend([br"\alias ", alias.strip_prefix(b"alias ").unwrap_or(alias)].concat());
    }
    Some(script)
}

fn header(flavor: Flavor) -> String {
    format!("# {flavor:?}\n")
}

/// True only if `command` is one program with plain arguments, so that `state` holds after it too. Most commands are,
/// and a save takes bash longer than they do.
pub fn is_unchanged_by(state: &[u8], command: &str) -> bool {
    let command = command.trim();
    let program = command.split(' ').next().unwrap_or_default();
    let defines = |definition: String| memmem::find(state, definition.as_bytes()).is_some();
    !command.contains(['\n', ';', '&', '|', '(', '{', '$', '`'])
        && program.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte))
        && !CHANGING_WORDS.split(' ').any(|word| word == program)
        && !defines(format!("\n{program} ()"))
        && !defines(format!("alias {program}="))
}

/// Splits at the line ends that are outside quotes.
fn statements(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut quote = None;
        let mut escaped = false;
        let mut previous = 0;
        let end = text.iter().position(|&byte| {
            let ends = byte == b'\n' && quote.is_none() && !escaped;
            match (quote, byte) {
                _ if escaped => escaped = false,
                (None | Some(b'"' | b'$'), b'\\') => escaped = true,
                (None, b'\'') if previous == b'$' => quote = Some(b'$'),
                (None, b'\'' | b'"') => quote = Some(byte),
                (Some(b'\'' | b'$'), b'\'') | (Some(b'"'), b'"') => quote = None,
                _ => {}
            }
            previous = byte;
            ends
        })?;
        text.split_off(..=end)
    })
}

fn variable_name(statement: &[u8]) -> &str {
    let head = statement.split(|&byte| byte == b'=' || byte == b'\n').next().unwrap_or_default();
    str::from_utf8(head.rsplit(|&byte| byte == b' ').next().unwrap_or_default()).unwrap_or_default()
}

fn is_volatile(name: &str) -> bool {
    (name.starts_with("BASH_") && name != "BASH_ENV") || VOLATILE.split(' ').any(|own| own == name)
}

/// Takes release 0.1.0's `cd` out of a state, and returns its folder.
fn take_folder(state: &mut Vec<u8>, secrets: &Secrets) -> Option<String> {
    let start = memchr::memchr(b'\n', state)? + 1;
    let length = statements(&state[start..]).next().filter(|statement| statement.starts_with(b"cd '"))?.len();
    let statement = String::from_utf8(reveal(state.drain(start..start + length).as_slice(), secrets)).ok()?;
    Some(statement.strip_prefix("cd '")?.strip_suffix("'\n")?.replace(r"'\''", "'"))
}

/// A command that was left running, as far as a later guest needs to know it.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftRunning {
    pub id: ActionId,
    /// Where the output that no observation has had starts in its log.
    pub offset: u64,
    pub exit_code: Option<i32>,
}

/// One shell's files on the state volume.
pub struct SavedShell {
    stem: PathBuf,
    /// The concealed script.
    state: Option<Vec<u8>>,
    /// The shell had a state, which could not be saved.
    pub state_lost: bool,
    pub folder: SavedFolder,
}

fn state_files(state_dir: &Path) -> impl Iterator<Item = (Scope, PathBuf)> + use<> {
    let files = saved::scopes(state_dir).flat_map(|(scope, dir)| {
        fs::read_dir(dir).into_iter().flatten().flatten().map(move |entry| (scope, entry.path()))
    });
    files.filter(|(_, path)| path.extension() == Some("sh".as_ref()))
}

/// A state that could not be written leaves an empty file, and one that another kind of shell wrote cannot be used.
pub fn any_state_lost(state_dir: &Path, shell: Option<PathBuf>) -> bool {
    let wanted = shell.map_or("#".into(), |shell| header(Flavor::of(&shell)));
    let start_of = |path| File::open(path).and_then(|file| io::read_to_string(file.take(wanted.len() as u64)));
    state_files(state_dir).any(|(_, path)| start_of(path).is_ok_and(|start| start != wanted))
}

/// A value that has just become a secret may be in the state of a shell that this guest has not opened.
pub fn conceal_saved_states(state_dir: &Path, secrets_of: impl Fn(Scope) -> Secrets) {
    for (scope, path) in state_files(state_dir) {
        let Ok(state) = fs::read(&path) else { continue };
        let concealed = conceal(state.clone(), &secrets_of(scope).into_iter().collect());
        if concealed != state {
            _ = saved::write(&path, &concealed);
        }
    }
}

impl SavedShell {
    pub fn open(state_dir: &Path, scope: Scope, name: &str, secrets: &Secrets) -> Self {
        let stem = saved::scope_dir(state_dir, scope).join(BASE64_URL_SAFE_NO_PAD.encode(name));
        let mut state = fs::read(stem.with_extension("sh")).ok();
        let mut folder = SavedFolder::open(stem.with_extension("cwd"));
        if let Some(state) = &mut state {
            match (take_folder(state, secrets), &folder.last) {
                (Some(in_state), LastFolder::None) => folder.set(&in_state),
                (None, LastFolder::None) => folder.last = LastFolder::Unknown,
                (_, LastFolder::Known(_) | LastFolder::Unknown) => {}
            }
        }
        let state_lost = state.take_if(|state| state.is_empty()).is_some();
        Self { stem, state, state_lost, folder }
    }

    /// The state, unless another kind of shell wrote it.
    pub fn state(&self, flavor: Flavor) -> Option<&[u8]> {
        self.state.as_deref().filter(|state| state.starts_with(header(flavor).as_bytes()))
    }

    pub fn conceal(&mut self, secrets: &KnownSecrets) {
        if let Some(state) = self.state.clone() {
            self.save(Some(conceal(state, secrets)));
        }
    }

    /// `None` is a state that could not be read.
    pub fn save(&mut self, state: Option<Vec<u8>>) {
        if state != self.state || state.is_none() {
            let file = self.stem.with_extension("sh");
            if state.as_ref().is_none_or(|state| saved::write(&file, state).is_err()) {
                _ = fs::write(file, "");
            }
            self.state_lost = state.is_none();
            self.state = state;
        }
    }

    pub fn forget(&mut self) {
        self.state = None;
        self.state_lost = false;
        _ = fs::remove_file(self.stem.with_extension("sh"));
        self.folder.forget();
    }

    pub fn left(&self) -> Option<LeftRunning> {
        serde_json::from_slice(&fs::read(self.stem.with_extension("left")).ok()?).ok()
    }

    pub fn set_left(&self, command: Option<&LeftRunning>) {
        let json = command.and_then(|command| serde_json::to_vec(command).ok());
        let file = self.stem.with_extension("left");
        if json.is_none_or(|json| saved::write(&file, &json).is_err()) {
            _ = fs::remove_file(file);
        }
    }
}

#[cfg(test)]
mod tests {
    use lifeboat_protocol::secret::quoted_forms;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::{super::script::Report, *};

    const VALUE: &str = "[Zé \t\n'\"$`\\\\=]{0,8}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_dump_is_split_between_its_variables_however_they_are_quoted(values in vec((VALUE, 0..5_usize), 0..6)) {
            let line = |(value, spelling): &(String, usize)| {
                let (open, close) = [("\"", '"'), ("$'", '\''), ("$'", '\''), ("'", '\''), ("'", '\'')][*spelling];
                format!("name={open}{}{close}\n", quoted_forms(value)[*spelling]).into_bytes()
            };
            let lines: Vec<_> = values.iter().map(line).collect();
            let dump = lines.concat();
            prop_assert_eq!(statements(&dump).collect::<Vec<_>>(), lines);
        }

        #[test]
        fn a_report_is_read_as_it_was_printed(number: u64, status: i32, last_job: Option<i32>, path in VALUE, cwd: String) {
            let job = last_job.map(|job| job.to_string()).unwrap_or_default();
            let printed = format!("{number} {status} {job} {path}\x1f{cwd}");
            prop_assert_eq!(Report::parse(printed.as_bytes()), Some(Report { number, status, last_job, path, cwd }));
        }
    }

    #[test]
    fn fuzz_shell_states() {
        let dump = b"shopt -s a\n\0declare -x A=\"b\\\"\"\ndeclare -- B=$'\\n'\n\0f () { :; }\0alias a='b'\0\x30022\0set +o a\0/a\n\0\x31\n\0";
        lifeboat_fuzz::bytes(&[&dump[..], b"1 0 7 /bin\x1f/a"], |dump| {
            assert!(dump.starts_with(&Vec::from_iter(statements(dump)).concat()));
            for mut state in
                [Flavor::Bash, Flavor::Posix].into_iter().filter_map(|flavor| script(dump, flavor, &Secrets::new()))
            {
                is_unchanged_by(&state, &String::from_utf8_lossy(dump));
                take_folder(&mut state, &Secrets::new());
            }
            Report::parse(dump);
        });
    }
}
