//! From several files to one tree: `extends`, `include`, and files that are laid over each other.

use lifeboat_protocol::Result;
use serde_json::{Map, Value, json};

use crate::{
    at, dotenv, invalid,
    merge::{merge, normalise, remove_at},
    section::{Section, entries, items},
    task::{Task, parent},
    variables::Variables,
    yaml::{self, Document},
};

/// Files that include each other, or services that extend each other.
const DEPTH: usize = 16;

type Tree = Map<String, Value>;

pub fn project(task: &Task<'_>) -> Result<Tree> {
    let outer = Variables { task, defaults: Default::default() };
    files(&task.request.compose_files, &task.folder, &with_env_files(&outer, &[], &task.folder)?, &[])
}

/// With none named, the folder's `.env` counts.
pub fn with_env_files<'a>(outer: &Variables<'a>, named: &[String], folder: &str) -> Result<Variables<'a>> {
    let task = outer.task;
    let mut texts = named.iter().map(|path| Ok((task.short(path), task.text(path)?))).collect::<Result<Vec<_>>>()?;
    if named.is_empty() {
        texts.extend(task.text_if_any(&task.locate(folder, ".env")?)?.map(|text| (".env", text)));
    }
    let mut variables = outer.clone();
    for (name, text) in texts {
        let found = dotenv::parse(&text, &variables).map_err(at(name))?;
        variables.defaults.extend(found.into_iter().filter(|(name, _)| !outer.defaults.contains_key(name)));
    }
    Ok(variables)
}

fn parse(path: &str, variables: &Variables<'_>) -> Result<Document> {
    yaml::parse(&variables.task.text(path)?, variables).map_err(at(variables.task.short(path)))
}

/// `trail` has the files that include these.
fn files(paths: &[String], folder: &str, variables: &Variables<'_>, trail: &[&str]) -> Result<Tree> {
    let mut whole = Tree::new();
    for path in paths {
        let name = variables.task.short(path);
        let longer = [trail, &[name]].concat();
        if trail.contains(&name) || trail.len() >= DEPTH {
            return Err(invalid(format!("these files include each other: {}", longer.join(" -> "))));
        }
        let mut document = parse(path, variables)?;
        let file = File { path, folder, document: &document, variables };
        let services = file.services()?;
        document.top.insert("services".into(), services.into());
        for included in items(document.top.shift_remove("include").unwrap_or_default()) {
            // What this file says of the same service, network or volume is laid over the included one's.
            let mut tree = include(included, folder, variables, &longer).map_err(at("include"))?;
            merge(&mut tree, document.top);
            document.top = tree;
        }
        document.replaced.iter().for_each(|path| remove_at(&mut whole, path));
        merge(&mut whole, document.top);
    }
    Ok(whole)
}

fn include(entry: Value, folder: &str, variables: &Variables<'_>, trail: &[&str]) -> Result<Tree> {
    let task = variables.task;
    let mut entry = Section::new("include", if entry.is_string() { json!({"path": entry}) } else { entry })?;
    let locate = |paths: Vec<String>| paths.iter().map(|path| task.locate(folder, path)).collect::<Result<Vec<_>>>();
    let paths = locate(entry.list("path")?)?;
    let env_files = locate(entry.list("env_file")?)?;
    let own_folder = match entry.text("project_directory")? {
        Some(named) => task.locate(folder, &named)?,
        None => parent(paths.first().ok_or_else(|| invalid("`path` is missing"))?),
    };
    entry.finish()?;
    files(&paths, &own_folder, &with_env_files(variables, &env_files, &own_folder)?, trail)
}

struct File<'a> {
    path: &'a str,
    /// Where its relative paths start.
    folder: &'a str,
    document: &'a Document,
    variables: &'a Variables<'a>,
}

impl File<'_> {
    fn services(&self) -> Result<Tree> {
        let written =
            entries(self.document.top.get("services").cloned().unwrap_or_default()).map_err(at("services"))?;
        let whole =
            |name: &String| Ok((name.clone(), self.service(name, &[]).map_err(|error| error.in_service(name))?.into()));
        written.keys().map(whole).collect()
    }

    /// `trail` has the services that extend this one, each with its file.
    fn service(&self, name: &str, trail: &[(&str, &str)]) -> Result<Tree> {
        let task = self.variables.task;
        let longer = [trail, &[(self.path, name)]].concat();
        if trail.contains(&(self.path, name)) || trail.len() >= DEPTH {
            let names = Vec::from_iter(longer.iter().map(|(_, name)| *name));
            return Err(invalid(format!("these services extend each other: {}", names.join(" -> "))));
        }
        let written = self.document.top.get("services").and_then(|services| services.get(name));
        let missing = || invalid(format!("extends: `{}` has no service `{name}`", task.short(self.path)));
        let mut service = entries(written.ok_or_else(missing)?.clone())?;
        let extends = service.shift_remove("extends");
        normalise(&mut service, self.folder, task)?;
        let Some(extends) = extends else { return Ok(service) };

        let mut extends =
            Section::new("extends", if extends.is_string() { json!({"service": extends}) } else { extends })?;
        let other = extends.required("service")?;
        let mut base = match extends.text("file")? {
            None => self.service(&other, &longer)?,
            Some(file) => {
                let path = task.locate(self.folder, &file).map_err(at("extends"))?;
                let document = parse(&path, self.variables)?;
                File { path: &path, folder: &parent(&path), document: &document, ..*self }.service(&other, &longer)?
            }
        };
        extends.finish()?;
        for path in &self.document.replaced {
            if let [top, service, rest @ ..] = &path[..]
                && top == "services"
                && service == name
            {
                remove_at(&mut base, rest);
            }
        }
        merge(&mut base, service);
        Ok(base)
    }
}
