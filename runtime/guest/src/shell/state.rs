//! A shell's state, kept as a script that brings it back.
//!
//! The script holds no secret: each one, in any of the ways that a shell quotes it, is a mark that is filled in
//! again at a restore.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use lifeboat_protocol::{ActionId, Scope, message::Secrets, quote};
use memchr::memmem;
use serde::{Deserialize, Serialize};

use super::script::Dialect;

/// Forty times nvm's functions. A larger state is not saved, since it is read after every command.
pub const STATE_BYTES: u64 = 8 * 1024 * 1024;

/// Variables that the shell sets itself. So are those that start with `BASH_`.
const VOLATILE: &str = "_ BASH BASHOPTS BASHPID COMP_WORDBREAKS DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME \
                        GROUPS HISTCMD HOSTNAME LINENO OPTIND PIPESTATUS PPID PWD RANDOM SECONDS SHELLOPTS SRANDOM UID";

/// Bash's builtins and keywords that can change its state, or run something that can.
const CHANGING_WORDS: &str = ". alias bind builtin cd command compgen coproc declare enable eval exec export fc getopts \
                              jobs let local mapfile popd printf pushd read readarray readonly set shopt source test \
                              time typeset umask unalias unset wait";

/// Names and values. A name may have had several.
pub type KnownSecrets = BTreeSet<(String, String)>;

/// Turns what `Dialect::save` printed into a script. `None` if it is not whole.
pub fn script(dump: &[u8], dialect: Dialect, cwd: &str) -> Option<Vec<u8>> {
    let sections: Vec<&[u8]> = dump.split(|&byte| byte == 0).collect();
    let [shopts, variables, functions, aliases, umask, options, []] = sections[..] else { return None };
    let mut script = format!("{}cd {}\n", header(dialect), quote(cwd)).into_bytes();
    script.extend(shopts);
    statements(variables).filter(|statement| !is_volatile(statement)).for_each(|statement| script.extend(statement));
    script.extend(functions);
    script.extend([b"umask ", umask, options].concat());
    // Last, so that they change the meaning of nothing above.
    for alias in statements(aliases) {
        script.extend([br"\alias ", alias.strip_prefix(b"alias ").unwrap_or(alias)].concat());
    }
    Some(script)
}

