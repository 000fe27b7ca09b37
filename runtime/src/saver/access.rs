//! Reaching the scanner in a runtime's container.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use lifeboat_history::{FILES, SHARED_MEMORY, Session, Step, Stream, wire::Coverage};
use lifeboat_protocol::{Code, Result, message::PipeTarget};
use tokio_util::task::AbortOnDropHandle;

use super::{Processes, Saver};
use crate::{
    Pipe, PipeWriter, Record,
    connect::{self, Greeted},
    engine::Places,
    link::pipe::Pipes,
};

/// The area of the shells' state. Its name is stored.
pub const SHELLS: &str = "shells";

/// One link's way to its container's files.
#[derive(Clone)]
pub struct Access {
    pipes: Arc<Pipes>,
    pub record: Arc<Record>,
    pub life: String,
    /// Only for a guest of release 0.1.0, which has no scanner.
    second_guest: Option<Arc<tokio::sync::Mutex<Option<SecondGuest>>>>,
}

/// Runs as the container's own user, and so can start the scanner with every right to files.
struct SecondGuest {
    pipes: Arc<Pipes>,
    _link: AbortOnDropHandle<()>,
}

impl Access {
    pub fn new(record: &Record, Greeted { link, welcome }: &Greeted) -> Self {
        Self {
            pipes: link.pipes().clone(),
            record: Arc::new(record.clone()),
            life: welcome.life.clone(),
            second_guest: (welcome.revision == 0).then(Arc::default),
        }
    }

    pub fn is_broken(&self) -> bool {
        self.pipes.is_broken()
    }

    /// False for a guest of release 0.1.0, which cannot wait for a restore either.
    pub fn can_freeze(&self) -> bool {
        self.second_guest.is_none()
    }
}

#[async_trait]
impl Stream for PipeWriter {
    async fn send(&self, bytes: &[u8]) -> bool {
        PipeWriter::send(self, bytes).await
    }
}

pub fn coverage(places: &Places, record: &Record, head: Option<&Step>) -> Coverage {
    let mut areas =
        vec![(FILES.to_owned(), places.files.clone()), (SHELLS.to_owned(), format!("{}/shells", places.state))];
    if !places.is_container {
        return Coverage { areas, ..Coverage::default() };
    }
    areas.push((SHARED_MEMORY.to_owned(), "/dev/shm".to_owned()));
    let mut volumes = record.layout.kept_paths.clone();
    volumes.extend(record.folders_in_memory());
    // On Kubernetes it is a mount on disk.
    volumes.extend((!record.spec.as_docker).then(|| "/tmp".to_owned()));
    // A kept path may have led through a link that has changed since.
    let mounted = head.into_iter().flat_map(|head| head.mounts.keys());
    volumes
        .extend(mounted.filter_map(|path| path.strip_prefix(FILES)).filter(|path| !path.is_empty()).map(String::from));
    Coverage { areas, volumes, hidden: vec!["/.lifeboat".to_owned()], hosts_file: Some("/etc/hosts".to_owned()) }
}

pub async fn session_over(Pipe { reader, writer, .. }: Pipe, coverage: Coverage) -> Result<Session> {
    Session::open(writer, reader.boxed(), coverage).await
}

impl Saver {
    pub fn covered_places(&self) -> Result<&Places> {
        self.places().ok_or_else(|| {
            Code::Unsupported
                .because("working_dir: on the local engine, the history covers only a workspace that Lifeboat made")
        })
    }

    pub async fn open_session(&self, access: &Access, processes: Processes) -> Result<Session> {
        let places = self.covered_places()?;
        let pipe = match &access.second_guest {
            None => access.pipes.open(None, PipeTarget::Scanner { freeze: processes == Processes::Frozen }).await?,
            Some(second) => {
                let program = format!("{}/scanner", places.state);
                let mut second = second.lock().await;
                let guest = match second.take().filter(|guest| !guest.pipes.is_broken()) {
                    Some(guest) => guest,
                    None => self.start_second_guest(&access.record, &program).await?,
                };
                let argv = vec![program, "scan".to_owned(), places.state.clone()];
                let target = PipeTarget::Process { argv, env: Default::default(), cwd: None, activated: false };
                second.insert(guest).pipes.open(None, target).await?
            }
        };
        session_over(pipe, coverage(places, &access.record, self.head().as_deref().map(|head| &**head))).await
    }

    /// It is given this server's own guest, as `program`.
    async fn start_second_guest(&self, record: &Record, program: &str) -> Result<SecondGuest> {
        let mut as_root = record.clone();
        as_root.layout.user = None;
        as_root.layout.working_dir = "/".to_owned();
        as_root.layout.new_paths.clear();
        let mut link = connect::fallback(&self.world, &as_root).await?.link;
        let pipes = link.pipes().clone();
        // It offers the journal's outcomes, which the first guest delivers.
        let link = AbortOnDropHandle::new(tokio::spawn(async move { while link.receive().await.is_some() {} }));
        let target = PipeTarget::WriteFile { path: program.to_owned(), user: None, mode: Some(0o700) };
        pipes.open(None, target).await?.upload(stream::iter([Ok(self.world.settings.guest.clone())])).await?;
        Ok(SecondGuest { pipes, _link: link })
    }
}
