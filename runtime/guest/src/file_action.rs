//! Runs a file action in a child that has become its user, so that a slow disk or a huge tree stalls nothing else.

use std::{
    fs::DirBuilder,
    io::{BufWriter, PipeReader, Write},
    os::unix::fs::{DirBuilderExt, chown},
};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Result,
    action::{Edit, Glob, Grep, Insert, List, Read, Undo, Write as WriteFile},
    message::Start,
};
use rustix::process::Pid;

use crate::{
    context::{Context, Stopped},
    files,
    process::{self, Exit, spawn_failed},
    stream, sys,
    task::{Event, Task, Wants},
    users::User,
};

pub struct FileAction {
    id: ActionId,
    pid: Pid,
    /// `None` at its end.
    pipe: Option<PipeReader>,
    answer: Vec<u8>,
    cancelled: bool,
    done: bool,
}

/// `None` unless it is a file action.
fn named_user(action: &Action) -> Option<Option<&str>> {
    match action {
        Action::Read(Read { user, .. })
        | Action::Write(WriteFile { user, .. })
        | Action::Edit(Edit { user, .. })
        | Action::Insert(Insert { user, .. })
        | Action::Undo(Undo { user, .. })
        | Action::List(List { user, .. })
        | Action::Glob(Glob { user, .. })
        | Action::Grep(Grep { user, .. }) => Some(user.as_deref()),
        _ => None,
    }
}

/// Each user has an undo folder that no other can read.
pub fn files_context(user: &User, cx: &Context) -> files::Context {
    let undo_dir = cx.state_dir.join(format!("undo-{}", user.uid));
    if DirBuilder::new().mode(0o700).create(&undo_dir).is_ok() {
        _ = chown(&undo_dir, Some(user.uid), None);
    }
    files::Context { working_dir: cx.sandbox.working_dir.clone(), undo_dir }
}

impl FileAction {
    pub fn serves(action: &Action) -> bool {
        named_user(action).is_some()
    }

    pub fn start(start: &Start, cx: &Context) -> Result<Self> {
        let user = cx.sandbox.user(named_user(&start.action).flatten())?;
        let working_dir = cx.sandbox.working_dir_of(start.scope).to_owned();
        let context = files::Context { working_dir, ..files_context(&user, cx) };
        let (reader, writer) = stream::pipe_from_child().map_err(spawn_failed)?;
        let pid = process::fork_as(&user, &[sys::raw(&writer)], |became_user| {
            let mut observation = match became_user {
                Ok(()) => files::perform(start.id, &start.action, &context, &cx.sandbox.masker),
                Err(error) => Observation::failed(start.id, error),
            };
            cx.mask(&mut observation.output);
            let mut writer = BufWriter::new(&writer);
            serde_json::to_writer(&mut writer, &observation)?;
            writer.flush()
        })?;
        Ok(Self { id: start.id, pid, pipe: Some(reader), answer: Vec::new(), cancelled: false, done: false })
    }

    fn finish(&mut self, exit: Exit, cx: &mut Context) {
        if let Some(pipe) = &self.pipe {
            stream::drain(pipe, |bytes| self.answer.extend(bytes));
        }
        self.done = true;
        cx.finish(serde_json::from_slice(&self.answer).unwrap_or_else(|_| {
            if self.cancelled {
                return Stopped::Cancelled.observation(self.id);
            }
            let detail = format!("the process that did this ended with status {}, perhaps out of memory", exit.code);
            Observation::failed(self.id, Code::IoError.because(detail))
        }));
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
