//! From the merged tree to a project: which services there are, and how they are joined.

use std::collections::{BTreeMap, BTreeSet};

use lifeboat_protocol::{
    Result,
    api::{ComposePlan, Condition, NetworkSpec, PlannedBuild, ServiceSpec},
    state::Network,
};
use serde_json::{Map, Value};

use crate::{
    invalid,
    load::with_env_files,
    mounts::Mounts,
    section::{Section, items},
    service,
    task::Task,
    unsupported,
    variables::Variables,
};

const DEFAULT_NETWORK: &str = "default";

struct Planner<'a> {
    variables: Variables<'a>,
    plan: ComposePlan,
    declared_networks: Map<String, Value>,
    declared_volumes: Map<String, Value>,
    /// The services that are started, which are those with no profile.
    names: BTreeSet<String>,
    /// From `links`: a service, and another name for it.
    links: Vec<(String, String)>,
}

pub fn plan(tree: Map<String, Value>, task: &Task<'_>) -> Result<ComposePlan> {
    let mut top = Section::new("", tree.into())?;
    let mut services = top.entries("services")?;
    services.retain(|_, service| items(service["profiles"].clone()).is_empty());
    if services.is_empty() {
        return Err(invalid("the Compose file has no `services`"));
    }
    let mut planner = Planner {
        variables: with_env_files(&Variables { task, defaults: BTreeMap::new() }, &[], &task.folder)?,
        plan: ComposePlan::default(),
        declared_networks: top.entries("networks")?,
        declared_volumes: top.entries("volumes")?,
        names: services.keys().cloned().collect(),
        links: Vec::new(),
    };
    top.pass_over(&["name", "version"]);
    top.finish()?;
    for (name, service) in services {
        planner.add_service(&name, service).map_err(|error| error.in_service(&name))?;
    }
    planner.finish()
}

