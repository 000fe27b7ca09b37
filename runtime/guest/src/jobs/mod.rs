//! Background jobs. They belong to the runtime, go by name, and outlive the conversation that started them.
//!
//! A job that ends with its guest is never forgotten: the next guest calls it `lost`, or starts it again.

mod entrypoint;
mod job;
mod log;

use std::{fs, mem, path::PathBuf, time::Instant};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Remark, Result, Status,
    action::{InvalidBytes, JobOutput, JobStart},
    limits::{DEFAULT_OUTPUT_BYTES, MAX_OUTPUT_BYTES},
    message::{Entrypoint, Start},
    observation::{self, JobStatus, Stream},
    text,
};

use self::{
    entrypoint::Supervision,
    job::{Job, Record},
};
use crate::{
    context::{Context, Stopped},
    files::io_error,
    output::{Capture, Masker, Mode},
    poll::{Wants, seconds},
    spools::Spools,
    stream::READ_BYTES,
    task::{Event, Task},
};

/// Running and ended together; the oldest ended one makes room. With their logs, at most 512 MiB of disk.
const MAX_JOBS: usize = 64;
/// Between SIGTERM and SIGKILL, unless the caller says.
const STOP_SECONDS: f64 = 5.0;
/// The end of the output that `job_wait` and `job_stop` return: enough to show why a job ended.
const LAST_BYTES: usize = 16 * 1024;
/// Of a command, in a list's text.
const SHOWN_COMMAND_BYTES: usize = 200;

pub struct Jobs {
    dir: PathBuf,
    /// Oldest first.
    jobs: Vec<Job>,
    waiters: Vec<Waiter>,
    entrypoint: Option<Supervision>,
}

struct Waiter {
    id: ActionId,
    name: String,
    until: Until,
}

enum Until {
    Exit { deadline: Option<Instant> },
    NothingLeft,
}

impl Jobs {
    /// Takes over the previous guest's jobs, and returns those that ended with it. An entrypoint that is started is
    /// always among them, since its record may have been lost.
    pub fn recover(entrypoint: Option<Entrypoint>, cx: &mut Context) -> (Self, Vec<observation::Job>) {
        let dir = cx.state_dir.join("jobs");
        // This guest will be given up. What it failed to start would count as ended for its successor.
        if cx.sandbox.fault().is_some() {
            return (Self { dir, jobs: Vec::new(), waiters: Vec::new(), entrypoint: None }, Vec::new());
        }
        let folders = fs::read_dir(&dir).into_iter().flatten().flatten();
        let mut jobs: Vec<Job> = folders.filter_map(|folder| Job::load(folder.path())).collect();
        jobs.sort_by_key(|job| job.record.serial);
        let ended = jobs.iter_mut().filter(|job| job.is_running()).filter_map(|job| {
            job.recover(&mut cx.sandbox);
            (!job.record.is_entrypoint).then(|| job.describe())
        });
        let mut ended: Vec<_> = ended.collect();
        let mut jobs = Self { dir, jobs, waiters: Vec::new(), entrypoint: None };
        ended.extend(entrypoint.and_then(|wanted| jobs.start_entrypoint(wanted, cx)));
        (jobs, ended)
    }

    fn next_serial(&self) -> u64 {
        self.jobs.last().map_or(1, |job| job.record.serial + 1)
    }

    /// `None` if the answer has to wait.
    fn perform(&mut self, start: &Start, cx: &mut Context) -> Result<Option<Observation>> {
        let id = start.id;
        let (name, until) = match &start.action {
            Action::JobStart(request) => return self.start(start, request, cx).map(Some),
            Action::JobOutput(request) => {
                return output(id, self.find(&request.job)?, request, &mut cx.spools).map(Some);
            }
            Action::JobWait(wait) => {
                self.find(&wait.job)?;
                (&wait.job, Until::Exit { deadline: wait.timeout.map(|timeout| Instant::now() + seconds(timeout)) })
            }
            Action::JobStop(stop) => {
                let job = self.find(&stop.job)?;
                job.stop(seconds(stop.timeout.unwrap_or(STOP_SECONDS)));
                if job.record.is_entrypoint {
                    self.give_entrypoint_up(cx);
                }
                (&stop.job, Until::NothingLeft)
            }
            _ => return Ok(Some(self.list(id, cx))),
        };
        self.waiters.push(Waiter { id, name: name.clone(), until });
        Ok(None)
    }

