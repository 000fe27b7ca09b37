//! The image that a runtime's steps are laid over, and containers of it in which nothing has run.

use std::sync::Arc;

use async_trait::async_trait;
use lifeboat_history::{Birth, FILES, Manner, Originals, PinnedStep, Selection, Session, Timeline};
use lifeboat_protocol::{
    Code, Result, RuntimeId,
    message::{PipeTarget, Readiness},
    state::RuntimeSpec,
};
use tokio::{sync::mpsc, time::Instant};
use uuid::Uuid;

use super::{
    Saver,
    access::{coverage, session_over},
};
use crate::{
    Record, connect,
    engine::{Build, Layout, Owner, Places, Purpose},
    link::Link,
    world::World,
};

/// A container with no volumes, under an id of its own. It is removed when this is dropped, or by a later server.
struct Untouched {
    session: Session,
    container: String,
    birth: Birth,
    _link: Link,
    _id: HelperId,
}

struct HelperId(Arc<World>, RuntimeId);

impl Drop for HelperId {
    fn drop(&mut self) {
        let world = self.0.clone();
        let id = self.1;
        if let Ok(tasks) = tokio::runtime::Handle::try_current() {
            tasks.spawn(async move {
                world.discard_unused(Owner::Runtime(id)).await;
                world.helpers.lock().remove(&id);
            });
        }
    }
}

impl Untouched {
    async fn start(world: &Arc<World>, like: &Record, image: &str) -> Result<Self> {
        let id = HelperId(world.clone(), Uuid::now_v7().into());
        world.helpers.lock().insert(id.1);
        world.mark_unused(Owner::Runtime(id.1)).await?;
        let layout = Layout { image: image.to_owned(), working_dir: "/".to_owned(), ..Layout::default() };
        let spec = RuntimeSpec {
            network: like.spec.network.without_policy(),
            runtime_class: like.spec.runtime_class.clone(),
            ..RuntimeSpec::default()
        };
        let mut record = Record { id: id.1, layout, spec, membership: None, ..like.clone() };
        let made = Instant::now();
        record.container = world.engine.create(record.plan(image, Purpose::First)).await?.container;
        world.engine.start(&record.container).await?;
        let link = connect::patiently(world, &record, Readiness::Unchecked).await?.link;
        let pipe = link.pipes().open(None, PipeTarget::Scanner { freeze: false }).await?;
        let session = session_over(pipe, coverage(&Places::of_container(), &record, None)).await?;
        let birth = Birth { made_at: session.time_of(made), has_new_volumes: true };
        Ok(Self { session, container: record.container, birth, _link: link, _id: id })
    }
}

/// Starts an untouched container when a file of the image is first needed.
pub struct FromImage {
    world: Arc<World>,
    record: Arc<Record>,
    image: String,
    started: Option<Result<Untouched>>,
}

impl FromImage {
    pub fn new(world: &Arc<World>, record: Arc<Record>, image: &str) -> Self {
        Self { world: world.clone(), record, image: image.to_owned(), started: None }
    }

    async fn start(&self) -> Result<Untouched> {
        match Untouched::start(&self.world, &self.record, &self.image).await {
            Err(error) if error.code == Code::ImageUnavailable => {
                let is_back = self.world.pin_image(&self.record.image, &self.record.spec).await? == self.image;
                if is_back { Untouched::start(&self.world, &self.record, &self.image).await } else { Err(error) }
            }
            started => started,
        }
    }
}

#[async_trait]
impl Originals for FromImage {
    async fn session(&mut self) -> Result<Session> {
        let started = match self.started.take() {
            Some(started) => started,
            None => self.start().await,
        };
        self.started.insert(started).as_ref().map(|untouched| untouched.session.clone()).map_err(Clone::clone)
    }
}

impl World {
    /// Containers with the same name start with the same files and stamps.
    pub(super) async fn index_name(&self, record: &Record, image: &str, mount_points: &[String]) -> Result<String> {
        let engine = record.engine.as_ref().map(|engine| engine.id.as_str());
        let machine = self.engine.machine_of(&record.container).await?;
        Ok(format!("{engine:?} {machine:?} {:?} {image} {mount_points:?}", record.spec.runtime_class))
    }