fn header(dialect: Dialect) -> String {
    format!("# {dialect:?}\n")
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
        let (mut quote, mut escaped, mut previous) = (None, false, 0);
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

fn is_volatile(statement: &[u8]) -> bool {
    let head = statement.split(|&byte| byte == b'=' || byte == b'\n').next().unwrap_or_default();
    let name = head.rsplit(|&byte| byte == b' ').next().unwrap_or_default();
    (name.starts_with(b"BASH_") && name != b"BASH_ENV") || VOLATILE.split(' ').any(|own| own.as_bytes() == name)
}

/// A value as it appears between each kind of quotes that bash, dash and ash print, and bare.
fn spellings(value: &str) -> [String; 7] {
    let double = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$").replace('`', r"\`");
    let ansi_c = |ascii_only: bool| {
        let escape = |letter: char| match letter {
            '\n' | '\r' | '\t' | '\\' | '\'' => letter.escape_default().to_string(),
            _ if letter.is_control() || (ascii_only && !letter.is_ascii()) => {
                letter.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect()
            }
            _ => letter.to_string(),
        };
        value.chars().map(escape).collect()
    };
    let single = |apostrophe| value.replace('\'', apostrophe);
    let trimmed = value.trim().to_owned();
    [double, ansi_c(false), ansi_c(true), single(r"'\''"), single(r#"'"'"'"#), value.to_owned(), trimmed]
}

/// Replaces each secret with `NUL <spelling> <name> NUL`. No script holds a NUL of its own.
pub fn conceal(script: Vec<u8>, secrets: &KnownSecrets) -> Vec<u8> {
    let mut marks: Vec<(String, String)> = Vec::new();
    for (name, value) in secrets {
        let spelled = spellings(value).into_iter().enumerate().filter(|(_, text)| !text.is_empty());
        marks.extend(spelled.map(|(spelling, text)| (text, format!("\0{spelling}{name}\0"))));
    }
    marks.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
    marks.iter().fold(script, |script, (text, mark)| {
        if memmem::find(&script, text.as_bytes()).is_none() {
            return script;
        }
        rewrite(&script, |plain| replace(plain, text.as_bytes(), mark.as_bytes()), |old| [b"\0", old, b"\0"].concat())
    })
}

/// Fills the marks in with today's values.
pub fn reveal(script: &[u8], secrets: &Secrets) -> Vec<u8> {
    let fill = |mark: &[u8]| {
        let (spelling, name) = mark.split_first()?;
        let mut spelled = spellings(secrets.get(str::from_utf8(name).ok()?)?).into_iter();
        spelled.nth(spelling.checked_sub(b'0')?.into()).map(String::into_bytes)
    };
    rewrite(script, <[u8]>::to_vec, |mark| fill(mark).unwrap_or_default())
}

fn rewrite(script: &[u8], plain: impl Fn(&[u8]) -> Vec<u8>, mark: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let parts = script.split(|&byte| byte == 0).enumerate();
    parts.flat_map(|(index, part)| if index % 2 == 0 { plain(part) } else { mark(part) }).collect()
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut result, mut done) = (Vec::new(), 0);
    for at in memmem::find_iter(text, old) {
        result.extend([&text[done..at], new].concat());
        done = at + old.len();
    }
    result.extend(&text[done..]);
    result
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
pub struct Store {
    stem: PathBuf,
    /// The concealed script.
    state: Option<Vec<u8>>,
}

fn scope_dir(state_dir: &Path, scope: Scope) -> PathBuf {
    state_dir.join("shells").join(scope.map_or_else(|| "runtime".into(), |id| id.to_string()))
}

pub fn forget_scope(state_dir: &Path, scope: Scope) {
    _ = fs::remove_dir_all(scope_dir(state_dir, scope));
}

/// A state that could not be written leaves an empty file.
pub fn any_state_lost(state_dir: &Path) -> bool {
    let list = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut states =
        list(state_dir.join("shells")).flat_map(list).filter(|path| path.extension() == Some("sh".as_ref()));
    states.any(|path| fs::metadata(path).is_ok_and(|file| file.len() == 0))
}

impl Store {
    pub fn open(state_dir: &Path, scope: Scope, name: &str) -> Self {
        let stem = scope_dir(state_dir, scope).join(BASE64_URL_SAFE_NO_PAD.encode(name));
        Self { state: fs::read(stem.with_extension("sh")).ok().filter(|state| !state.is_empty()), stem }
    }

    /// The state, unless another kind of shell wrote it.
    pub fn state(&self, dialect: Dialect) -> Option<&[u8]> {
        self.state.as_deref().filter(|state| state.starts_with(header(dialect).as_bytes()))
    }

    pub fn conceal(&mut self, secrets: &KnownSecrets) {
        self.save(self.state.clone().map(|state| conceal(state, secrets)));
    }

    /// `None` is a state that could not be read.
    pub fn save(&mut self, state: Option<Vec<u8>>) {
        if state != self.state {
            if state.as_ref().is_none_or(|state| self.write("sh", state).is_err()) {
                _ = fs::write(self.stem.with_extension("sh"), "");
            }
            self.state = state;
        }
    }

    pub fn forget(&mut self) {
        self.state = None;
        _ = fs::remove_file(self.stem.with_extension("sh"));
    }

    pub fn left(&self) -> Option<LeftRunning> {
        serde_json::from_slice(&fs::read(self.stem.with_extension("left")).ok()?).ok()
    }

    pub fn set_left(&self, command: Option<&LeftRunning>) {
        let json = command.and_then(|command| serde_json::to_vec(command).ok());
        if json.is_none_or(|json| self.write("left", &json).is_err()) {
            _ = fs::remove_file(self.stem.with_extension("left"));
        }
    }

    fn write(&self, extension: &str, contents: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.stem.parent().unwrap_or(&self.stem))?;
        let temporary = self.stem.with_extension(std::process::id().to_string());
        fs::write(&temporary, contents)?;
        fs::rename(temporary, self.stem.with_extension(extension))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::{super::script::Report, *};

    const VALUE: &str = "[Zé \t\n'\"$`\\\\=]{0,8}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_dump_is_split_between_its_variables_however_they_are_quoted(values in vec((VALUE, 0..5_usize), 0..6)) {
            let line = |(value, spelling): &(String, usize)| {
                let (open, close) = [("\"", '"'), ("$'", '\''), ("$'", '\''), ("'", '\''), ("'", '\'')][*spelling];
                format!("name={open}{}{close}\n", spellings(value)[*spelling]).into_bytes()
            };
            let lines: Vec<_> = values.iter().map(line).collect();
            let dump = lines.concat();
            prop_assert_eq!(statements(&dump).collect::<Vec<_>>(), lines);
        }

        #[test]
        fn a_concealed_state_holds_no_secret_and_comes_back_whole(
            value in VALUE, parts in vec((VALUE, 0..7_usize), 0..4),
        ) {
            let value = format!("q{value}q");
            let script: String = parts.iter().map(|(text, spelling)| text.clone() + &spellings(&value)[*spelling]).collect();
            let secret = ("KEY".to_owned(), value);
            let concealed = conceal(script.clone().into_bytes(), &[secret.clone()].into());
            prop_assert!(!concealed.contains(&b'q'));
            prop_assert_eq!(reveal(&concealed, &[secret].into()), script.into_bytes());
        }

        #[test]
        fn a_report_is_read_as_it_was_printed(number: u64, status: i32, last_job: Option<i32>, path in VALUE, cwd: String) {
            let job = last_job.map(|job| job.to_string()).unwrap_or_default();
            let printed = format!("{number} {status} {job} {path}\x1f{cwd}");
            prop_assert_eq!(Report::parse(printed.as_bytes()), Some(Report { number, status, last_job, path, cwd }));
        }
    }
}