    fn start(&mut self, start: &Start, request: &JobStart, cx: &mut Context) -> Result<Observation> {
        let serial = self.next_serial();
        let mut made_up = (serial..).map(|number| format!("job-{number}"));
        let name =
            request.job.clone().or_else(|| made_up.find(|name| self.position(name).is_none())).unwrap_or_default();
        let replaced = match self.position(&name) {
            Some(at) if self.jobs[at].record.is_entrypoint => {
                return Err(Code::AlreadyExists.because(format!("the job `{name}` is the image's own")));
            }
            Some(at) if self.jobs[at].has_processes() => {
                return Err(Code::AlreadyExists.because(format!("the job `{name}` is still running; stop it first")));
            }
            None if self.jobs.len() >= MAX_JOBS => {
                let full = || Code::SpawnFailed.because(format!("{MAX_JOBS} jobs are running; stop one first"));
                Some(
                    self.jobs
                        .iter()
                        .position(|job| !job.has_processes() && !job.record.is_entrypoint)
                        .ok_or_else(full)?,
                )
            }
            same_name => same_name,
        };
        let scope = start.scope;
        // A job that restarts with its container does so before any action has named its scope's directory.
        let own_dir = start.plan.working_dir.as_ref().map(|_| cx.sandbox.working_dir_of(scope));
        let cwd = own_dir.map(|dir| dir.join(request.cwd.as_deref().unwrap_or(".")).display().to_string());
        let recorded = JobStart { cwd: cwd.or_else(|| request.cwd.clone()), ..request.clone() };
        let record = Record {
            serial,
            name,
            scope,
            request: recorded,
            status: JobStatus::Running,
            exit_code: None,
            is_entrypoint: false,
        };
        let job = Job::start(self.dir.join(format!("{}.{}", start.id, start.attempt)), record, &mut cx.sandbox)?;
        if let Some(at) = replaced {
            self.jobs.remove(at).delete();
        }
        let mut observation = about(start.id, &job);
        observation.output = format!("Started the job `{}`\n", job.record.name);
        observation.next_offset = Some(0);
        if request.restart && !job.record.request.restart {
            observation.remark(Remark::JobWillNotRestart);
        }
        self.jobs.push(job);
        Ok(observation)
    }