    /// What a name means now. An image that Lifeboat built is built again if the engine has lost it.
    pub(crate) async fn pin_image(&self, name: &str, spec: &RuntimeSpec) -> Result<String> {
        let platform = spec.container.platform.as_deref();
        let missing = match self.engine.pin_image(name, platform).await {
            Err(error) if error.code == Code::ImageUnavailable => error,
            pinned => return pinned,
        };
        let (options, context) = self.history.kept_build(name, &self.settings.spool_dir).await?.ok_or(missing)?;
        tracing::warn!(name, "building an image again, which the engine has lost");
        let build = Build { context: &context, options: &options, is_forced: false };
        let built = self.engine.images()?.build(build, mpsc::channel(1).0).await?;
        self.engine.pin_image(&built, platform).await
    }
}

impl Saver {
    /// A fork of release 0.1.0 runs on an image that goes with it, so its steps are laid over the one that it is named
    /// after.
    pub async fn base_image(&self, record: &Record) -> Result<String> {
        match self.head() {
            _ if !record.runs_on_first_releases_checkpoint() => Ok(record.layout.image.clone()),
            Some(head) => Ok(head.image.clone()),
            None => match self.world.pin_image(&record.image, &record.spec).await {
                Err(error) if error.code == Code::ImageUnavailable => Ok(record.layout.image.clone()),
                pinned => pinned,
            },
        }
    }

    /// For a container that has been at work. Without steps of its own, it is compared with an untouched one.
    pub(super) async fn ensure_view(&self, timeline: &mut Timeline, record: &Record) -> Result<()> {
        let image = &self.base_image(record).await?;
        if timeline.load_view(image).await? {
            return Ok(());
        }
        if !self.covered_places()?.is_container {
            timeline.take_empty_view(image);
            return Ok(());
        }
        let name = self.world.index_name(record, image, &[]).await?;
        for name in [&self.world.index_name(record, image, &record.mount_points()).await?, &name] {
            if timeline.take_index(name, image).await? {
                return Ok(());
            }
        }
        // After an upgrade, many runtimes of one image come here at once.
        let _turn = self.world.indexing.lock().await;
        if timeline.take_index(&name, image).await? {
            return Ok(());
        }
        match Box::pin(Untouched::start(&self.world, record, image)).await {
            Ok(untouched) => {
                // It may be on another machine, and the next save then takes every file for changed.
                let name = self
                    .world
                    .index_name(&Record { container: untouched.container.clone(), ..record.clone() }, image, &[])
                    .await?;
                timeline.view_new_container(&untouched.session, image, untouched.birth, Some(&name)).await
            }
            Err(error) if error.code == Code::ImageUnavailable => {
                timeline.take_empty_view(image);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}

/// The step's files outside its volumes.
pub fn outside_volumes(step: &PinnedStep) -> Selection {
    let mut selection = Selection::default();
    step.mounts.keys().for_each(|path| selection.set(path.as_bytes(), path == FILES));
    selection
}

/// Makes an image that has the step's files outside its volumes, for a root that cannot be written afterwards.
pub async fn bake(world: &Arc<World>, record: &Record, image: &str, step: &PinnedStep) -> Result<String> {
    let untouched = Untouched::start(world, record, image).await?;
    let session = &untouched.session;
    let (mut timeline, _) = world.history.timeline(step.space, Uuid::now_v7());
    timeline.take_view_of(step).await?;
    timeline.view_new_container(session, image, untouched.birth, None).await?;
    let manner = if step.image == image { Manner::Exact } else { Manner::Overlay };
    let mut originals = FromImage::new(world, Arc::new(record.clone()), image);
    let restored = timeline.restore(session, step, &outside_volumes(step), manner, &mut originals).await?;
    if let Some(failure) = restored.failure() {
        return Err(Code::HistoryDamaged.because(format!("these files could not be restored: {failure}")));
    }
    world.engine.commit(record.id, &untouched.container).await
}
