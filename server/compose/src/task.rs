//! The client's files and variables, as far as it has sent them.

use std::{
    cell::{Cell, RefCell},
    path::Path,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use lifeboat_protocol::{
    Result,
    api::{ComposeRequest, Needs, TaskFile},
};

use crate::invalid;

/// One Compose file, `env_file` or Dockerfile.
const FILE_BYTES: usize = 1 << 20;
/// Files that are read for one project, each time counted. It ends `extends` and `include` that multiply.
const READS: usize = 256;

pub struct Task<'a> {
    pub request: &'a ComposeRequest,
    pub folder: String,
    root: String,
    needs: RefCell<Needs>,
    reads: Cell<usize>,
}

#[derive(PartialEq, Eq)]
pub enum Kind {
    Missing,
    Folder,
    File,
}

/// With no `.` or `..`.
pub fn join(folder: &str, path: &str) -> String {
    let start = if path.starts_with('/') { "" } else { folder };
    let mut parts = Vec::new();
    for part in start.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

pub fn parent(path: &str) -> String {
    join(path, "..")
}

impl<'a> Task<'a> {
    pub fn new(request: &'a ComposeRequest) -> Result<Self> {
        let first = request.compose_files.first().ok_or_else(|| invalid("compose_files: is empty"))?;
        let mut paths = request.compose_files.iter().chain(&request.folder).chain(&request.root);
        if let Some(path) = paths.find(|path| !path.starts_with('/')) {
            return Err(invalid(format!("`{path}` must be an absolute path")));
        }
        let folder = request.folder.as_ref().map_or_else(|| parent(first), |folder| join("/", folder));
        let root = join("/", request.root.as_ref().unwrap_or(&folder));
        Ok(Self { request, folder, root, needs: RefCell::default(), reads: Cell::new(0) })
    }

    pub fn into_needs(self) -> Needs {
        self.needs.into_inner()
    }

    pub fn holds(&self, path: &str) -> bool {
        Path::new(path).starts_with(&self.root)
    }

    /// A path that a Compose file names, which must lie in the task's folder.
    pub fn locate(&self, folder: &str, written: &str) -> Result<String> {
        let path = join(folder, written);
        if written.starts_with('~') || !self.holds(&path) {
            return Err(invalid(format!("`{written}` is outside the task's folder, {}", self.root)));
        }
        Ok(path)
    }

    /// As it is shown in a message.
    pub fn short<'p>(&self, path: &'p str) -> &'p str {
        Path::new(path).strip_prefix(&self.root).ok().and_then(Path::to_str).filter(|it| !it.is_empty()).unwrap_or(path)
    }

    pub fn kind(&self, path: &str) -> Result<Kind> {
        match self.request.files.get(path) {
            Some(TaskFile::Missing) => Ok(Kind::Missing),
            Some(TaskFile::Folder) => Ok(Kind::Folder),
            Some(TaskFile::File { .. }) => Ok(Kind::File),
            Some(TaskFile::Outside) => {
                Err(invalid(format!("a link leads `{}` outside the task's folder", self.short(path))))
            }
            None => {
                self.needs.borrow_mut().paths.insert(path.to_owned());
                Ok(Kind::Folder)
            }
        }
    }

    /// `None` if there is no such file. One that has yet to be asked for is empty.
    pub fn text_if_any(&self, path: &str) -> Result<Option<String>> {
        if self.reads.replace(self.reads.get() + 1) >= READS {
            return Err(invalid(format!("the project reads more than {READS} files")));
        }
        let encoded = match self.request.files.get(path) {
            Some(TaskFile::File { base64: Some(encoded) }) => encoded,
            Some(TaskFile::File { base64: None }) | None => {
                self.needs.borrow_mut().files.insert(path.to_owned());
                return Ok(Some(String::new()));
            }
            Some(_) => return self.kind(path).map(|_| None),
        };
        let name = self.short(path);
        let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| invalid(format!("files: `{name}` is not base64")))?;
        if bytes.len() > FILE_BYTES {
            return Err(invalid(format!("`{name}` is larger than {FILE_BYTES} bytes")));
        }
        Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n")))
    }

    pub fn text(&self, path: &str) -> Result<String> {
        self.text_if_any(path)?.ok_or_else(|| invalid(format!("there is no file `{}`", self.short(path))))
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let known = self.request.variables.get(name);
        if known.is_none() {
            self.needs.borrow_mut().variables.insert(name.to_owned());
        }
        known.cloned().flatten()
    }
}
