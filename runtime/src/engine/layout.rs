//! Decides a runtime's user, working directory and kept paths.

use std::{collections::BTreeSet, path::Path};

use lifeboat_protocol::{Code, Result, container::HealthCheck, state::RuntimeSpec};

use super::{Layout, entrypoint};

const WORKSPACE: &str = "/workspace";
const OURS: &str = "/.lifeboat";
/// A volume here would hide what the kernel or the guest provides.
const SYSTEM_PATHS: [&str; 4] = ["/proc", "/sys", "/dev", OURS];

/// What an image's settings ask for. Empty means unset.
#[derive(Debug, Clone, Default, serde::Deserialize)]
pub struct ImageSettings {
    pub user: String,
    pub working_dir: String,
    pub volumes: Vec<String>,
    /// `None` if the engine cannot read it.
    #[serde(skip)]
    pub entrypoint: Option<Vec<String>>,
    #[serde(skip)]
    pub command: Vec<String>,
    #[serde(skip)]
    pub health_check: HealthCheck,
}

impl Layout {
    /// `new_paths` are the candidates: only the engine can see which of them the image has.
    pub fn plan(image: String, settings: ImageSettings, spec: &RuntimeSpec) -> Result<Self> {
        let declared: Vec<_> =
            settings.volumes.iter().chain([&settings.working_dir]).filter(|path| !path.is_empty()).collect();
        let image_dir = Some(settings.working_dir.as_str()).filter(|dir| !dir.is_empty());
        let usual_dir = if spec.keeps_working_dir() { WORKSPACE } else { "/" };
        let working_dir = normal_path(spec.working_dir.as_deref().or(image_dir).unwrap_or(usual_dir));
        let mut kept = asked_for(spec, &working_dir)?;
        if spec.keeps_working_dir() || !(spec.as_docker || Path::new(&working_dir).starts_with(WORKSPACE)) {
            kept.insert(WORKSPACE.into());
        }
        kept.extend(settings.volumes.iter().map(|path| normal_path(path)).filter(|path| can_be_kept(path)));
        let options = &spec.container;
        for mounted in options.tmpfs.keys().chain(options.host_mounts.iter().map(|mount| &mount.path)) {
            kept.remove(&normal_path(mounted));
        }
        let program = Self::of_program(&settings, spec);
        Ok(Self {
            image,
            user: spec
                .user
                .clone()
                .or(Some(settings.user).filter(|user| !user.is_empty()))
                .filter(|user| user != "root"),
            working_dir,
            new_paths: kept
                .iter()
                .filter(|path| !spec.as_docker && !declared.iter().any(|had| normal_path(had) == **path))
                .cloned()
                .collect(),
            kept_paths: kept.into_iter().collect(),
            ..program
        })
    }

    /// Only what the container runs by itself.
    pub fn of_program(settings: &ImageSettings, spec: &RuntimeSpec) -> Self {
        if !spec.as_docker {
            return Self::default();
        }
        let options = &spec.container;
        let health_check = options.health_check.clone().unwrap_or_default().over(settings.health_check.clone());
        Self {
            entrypoint: entrypoint::resolve(
                options,
                settings.entrypoint.as_deref().unwrap_or_default(),
                &settings.command,
            ),
            health_check: health_check.argv().map(|_| health_check),
            is_entrypoint_unknown: settings.entrypoint.is_none() && options.entrypoint.is_none(),
            ..Self::default()
        }
    }

    /// The layout of a fork of a checkpoint of release 0.1.0.
    pub fn forked(&self, image: String, spec: &RuntimeSpec) -> Result<Self> {
        let working_dir = normal_path(spec.working_dir.as_deref().unwrap_or(&self.working_dir));
        let mut new_paths = asked_for(spec, &working_dir)?;
        // An empty volume inside a saved path would hide the saved files.
        new_paths.retain(|path| !self.kept_paths.iter().any(|saved| Path::new(path).starts_with(saved)));
        Ok(Self {
            image,
            user: spec.user.clone().or_else(|| self.user.clone()),
            working_dir,
            kept_paths: self.kept_paths.iter().chain(&new_paths).cloned().collect(),
            new_paths: new_paths.into_iter().collect(),
            ..Self::of_program(&ImageSettings::default(), spec)
        })
    }
}

fn asked_for(spec: &RuntimeSpec, working_dir: &str) -> Result<BTreeSet<String>> {
    if Path::new(working_dir).starts_with(OURS) {
        return Err(Code::InvalidRequest.because(format!("working_dir: {OURS} belongs to Lifeboat")));
    }
    let mut paths: BTreeSet<_> = spec.persist.iter().map(|path| normal_path(path)).collect();
    if let Some(path) = paths.iter().find(|path| !can_be_kept(path)) {
        let places = SYSTEM_PATHS.join(", ");
        return Err(Code::InvalidRequest
            .because(format!("persist: `{path}` cannot be kept; name a folder below / and outside {places}")));
    }
    paths.extend((spec.keeps_working_dir() && can_be_kept(working_dir)).then(|| working_dir.to_owned()));
    Ok(paths)
}

pub fn can_be_kept(path: &str) -> bool {
    path != "/" && !SYSTEM_PATHS.iter().any(|system| Path::new(path).starts_with(system))
}

/// With no `.`, `..` or doubled `/`. No link is followed.
pub fn normal_path(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(working_dir: Option<&str>, persist: &[&str]) -> Result<Layout> {
        let settings = ImageSettings {
            user: "agent".into(),
            working_dir: "/app/".into(),
            volumes: vec!["/data".into(), "/sys/fs/cgroup".into()],
            ..Default::default()
        };
        let persist = persist.iter().map(|path| path.to_string()).collect();
        let spec = RuntimeSpec { working_dir: working_dir.map(Into::into), persist, ..Default::default() };
        Layout::plan("image".into(), settings, &spec)
    }

    #[test]
    fn each_kept_path_is_listed_once_however_it_is_written() {
        let layout = plan(None, &["//data/", "/opt/./x", "/developer"]).unwrap();
        assert_eq!(layout.kept_paths, ["/app", "/data", "/developer", "/opt/x", "/workspace"]);
        assert_eq!(layout.new_paths, ["/developer", "/opt/x", "/workspace"]);
        assert_eq!((layout.working_dir.as_str(), layout.user.as_deref()), ("/app", Some("agent")));
    }

    #[test]
    fn system_paths_can_be_worked_in_but_not_kept() {
        for path in ["/", "/proc", "/dev/shm"] {
            assert_eq!(plan(Some(path), &[]).unwrap().kept_paths, ["/data", "/workspace"]);
            assert_eq!(plan(None, &[path]).unwrap_err().code, Code::InvalidRequest);
        }
        assert_eq!(plan(Some("/.lifeboat/state"), &[]).unwrap_err().code, Code::InvalidRequest);
    }

    #[test]
    fn a_fork_mounts_nothing_over_saved_files() {
        let persist = vec!["/cache".into()];
        let spec = RuntimeSpec { working_dir: Some("/app/sub".into()), persist, ..Default::default() };
        let fork = plan(None, &[]).unwrap().forked("fork".into(), &spec).unwrap();
        assert_eq!(fork.kept_paths, ["/app", "/data", "/workspace", "/cache"]);
        assert_eq!(fork.working_dir, "/app/sub");
    }
}