    fn list(&self, id: ActionId, cx: &Context) -> Observation {
        let line = |Job { record, .. }: &Job| {
            let state = match (record.status, record.exit_code) {
                (JobStatus::Running, _) => "running".into(),
                (_, Some(code)) => format!("exited {code}"),
                (_, None) => "lost".into(),
            };
            let command = cx.sandbox.masker.mask(&record.request.command).replace('\n', " ");
            format!("{}\t{state}\t{}\n", record.name, text::head(&command, SHOWN_COMMAND_BYTES))
        };
        Observation {
            output: self.jobs.iter().map(line).collect(),
            jobs: Some(self.jobs.iter().map(Job::describe).collect()),
            ..Observation::new(id, Status::Completed)
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.jobs.iter().position(|job| job.record.name == name)
    }

    fn find(&mut self, name: &str) -> Result<&mut Job> {
        let job = self.jobs.iter_mut().find(|job| job.record.name == name);
        job.ok_or_else(|| Code::JobNotFound.because(format!("there is no job named `{name}`")))
    }

    fn answer_waiters(&mut self, cx: &mut Context) {
        for waiter in mem::take(&mut self.waiters) {
            let answer = self.find(&waiter.name).and_then(|job| {
                let over = match waiter.until {
                    Until::Exit { deadline } => {
                        !job.is_running() || deadline.is_some_and(|time| time <= Instant::now())
                    }
                    Until::NothingLeft => !job.has_processes(),
                };
                over.then(|| end_of_output(waiter.id, job, &mut cx.spools)).transpose()
            });
            match answer {
                Ok(None) => self.waiters.push(waiter),
                Ok(Some(observation)) => cx.finish(observation),
                Err(error) => cx.fail(waiter.id, error),
            }
        }
    }
}

fn about(id: ActionId, job: &Job) -> Observation {
    let job = job.describe();
    Observation {
        exit_code: job.exit_code,
        log_path: Some(job.log_path.clone()),
        jobs: Some(vec![job]),
        ..Observation::new(id, Status::Completed)
    }
}

fn output(id: ActionId, job: &Job, request: &JobOutput, spools: &mut Spools) -> Result<Observation> {
    let offset = request.offset;
    let end = job.log.end();
    if offset > end {
        return Err(Code::InvalidArgument.because(format!("offset is {offset}, but the job has printed {end} bytes")));
    }
    let max_bytes = request.max_output_bytes.unwrap_or(DEFAULT_OUTPUT_BYTES);
    let stretch = job.log.stretch(offset, max_bytes).map_err(|error| io_error(error, job.log.path()))?;
    // The log was masked as it was written.
    let capture = Capture::new(Mode::Verbatim, InvalidBytes::Replace, Some(MAX_OUTPUT_BYTES), &Masker::default());
    let mut capture = capture.with_spool(spools.new_spool());
    for start in stretch.clone().step_by(READ_BYTES) {
        let piece = job.log.read(start..stretch.end.min(start + READ_BYTES as u64));
        capture.push(&piece.map_err(|error| io_error(error, job.log.path()))?);
    }
    capture.finish();
    let taken = capture.take();
    let dropped = job.log.start().saturating_sub(offset);
    let mut observation = Observation {
        truncated: dropped > 0 || stretch.end < end || taken.truncated,
        next_offset: Some(stretch.end),
        output: taken.text,
        ..about(id, job)
    };
    if dropped > 0 {
        observation.remark(Remark::OutputDropped { bytes: dropped });
    }
    spools.keep(&mut observation, taken.long.map(|text| (Stream::Output, text)).into_iter().collect());
    Ok(observation)
}

fn end_of_output(id: ActionId, job: &Job, spools: &mut Spools) -> Result<Observation> {
    let offset = job.log.end().saturating_sub(LAST_BYTES as u64);
    let observation = output(id, job, &JobOutput { offset, ..JobOutput::default() }, spools)?;
    let status = if job.is_running() { Status::Running } else { Status::Completed };
    Ok(Observation { status, truncated: offset > 0, ..observation })
}

impl Task for Jobs {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, _: &Context) {
        self.jobs.iter().for_each(|job| job.wants(wants));
        wants.wake_at(self.entrypoint.as_ref().and_then(|it| it.restart_at));
        for waiter in &self.waiters {
            if let Until::Exit { deadline } = waiter.until {
                wants.wake_at(deadline);
            }
        }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            Event::Wake(ready) => {
                self.jobs.iter_mut().for_each(|job| job.wake(ready));
                self.restart_entrypoint_if_due(ready, cx);
            }
            Event::StartEntrypoint(wanted) => drop(self.start_entrypoint(wanted, cx)),
            Event::Start(start) => match self.perform(&start, cx) {
                Ok(answer) => answer.into_iter().for_each(|observation| cx.finish(observation)),
                Err(error) => cx.fail(start.id, error),
            },
            Event::Exited(pid, exit) => {
                let Some(job) = self.jobs.iter_mut().find(|job| job.is_led_by(pid)) else { return };
                job.exited(exit.code);
                if job.record.is_entrypoint {
                    self.entrypoint_ended(exit.code, cx);
                }
            }
            Event::Cancel(id) => {
                let cancelled = self.waiters.extract_if(.., |waiter| waiter.id == id);
                cancelled.for_each(|_| cx.finish(Stopped::Cancelled.observation(id)));
            }
            Event::SecretsChanged => self.jobs.iter_mut().for_each(|job| job.hide_new_secrets(&cx.sandbox)),
            _ => {}
        }
        self.answer_waiters(cx);
    }

    fn is_done(&self) -> bool {
        false
    }

    /// An entrypoint runs for as long as its runtime exists, so it is no sign of use.
    fn is_busy(&self) -> bool {
        self.jobs.iter().any(|job| job.has_processes() && !job.record.is_entrypoint)
    }
}
