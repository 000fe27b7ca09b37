//! A template's steps as a Dockerfile and its context. A caller's text reaches the Dockerfile only quoted.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::{Component, Path, PathBuf},
};

use flate2::read::GzDecoder;
use lifeboat_protocol::{
    Code, Result,
    limits::{NAME_BYTES, PATH_BYTES, UPLOAD_BYTES},
};
use lifeboat_runtime::engine::normal_path;
use serde::Deserialize;
use serde_json::{Value, json};
use tar::{EntryType, Header};
use utoipa::ToSchema;

use crate::e2b::sandbox::{MAKE_ACCOUNT, Profile, USUAL_HOME, USUAL_USER};

const MOST_STEPS: usize = 100;
/// A sandbox keeps its profile in one label, with a few other settings.
const PROFILE_BYTES: usize = PATH_BYTES - 512;
const GZIP_START: [u8; 2] = [0x1f, 0x8b];
const MAKE_FOLDER: &str = r#"[ -d "$0" ] || { mkdir -p "$0" && chown "$1:" "$0"; }"#;

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::Recipe)]
#[serde(rename_all = "camelCase")]
pub struct Recipe {
    pub from_image: Option<String>,
    pub from_template: Option<String>,
    /// Every step is run again.
    #[serde(default)]
    force: bool,
    #[serde(default)]
    pub steps: Vec<Step>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::Step)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// `RUN`, `COPY`, `ENV`, `WORKDIR` or `USER`.
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    args: Vec<String>,
    pub files_hash: Option<String>,
    force: Option<bool>,
}

pub fn check_name(field: &str, name: &str) -> Result<()> {
    let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-/".contains(letter));
    let rule = format!("{field}: `{name:.200}` must be 1 to {NAME_BYTES} letters, digits, `.`, `_`, `-` and `/`");
    if is_plain && (1..=NAME_BYTES).contains(&name.len()) { Ok(()) } else { Err(Code::InvalidRequest.because(rule)) }
}

/// As one word of a Dockerfile's, in which no variable is filled in.
fn literal(path: &str) -> Result<String> {
    if path.contains(char::is_control) {
        return Err(Code::InvalidRequest.because(format!("the path {path:.200?} has a control character")));
    }
    Ok(path.chars().flat_map(|letter| "\\\"'$".contains(letter).then_some('\\').into_iter().chain([letter])).collect())
}

struct Writer<W: Write> {
    context: tar::Builder<W>,
    lines: Vec<String>,
    profile: Profile,
    /// As on E2B, variables are for the build and the start command, and not for the sandbox.
    exports: String,
}

impl Recipe {
    pub fn is_forced(&self) -> bool {
        self.force || self.steps.iter().any(|step| step.force == Some(true))
    }

    /// Writes the context, with the uploads that `files` has by their hashes, and returns the template's profile.
    pub fn write(&self, base: &str, profile: Profile, files: &BTreeMap<String, PathBuf>, to: &File) -> Result<Profile> {
        if self.steps.len() > MOST_STEPS {
            return Err(Code::InvalidRequest.because(format!("steps: may be {MOST_STEPS} at most")));
        }
        if !base.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-/:@".contains(letter)) {
            return Err(Code::InvalidRequest.because(format!("fromImage: `{base:.200}` is not the name of an image")));
        }
        let context = tar::Builder::new(BufWriter::new(to));
        let mut writer = Writer { context, lines: vec![format!("FROM {base}")], profile, exports: String::new() };
        writer.run_as("root", &["/bin/sh", "-c", MAKE_ACCOUNT, "sh", USUAL_USER])?;
        writer.lines.push(format!("WORKDIR {}", literal(writer.folder())?));
        for (index, step) in self.steps.iter().enumerate() {
            let in_step = |error: lifeboat_protocol::Error| error.code.because(format!("step {}: {error}", index + 1));
            writer.add(index, step, files).map_err(in_step)?;
        }
        let with_exports = |command: &Option<String>| command.as_ref().map(|command| writer.exports.clone() + command);
        let profile = Profile {
            start_command: with_exports(&self.start_cmd).or(writer.profile.start_command.clone()),
            ready_command: with_exports(&self.ready_cmd).or(writer.profile.ready_command.clone()),
            ..writer.profile.clone()
        };
        if json!(profile).to_string().len() > PROFILE_BYTES {
            let rule =
                format!("startCmd: with `readyCmd` and the variables, it may take {PROFILE_BYTES} bytes; use a script");
            return Err(Code::InvalidRequest.because(rule));
        }
        writer.finish().map_err(|error| Code::StoreFailed.because(format!("cannot write the context: {error}")))?;
        Ok(profile)
    }
}

impl<W: Write> Writer<W> {
    fn folder(&self) -> &str {
        self.profile.cwd.as_deref().unwrap_or(USUAL_HOME)
    }

    fn run_as(&mut self, user: &str, argv: &[&str]) -> Result<()> {
        check_name("user", user)?;
        self.lines.extend([format!("USER {user}"), format!("RUN {}", json!(argv))]);
        Ok(())
    }

