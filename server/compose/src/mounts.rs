//! A service's `volumes`. The server may be on another machine, so the task's own files are copied and not bound.

use lifeboat_protocol::{
    Result,
    api::{ComposePlan, PlannedCopy, ServiceSpec, VolumeMount},
    container::HostMount,
};
use serde_json::{Map, Value};

use crate::{
    invalid,
    section::{Section, items},
    task::{Kind, Task},
    unsupported,
};

pub struct Mounts<'a> {
    pub task: &'a Task<'a>,
    /// The file's top-level `volumes`.
    pub declared: &'a Map<String, Value>,
    pub name: &'a str,
    pub service: &'a mut ServiceSpec,
    pub plan: &'a mut ComposePlan,
}

impl Mounts<'_> {
    pub fn add_all(&mut self, by_target: Map<String, Value>) -> Result<()> {
        for (path, mount) in by_target {
            let mut keys = Section::new("volumes", items(mount).pop().unwrap_or_default())?;
            let read_only = keys.flag("read_only")?;
            match keys.required("type")?.as_str() {
                "volume" => self.add_volume(&mut keys, path, read_only)?,
                "bind" => self.add_bind(&mut keys, path, read_only)?,
                "tmpfs" => self.add_tmpfs(&mut keys, path, read_only)?,
                other => return Err(unsupported(format!("`volumes.type: {other}`"))),
            }
            keys.pass_over(&["consistency"]);
            keys.finish()?;
        }
        Ok(())
    }

    fn add_volume(&mut self, keys: &mut Section, path: String, read_only: bool) -> Result<()> {
        let mut options = keys.section("volume")?;
        let no_copy = options.flag("nocopy")?;
        options.finish()?;
        let volume = match keys.text("source")? {
            Some(name) => self.check_declared(&name).map(|()| name)?,
            None => format!("{}:{path}", self.name),
        };
        self.service.volumes.push(VolumeMount { volume, path, read_only, no_copy });
        Ok(())
    }

    fn check_declared(&self, name: &str) -> Result<()> {
        let written = self.declared.get(name).ok_or_else(|| invalid(format!("the volume `{name}` is not declared")))?;
        let mut keys = Section::new(&format!("volumes.{name}"), written.clone())?;
        keys.allow_only("driver", &["local"])?;
        // Every project has its own, whatever it is called.
        keys.pass_over(&["name", "labels"]);
        keys.finish()
    }

    fn add_bind(&mut self, keys: &mut Section, path: String, read_only: bool) -> Result<()> {
        let mut options = keys.section("bind")?;
        options.pass_over(&["create_host_path", "selinux"]);
        options.finish()?;
        let source = keys.required("source")?;
        if !self.task.holds(&source) {
            self.service.runtime.container.host_mounts.push(HostMount { source, path, read_only });
            return Ok(());
        }
        let name = self.name;
        let volume = format!("./{}", self.task.short(&source).trim_start_matches('/'));
        let kind = self.task.kind(&source)?;
        if kind == Kind::File {
            let difference = if read_only { "is not read-only" } else { "nobody else sees its changes" };
            self.plan.notes.push(format!("service `{name}`: {path} is a copy of `{volume}`, and {difference}"));
            self.plan.copies.push(PlannedCopy::File { source, service: name.to_owned(), path });
            return Ok(());
        }
        if !read_only {
            self.plan.notes.push(format!("service `{name}`: what it writes in {path} does not reach `{volume}`"));
        }
        // Docker makes a missing one, as an empty folder.
        let copy = (kind == Kind::Folder).then(|| PlannedCopy::Folder { source, volume: volume.clone() });
        self.plan.copies.extend(copy.filter(|copy| !self.plan.copies.contains(copy)));
        self.service.volumes.push(VolumeMount { volume, path, read_only, no_copy: true });
        Ok(())
    }

    fn add_tmpfs(&mut self, keys: &mut Section, path: String, read_only: bool) -> Result<()> {
        let mut given = keys.section("tmpfs")?;
        let size = given.size("size")?.map(|bytes| format!("size={bytes}"));
        let mode = given.parse("mode", |mode| {
            let radix = if mode.starts_with('0') { 8 } else { 10 };
            u32::from_str_radix(mode, radix).map_err(|_| invalid(format!("`{mode}` is not a mode such as 01777")))
        })?;
        given.finish()?;
        let options = [size, mode.map(|mode| format!("mode={mode:o}")), read_only.then(|| "ro".into())];
        self.service.runtime.container.tmpfs.insert(path, Vec::from_iter(options.into_iter().flatten()).join(","));
        Ok(())
    }
}
