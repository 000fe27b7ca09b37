//! The engine as the server sees it. Each step takes time, and may stall, be refused, or be done and not answered.

use std::fmt::Debug;

use async_trait::async_trait;
use futures::{StreamExt, stream::BoxStream};
use lifeboat_guest::journal::Role;
use lifeboat_protocol::{CheckpointId, Code, Result, RuntimeId, observation::Cause, state::RuntimeSpec};
use lifeboat_runtime::engine::{
    Connection, ContainerPlan, ContainerState, Created, Engine, ImageSettings, Layout, Owner, Purpose,
};
use tokio::sync::mpsc;

use crate::{
    containers::{BARE_IMAGE, IMAGE_NAME, Name, Plan, WrongAnswer},
    world::{Shared, World},
};

pub struct FakeEngine {
    pub shared: Shared,
    pub keeps_containers: bool,
}

impl FakeEngine {
    /// For a step that changes nothing, and so stays out of the trace.
    async fn look<T: Send + 'static>(&self, step: impl FnOnce(&mut World) -> Result<T> + Send + 'static) -> Result<T> {
        let delay =
            |world: &mut World| world.engine.stalled_until.saturating_sub(world.now) + world.chance.duration(4, 40);
        let answer = self.shared.ask(delay, |world| {
            if world.now < world.engine.away_until {
                return Err(Code::EngineUnavailable.because("the engine is away"));
            }
            match world.engine.next_answer.take_if(|wrong| matches!(wrong, WrongAnswer::Refusal | WrongAnswer::Lost)) {
                Some(WrongAnswer::Refusal) => Err(Code::EngineRefused.because("refused for no reason")),
                Some(_) => step(world).and(Err(Code::EngineUnavailable.because("the answer was lost"))),
                None => step(world),
            }
        });
        answer.await
    }

    async fn change<T: Debug + Send + 'static>(
        &self,
        what: String,
        step: impl FnOnce(&mut World) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let asked = what.clone();
        let answer =
            self.look(move |world| step(world).inspect(|done| world.log(format_args!("engine: {what}: {done:?}"))));
        answer.await.inspect_err(|error| self.shared.lock().log(format_args!("engine: {asked} fails: {error}")))
    }

    fn name_of(&self, runtime: RuntimeId) -> String {
        self.shared.lock().engine.sandbox(runtime).name.clone()
    }

    async fn connect(&self, container: &str, role: Role) -> Result<Connection> {
        let id = container.to_owned();
        let attachment = self.look(move |world| {
            let container = world.engine.container(&id)?;
            let primary = container.guest.filter(|_| container.state == ContainerState::Running);
            let primary = primary.ok_or_else(|| Code::Conflict.because("the container is not running"))?;
            let guest = if role == Role::Primary { primary } else { world.start_guest(&id, role) };
            world.log(format_args!("engine: attach to guest{guest}, {role:?} in {id}"));
            Ok(world.attach_guest(guest))
        });
        Ok(attachment.await?.into_connection(self.shared.clone()))
    }
}

fn runtime_of(owner: Owner) -> Result<RuntimeId> {
    match owner {
        Owner::Runtime(runtime) => Ok(runtime),
        Owner::Checkpoint(_) | Owner::Project(_) => Err(no_checkpoints()),
    }
}

fn no_checkpoints() -> lifeboat_protocol::Error {
    Code::Unsupported.because("the simulated engine holds no checkpoints")
}

#[async_trait]
impl Engine for FakeEngine {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn keeps_containers(&self) -> bool {
        self.keeps_containers
    }

    async fn version(&self) -> Result<String> {
        self.identity().await
    }

    async fn identity(&self) -> Result<String> {
        self.look(|_| Ok("the only one".to_owned())).await
    }

    async fn holds(&self, runtime: RuntimeId, _container: &str) -> Result<bool> {
        self.look(move |world| Ok(world.engine.holds(runtime))).await
    }

    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout> {
        let name = image.to_owned();
        let image = self.change(format!("prepare {}", self.name_of(runtime)), move |world| {
            world.make_workspace(runtime);
            // With no `Images` to ask, a fork is not told that its step's image has gone.
            world.pin_image(&name).or_else(|_| world.pin_image(IMAGE_NAME))
        });
        Layout::plan(image.await?, ImageSettings::default(), spec)
    }

    async fn has_kept_paths(&self, runtime: RuntimeId, _layout: &Layout) -> Result<bool> {
        self.look(move |world| Ok(world.engine.sandbox(runtime).workspace.is_some())).await
    }

    async fn pin_image(&self, name: &str, _: Option<&str>) -> Result<String> {
        let name = name.to_owned();
        self.change("look the image up by name".into(), move |world| world.pin_image(&name)).await
    }

    async fn bare_image(&self, _runtime: RuntimeId, _configured: Option<&str>) -> Result<Option<String>> {
        self.look(|_| Ok(Some(BARE_IMAGE.to_owned()))).await
    }

    async fn create(&self, plan: ContainerPlan<'_>) -> Result<Created> {
        let runtime = plan.runtime;
        let image = plan.image.to_owned();
        let name = match plan.purpose {
            Purpose::Bare => Name::Bare,
            Purpose::Replace(old) if self.keeps_containers => {
                let is_taken = self.shared.lock().engine.named(runtime, Name::Successor).as_deref() == Some(old);
                if is_taken { Name::Own } else { Name::Successor }
            }
            Purpose::First | Purpose::Replace(_) => Name::Own,
        };
        let what = format!("create for {} ({name:?}) from {image}", self.name_of(runtime));
        let has_workspace = name != Name::Bare && !plan.layout.kept_paths.is_empty();
        let plan = Plan { runtime, image, name, is_read_only: plan.spec.read_only, has_workspace };
        self.change(what, move |world| world.create_container(&plan)).await
    }