    fn add(&mut self, index: usize, step: &Step, files: &BTreeMap<String, PathBuf>) -> Result<()> {
        let user = self.profile.user.clone();
        let given = |at: usize| step.args.get(at).map(String::as_str).filter(|argument| !argument.is_empty());
        match (step.kind.as_str(), &step.args[..]) {
            ("RUN", [command, ..]) => {
                self.run_as(given(1).unwrap_or(&user), &["/bin/bash", "-l", "-c", &(self.exports.clone() + command)])?
            }
            ("USER", [name, ..]) => {
                check_name("user", name)?;
                self.run_as("root", &["/bin/sh", "-c", MAKE_ACCOUNT, "sh", name])?;
                self.profile.user.clone_from(name);
            }
            ("WORKDIR", [path]) => {
                let folder = normal_path(&Path::new(self.folder()).join(path).to_string_lossy());
                self.run_as("root", &["/bin/sh", "-c", MAKE_FOLDER, &folder, &user])?;
                self.lines.push(format!("WORKDIR {}", literal(&folder)?));
                self.profile.cwd = Some(folder);
            }
            ("ENV", pairs) if pairs.len() % 2 == 0 => {
                for [name, value] in pairs.as_chunks().0 {
                    // As on E2B, a value may name other variables.
                    let value =
                        value.replace('\\', r"\\").replace('"', "\\\"").replace('`', "\\`").replace("$(", "\\$(");
                    self.exports += &format!("export {}=\"{value}\"\n", lifeboat_protocol::quote(name));
                }
            }
            ("COPY", [source, target, ..]) => {
                let invalid = |why: String| Code::InvalidRequest.because(format!("COPY {source:.200}: {why}"));
                let upload = step.files_hash.as_ref().and_then(|hash| files.get(hash));
                let upload = upload.ok_or_else(|| invalid("its files were not uploaded".into()))?;
                let mode = given(3).map(|mode| u32::from_str_radix(mode, 8)).transpose();
                let mode = mode.map_err(|_| invalid("its mode is not octal".into()))?;
                let owner = given(2).unwrap_or(&user);
                owner.split(':').try_for_each(|name| check_name("user", name))?;
                let is_file = self.unpack(upload, source, index, mode).map_err(|error| invalid(error.to_string()))?;
                let source = format!("{index}/{}", if is_file { "*" } else { "" });
                self.lines.push(format!("COPY --chown={owner} {}", json!([source, literal(target)?])));
            }
            (kind, _) => {
                return Err(Code::Unsupported.because(format!("`{kind:.100}` with these arguments is not supported")));
            }
        }
        Ok(())
    }

    /// Puts what `source` names into the context's folder `index`. True if that is one file, and not a folder's contents.
    fn unpack(&mut self, upload: &Path, source: &str, index: usize, mode: Option<u32>) -> io::Result<bool> {
        let plain = |path: &Path| PathBuf::from_iter(path.components().filter(|part| *part != Component::CurDir));
        let mut upload = BufReader::new(File::open(upload)?);
        let is_gzipped = upload.fill_buf()?.starts_with(&GZIP_START);
        let bytes: Box<dyn Read> = if is_gzipped { Box::new(GzDecoder::new(upload)) } else { Box::new(upload) };
        let named = plain(Path::new(source));
        let is_pattern = |part: &Component| part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
        let base = PathBuf::from_iter(named.components().take_while(|part| !is_pattern(part)));
        let folder = PathBuf::from(index.to_string());
        let moved =
            |path: &Path| plain(path).strip_prefix(&base).map(|rest| folder.join(rest)).map_err(io::Error::other);
        let mut is_file = false;
        self.append(EntryType::Directory, &folder, &[])?;
        for entry in tar::Archive::new(bytes.take(UPLOAD_BYTES)).entries()? {
            let entry = entry?;
            let mut header = entry.header().clone();
            let mut path = moved(&entry.path()?)?;
            if path == folder {
                is_file = !header.entry_type().is_dir();
                path.extend(base.file_name().filter(|_| is_file));
            }
            mode.into_iter().for_each(|mode| header.set_mode(mode));
            header.set_size(entry.size());
            match entry.link_name()?.map(|target| target.into_owned()) {
                Some(first) if header.entry_type().is_hard_link() => {
                    self.context.append_link(&mut header, path, moved(&first)?)?
                }
                Some(target) => self.context.append_link(&mut header, path, target)?,
                None => self.context.append_data(&mut header, path, entry)?,
            }
        }
        Ok(is_file)
    }

    fn append(&mut self, kind: EntryType, path: &Path, contents: &[u8]) -> io::Result<()> {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o755);
        header.set_size(contents.len() as u64);
        self.context.append_data(&mut header, path, contents)
    }

    fn finish(mut self) -> io::Result<()> {
        let dockerfile = self.lines.join("\n") + "\n";
        self.append(EntryType::Regular, Path::new("Dockerfile"), dockerfile.as_bytes())?;
        self.context.into_inner()?.flush()
    }
}
