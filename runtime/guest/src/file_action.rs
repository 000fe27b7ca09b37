//! Runs a file action in a child that has become its user, so that a slow disk or a huge tree stalls nothing else.

use std::{
    fs::{DirBuilder, File},
    io::{self, BufWriter, PipeReader, Write},
    mem,
    os::unix::fs::{DirBuilderExt, chown},
    path::PathBuf,
};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Result, limits::DEFAULT_OUTPUT_BYTES, message::Start, observation::Stream,
};
use rustix::process::Pid;

use crate::{
    context::{Context, Stopped},
    files::{self, Folders, Surroundings},
    output::{LongText, Masker, Spool},
    poll::Wants,
    process::{self, Exit, spawn_failed},
    stream, sys,
    task::{Event, Task},
    users::User,
};

pub struct FileAction {
    id: ActionId,
    pid: Pid,
    /// `None` at its end.
    pipe: Option<PipeReader>,
    answer: Vec<u8>,
    /// The one that the child writes a long `read` to.
    spool: Option<Spool>,
    cancelled: bool,
    done: bool,
}

/// Each user has an undo folder that no other can read.
pub fn undo_dir(user: &User, cx: &Context) -> PathBuf {
    let dir = cx.state_dir.join(format!("undo-{}", user.uid));
    if DirBuilder::new().mode(0o700).create(&dir).is_ok() {
        _ = chown(&dir, Some(user.uid), None);
    }
    dir
}

/// Carries out the file action on stdin, and prints its outcome. So a cell can change files just as the actions do.
pub fn for_a_program(undo_dir: PathBuf) -> io::Result<()> {
    let action = serde_json::from_reader(io::stdin().lock())?;
    let working = std::env::current_dir().unwrap_or_default();
    let folders = Folders { working, home: std::env::var_os("HOME").unwrap_or_default().into() };
    let surroundings = Surroundings { folders, undo_dir, masker: Masker::default(), payload: None, spool: None };
    let (observation, _) = files::perform(ActionId::default(), &action, surroundings);
    Ok(serde_json::to_writer(io::stdout().lock(), &observation)?)
}

impl FileAction {
    pub fn start(start: &Start, payload: Option<File>, cx: &Context) -> Result<Self> {
        let user = cx.sandbox.user_for_files(start.action.user())?;
        let undo_dir = undo_dir(&user, cx);
        let may_be_long =
            matches!(&start.action, Action::Read(read) if read.max_output_bytes > Some(DEFAULT_OUTPUT_BYTES));
        let mut spool = may_be_long.then(|| cx.spools.new_spool());
        let (reader, writer) = stream::pipe_from_child().map_err(spawn_failed)?;
        let mut keep = vec![sys::raw(&writer)];
        keep.extend(payload.as_ref().map(sys::raw));
        keep.extend(spool.as_mut().and_then(|spool| spool.open().ok()).map(sys::raw));
        let pid = process::fork_as(&user, &keep, |became_user| {
            let surroundings = Surroundings {
                folders: cx.sandbox.folders(start.scope, &user),
                undo_dir,
                masker: cx.sandbox.masker.for_scope(start.scope),
                payload,
                // Only the child's copy is taken.
                spool: spool.take(),
            };
            let answer = match became_user {
                Ok(()) => files::perform(start.id, &start.action, surroundings),
                Err(error) => (Observation::failed(start.id, error), None),
            };
            let mut writer = BufWriter::new(&writer);
            serde_json::to_writer(&mut writer, &answer)?;
            writer.flush()
        })?;
        Ok(Self { id: start.id, pid, pipe: Some(reader), answer: Vec::new(), spool, cancelled: false, done: false })
    }

    fn finish(&mut self, exit: Exit, cx: &mut Context) {
        if let Some(pipe) = &self.pipe {
            stream::drain(pipe, |bytes| self.answer.extend(bytes));
        }
        self.done = true;
        let answer = serde_json::from_slice::<(Observation, Option<LongText>)>(&mem::take(&mut self.answer));
        let observation = match answer {
            Ok((mut observation, long)) => {
                let long = long.zip(self.spool.take()).and_then(|(text, spool)| spool.hand_over(text));
                cx.spools.keep(&mut observation, long.map(|text| (Stream::Output, text)).into_iter().collect());
                observation
            }
            Err(_) if self.cancelled => Stopped::Cancelled.observation(self.id),
            Err(_) => {
                let detail =
                    format!("the process that did this ended with status {}, perhaps out of memory", exit.code);
                Observation::failed(self.id, Code::IoError.because(detail))
            }
        };
        cx.finish(observation);
    }
}

impl Task for FileAction {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, _: &Context) {
        self.pipe.iter().for_each(|pipe| wants.read(pipe));
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            Event::Wake(_) => {
                self.pipe.take_if(|pipe| stream::read(pipe, |bytes| self.answer.extend(bytes)) == stream::Got::End);
            }
            Event::Exited(pid, exit) if pid == self.pid => self.finish(exit, cx),
            Event::Cancel(id) if id == self.id && !self.done => {
                self.cancelled = true;
                process::kill_child(self.pid);
            }
            _ => {}
        }
    }

    fn is_done(&self) -> bool {
        self.done
    }
}