    async fn keep_only(&self, runtime: RuntimeId, container: &str) -> Result<()> {
        let kept = container.to_owned();
        let removal = self.change(format!("keep only {container}"), move |world| {
            world.engine.container(&kept)?;
            let mut others = world.engine.containers_of(runtime);
            others.retain(|other| *other != kept);
            others.iter().for_each(|other| world.remove_for_server(other));
            Ok(others)
        });
        removal.await?;
        let kept = container.to_owned();
        self.look(move |world| world.engine.container(&kept).map(|container| container.name = Name::Own)).await
    }

    async fn current(&self, runtime: RuntimeId) -> Result<Option<String>> {
        let current = self.look(move |world| {
            let has_started = |id: &String| {
                let container = &world.engine.containers[id];
                container.has_started && container.state.exists()
            };
            Ok(world.engine.named(runtime, Name::Own).filter(has_started))
        });
        current.await
    }

    async fn start(&self, container: &str) -> Result<()> {
        let id = container.to_owned();
        self.change(format!("start {id}"), move |world| world.start_container(&id)).await
    }

    async fn attach(&self, container: &str) -> Result<Connection> {
        self.connect(container, Role::Primary).await
    }

    async fn attach_fallback(&self, container: &str) -> Result<Connection> {
        self.connect(container, Role::Fallback).await
    }

    async fn inspect(&self, container: &str) -> Result<ContainerState> {
        let id = container.to_owned();
        let state = self.change(format!("inspect {id}"), move |world| {
            let gone = if world.engine.keeps_containers {
                ContainerState::Gone
            } else {
                ContainerState::Ended(Cause::Removed)
            };
            let Some(container) = world.engine.containers.get(&id) else { return Ok(Some(gone)) };
            let state = container.state;
            // Before that, it is the creating request that inspects it, and not a supervisor.
            let is_supervised = world.work.is_wanted(container.runtime);
            Ok(match world.engine.next_answer.take_if(|_| is_supervised) {
                Some(WrongAnswer::Panic) => None,
                Some(_) => Some(gone),
                None => Some(state),
            })
        });
        // This way round, the panic prints nothing.
        Ok(state.await?.unwrap_or_else(|| std::panic::resume_unwind(Box::new(()))))
    }

    async fn unpause(&self, container: &str) -> Result<()> {
        let id = container.to_owned();
        let step =
            move |world: &mut World| world.engine.container(&id).map(drop).map(|()| world.unpause_container(&id));
        self.change(format!("unpause {container}"), step).await
    }

    async fn kill(&self, container: &str) -> Result<()> {
        let id = container.to_owned();
        self.change(format!("kill {id}"), move |world| Ok(world.stop_container(&id, Cause::Killed))).await.map(drop)
    }

    async fn remove_container(&self, container: &str) -> Result<()> {
        let id = container.to_owned();
        let step = move |world: &mut World| {
            world.remove_for_server(&id);
            Ok(())
        };
        self.change(format!("remove {container}"), step).await
    }

    async fn commit(&self, runtime: RuntimeId, container: &str) -> Result<String> {
        let id = container.to_owned();
        self.change(format!("commit {id}"), move |world| world.commit_container(runtime, &id)).await
    }

    async fn fork(&self, _: RuntimeId, _: CheckpointId, _: &Layout, _: &RuntimeSpec) -> Result<Layout> {
        Err(no_checkpoints())
    }

    async fn remove(&self, owner: Owner) -> Result<()> {
        let runtime = runtime_of(owner)?;
        let name = self.name_of(runtime);
        let step = move |world: &mut World| {
            world.remove_containers_of_deleted(runtime);
            Ok(())
        };
        self.change(format!("remove the containers of {name}"), step).await?;
        self.change(format!("remove the rest of {name}"), move |world| world.remove_volumes_and_images(runtime)).await
    }

    async fn owners(&self) -> Result<Vec<Owner>> {
        let owners = self.look(|world| {
            let runtimes = world.engine.sandboxes.keys().copied();
            Ok(runtimes.filter(|runtime| world.engine.holds(*runtime)).map(Owner::Runtime).collect())
        });
        owners.await
    }

    async fn mark_unused(&self, owner: Owner) -> Result<()> {
        let runtime = runtime_of(owner)?;
        self.look(move |world| Ok(std::mem::replace(&mut world.engine.sandbox(runtime).is_marked_unused, true)))
            .await?;
        Ok(())
    }

    async fn mark_used(&self, owner: Owner) -> Result<()> {
        let runtime = runtime_of(owner)?;
        let step = move |world: &mut World| Ok(std::mem::take(&mut world.engine.sandbox(runtime).is_marked_unused));
        self.change(format!("mark {} as used", self.name_of(runtime)), step).await.map(drop)
    }

    async fn unused(&self) -> Result<Vec<Owner>> {
        let unused = self.look(|world| {
            let marked = world.engine.sandboxes.iter().filter(|(_, sandbox)| sandbox.is_marked_unused);
            Ok(marked.map(|(runtime, _)| Owner::Runtime(*runtime)).collect())
        });
        unused.await
    }

    fn alarms(&self) -> BoxStream<'static, RuntimeId> {
        let (sender, mut alarms) = mpsc::unbounded_channel();
        self.shared.lock().engine.alarms = Some(sender);
        futures::stream::poll_fn(move |context| alarms.poll_recv(context)).boxed()
    }
}