impl Planner<'_> {
    fn add_service(&mut self, name: &str, written: Value) -> Result<()> {
        let mut keys = Section::new("", written)?;
        if keys.flag("x-default")? {
            self.plan.project.main = Some(name.to_owned());
        }
        let mut service = ServiceSpec { runtime: service::runtime(&mut keys, &self.variables)?, ..Default::default() };
        if let Some(build) = service::build(&mut keys, &service.runtime, &self.variables)? {
            self.plan.builds.insert(name.to_owned(), build);
        } else if service.runtime.image.is_none() {
            return Err(invalid("it has neither `image` nor `build`"));
        }
        self.add_dependencies(&mut keys, &mut service)?;
        self.join_networks(&mut keys, &mut service)?;
        let task = self.variables.task;
        let mut mounts =
            Mounts { task, declared: &self.declared_volumes, name, service: &mut service, plan: &mut self.plan };
        mounts.add_all(keys.entries("volumes")?)?;
        self.plan.notes.extend(service::differences(&mut keys)?.iter().map(|note| format!("service `{name}`: {note}")));
        keys.finish()?;
        self.plan.project.services.insert(name.to_owned(), service);
        Ok(())
    }

    fn add_dependencies(&mut self, keys: &mut Section, service: &mut ServiceSpec) -> Result<()> {
        for link in keys.list("links")? {
            let (other, alias) = link.split_once(':').unwrap_or((&link, &link));
            service.depends_on.insert(other.to_owned(), Condition::Started);
            self.links.push((other.to_owned(), alias.to_owned()));
        }
        for (other, terms) in keys.entries("depends_on")? {
            let mut terms = Section::new(&format!("depends_on.{other}"), terms)?;
            let condition = terms.parse("condition", |condition| match condition {
                "service_started" => Ok(Condition::Started),
                "service_healthy" => Ok(Condition::Healthy),
                "service_completed_successfully" => Ok(Condition::Completed),
                _ => Err(invalid(format!("`{condition}` is no condition"))),
            })?;
            if terms.flag_if_any("required")?.unwrap_or(true) || self.names.contains(&other) {
                service.depends_on.insert(other, condition.unwrap_or(Condition::Started));
            }
            terms.pass_over(&["restart"]);
            terms.finish()?;
        }
        Ok(())
    }

    fn join_networks(&mut self, keys: &mut Section, service: &mut ServiceSpec) -> Result<()> {
        let mut joined = keys.entries("networks")?;
        let own_names =
            Vec::from_iter(keys.text("container_name")?.into_iter().chain(service.runtime.container.hostname.clone()));
        match keys.text("network_mode")?.as_deref() {
            Some(_) if !joined.is_empty() => return Err(invalid("`network_mode` cannot be given with `networks`")),
            Some("none") => service.runtime.network = Network::None,
            Some("bridge" | "default") => {}
            Some(mode) => return Err(unsupported(format!("`network_mode: {mode}`"))),
            None if joined.is_empty() => drop(joined.insert(DEFAULT_NETWORK.into(), Value::Null)),
            None => {}
        }
        for (network, terms) in joined {
            let mut terms = Section::new(&format!("networks.{network}"), terms)?;
            let aliases = [terms.list("aliases")?, own_names.clone()].concat();
            terms.finish()?;
            self.plan.project.networks.insert(network.clone(), self.declared_network(&network)?);
            service.networks.insert(network, aliases);
        }
        Ok(())
    }

    fn declared_network(&self, name: &str) -> Result<NetworkSpec> {
        let written = self.declared_networks.get(name).cloned().or((name == DEFAULT_NETWORK).then_some(Value::Null));
        let written = written.ok_or_else(|| invalid(format!("the network `{name}` is not declared")))?;
        let mut keys = Section::new(&format!("networks.{name}"), written)?;
        let internal = keys.flag("internal")?;
        keys.allow_only("driver", &["bridge"])?;
        // Every project has its own, whatever it is called.
        keys.pass_over(&["name", "labels", "attachable"]);
        keys.finish().map(|()| NetworkSpec { internal })
    }

    fn finish(self) -> Result<ComposePlan> {
        let Self { mut plan, links, names, variables, .. } = self;
        let services = &mut plan.project.services;
        for (service, alias) in links {
            let networks = services.get_mut(&service).into_iter().flat_map(|service| service.networks.values_mut());
            networks.for_each(|aliases| aliases.push(alias.clone()));
        }
        // Compose gives a built image the service's `image` as its name, by which others may then use it.
        let named =
            |(name, build): (&String, &PlannedBuild)| Some((services.get(name)?.runtime.image.clone()?, build.clone()));
        let built: BTreeMap<_, _> = plan.builds.iter().filter_map(named).collect();
        for (name, service) in services {
            if let Some(build) = service.runtime.image.as_ref().and_then(|image| built.get(image)) {
                plan.builds.entry(name.clone()).or_insert_with(|| build.clone());
            }
        }
        let usual = ["default", "main"].into_iter().find(|name| names.contains(*name)).map(String::from);
        plan.project.main = variables.task.request.main.clone().or(plan.project.main).or(usual);
        plan.project.hold = !plan.copies.is_empty();
        plan.project.validate().map(|()| plan)
    }
}

/// One that is missing gets a note, since a task's own code may write it before the build.
pub fn dockerfiles(plan: &mut ComposePlan, task: &Task<'_>) -> Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for (name, build) in &plan.builds {
        let text = match &build.dockerfile_inline {
            Some(text) => Some(text.clone()),
            None => task.text_if_any(&build.dockerfile).map_err(|error| error.in_service(name))?,
        };
        match text {
            Some(text) => found.push((name.clone(), text)),
            None => {
                let path = task.short(&build.dockerfile);
                plan.notes.push(format!("service `{name}`: there is no `{path}` yet, so its build was not checked"));
            }
        }
    }
    Ok(found)
}
