//! The image's entrypoint, as a job. It runs again in each new container, unless it has finished.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    action::JobStart,
    container::{ENTRYPOINT_JOB, Restart},
    message::Entrypoint,
    observation::{self, JobStatus},
};

use super::{
    Jobs,
    job::{Job, Record},
};
use crate::{context::Context, poll::Ready, saved};

/// Docker's: the pause before a restart doubles from the first to the last, and a run of this long resets it.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const SOUND_RUN: Duration = Duration::from_secs(10);

/// What is wanted of the entrypoint in this life, and how it has fared.
pub struct Supervision {
    wanted: Entrypoint,
    started: Instant,
    restarts: u32,
    pause: Duration,
    pub restart_at: Option<Instant>,
}

/// It is among the shells' state, so the file history restores it and rewinds it with the files that it speaks of.
fn finished_mark(cx: &Context) -> PathBuf {
    saved::scope_dir(&cx.state_dir, None).join(".entrypoint-finished")
}

impl Jobs {
    /// Returns the job if this has started it.
    pub(super) fn start_entrypoint(&mut self, wanted: Entrypoint, cx: &mut Context) -> Option<observation::Job> {
        if self.entrypoint.is_some() {
            return None;
        }
        let command = wanted.argv.join(" ");
        self.entrypoint =
            Some(Supervision { wanted, started: Instant::now(), restarts: 0, pause: FIRST_PAUSE, restart_at: None });
        if finished_mark(cx).exists() {
            return None;
        }
        if self.entrypoint_job().is_none() {
            let record = Record {
                serial: self.next_serial(),
                name: ENTRYPOINT_JOB.into(),
                scope: None,
                request: JobStart { command, ..JobStart::default() },
                status: JobStatus::Running,
                exit_code: None,
                is_entrypoint: true,
            };
            self.jobs.push(Job::unstarted(self.dir.join(ENTRYPOINT_JOB), record, &cx.sandbox));
        }
        self.run_entrypoint(cx);
        self.entrypoint_job().map(|job| job.describe())
    }

    fn entrypoint_job(&mut self) -> Option<&mut Job> {
        self.jobs.iter_mut().find(|job| job.record.is_entrypoint)
    }

    fn run_entrypoint(&mut self, cx: &mut Context) {
        let Some(supervision) = &mut self.entrypoint else { return };
        supervision.started = Instant::now();
        let argv = supervision.wanted.argv.clone();
        if let Some(Err(exit_code)) = self.entrypoint_job().map(|job| job.run_program(&argv, &cx.sandbox)) {
            self.entrypoint_ended(exit_code, cx);
        }
    }

    pub(super) fn entrypoint_ended(&mut self, exit_code: i32, cx: &Context) {
        let Some(supervision) = &mut self.entrypoint else { return };
        let restarts = match supervision.wanted.restart {
            Restart::No => false,
            Restart::Always => true,
            Restart::OnFailure(most) => exit_code != 0 && (most == 0 || supervision.restarts < most),
        };
        if !restarts {
            return drop(saved::write(&finished_mark(cx), b""));
        }
        if supervision.started.elapsed() >= SOUND_RUN {
            supervision.pause = FIRST_PAUSE;
        }
        supervision.restarts += 1;
        supervision.restart_at = Some(Instant::now() + supervision.pause);
        supervision.pause = LONGEST_PAUSE.min(supervision.pause * 2);
    }

    pub(super) fn restart_entrypoint_if_due(&mut self, ready: &Ready, cx: &mut Context) {
        if self.entrypoint.as_mut().and_then(|it| it.restart_at.take_if(|time| ready.reached(*time))).is_some() {
            self.run_entrypoint(cx);
        }
    }

    /// Somebody has stopped it on purpose.
    pub(super) fn give_entrypoint_up(&mut self, cx: &Context) {
        if let Some(supervision) = &mut self.entrypoint {
            supervision.wanted.restart = Restart::No;
            supervision.restart_at = None;
            _ = saved::write(&finished_mark(cx), b"");
        }
    }
}
