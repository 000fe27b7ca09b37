//! Whole files and whole listings, for callers whose protocol cannot say "there is more" or "send it again".

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use lifeboat_protocol::{
    Action, Code, Result,
    action::{List, Write},
    limits::MAX_RESULTS,
    message::PipeTarget,
    observation::Entry,
};
use lifeboat_runtime::Runtime;

use crate::{
    steps::{Steps, failed_with, succeeded},
    target::Target,
};

/// Through a sandbox that keeps dying.
const TRIES: u32 = 3;

/// A file's bytes. It is no action, so nothing of it is stored, and no secret is masked.
pub async fn read(target: &Target, path: &str, max_bytes: usize) -> Result<Vec<u8>> {
    let too_large = || Code::FileTooLarge.because(format!("{path} is larger than {max_bytes} bytes"));
    let file = PipeTarget::ReadFile { path: path.to_owned(), user: None };
    let mut pipe = target.runtime.open_pipe(target.scope(), file).await?;
    if pipe.size.is_some_and(|size| size > max_bytes as u64) {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    // The next action brings the container back, so a broken transfer need not end a run.
    while let Some(chunk) = pipe.reader.try_next().await.map_err(|error| Code::CutOff.because(error))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > max_bytes {
            return Err(too_large());
        }
    }
    Ok(bytes)
}

/// What a script of ours prints that only reads. It is no action either, and is run again if the sandbox dies.
pub async fn script_output(target: &Target, script: &str, arguments: &[&str], max_bytes: usize) -> Result<Vec<u8>> {
    let once = async || {
        let mut pipe = target.runtime.open_pipe(target.scope(), script_process(script, arguments)).await?;
        let mut printed = Vec::new();
        while let Some(chunk) = pipe.reader.try_next().await? {
            printed.extend_from_slice(&chunk);
            if printed.len() > max_bytes {
                return Err(Code::TooLarge.because(format!("there are more than {max_bytes} bytes to read")));
            }
        }
        Ok(printed)
    };
    let mut tries = 1;
    loop {
        match once().await {
            Err(error) if error.code == Code::RuntimeDisconnected && tries < TRIES => tries += 1,
            outcome => return outcome,
        }
    }
}

/// A caller's text reaches the script only as `arguments`, never as code.
pub(crate) fn script_process(script: &str, arguments: &[&str]) -> PipeTarget {
    let argv = ["/bin/sh", "-c", script, "sh"].iter().chain(arguments).map(|word| (*word).to_owned()).collect();
    PipeTarget::Process { argv, env: Default::default(), cwd: Some("/".into()), activated: false }
}

/// A file is replaced whole, so a write that was cut off is finished by making it again.
pub async fn write(steps: &Steps, write: Write) -> Result<()> {
    let write = Action::Write(write);
    let mut written = steps.unseen("write", write.clone()).await?;
    if failed_with(&written, Code::CutOff) {
        written = steps.unseen("write again", write).await?;
    }
    succeeded(&written)
}

/// Every entry, or an error.
pub async fn list_whole(steps: &Steps, list: List) -> Result<Vec<Entry>> {
    let listed = steps.unseen("list", Action::List(List { limit: Some(MAX_RESULTS), ..list })).await?;
    succeeded(&listed)?;
    let entries = listed.entries.clone().unwrap_or_default();
    if listed.truncated {
        return Err(Code::TooLarge.because(format!("the folder has more than {} entries to list", entries.len())));
    }
    Ok(entries)
}

/// `contents` gives the bytes from their start, once for each try.
pub async fn upload<S>(runtime: &Runtime, target: PipeTarget, contents: impl Fn() -> Result<S>) -> Result<()>
where
    S: Stream<Item = Result<Bytes>>,
{
    let mut tries = 1;
    loop {
        let pipe = runtime.open_pipe(None, target.clone()).await?;
        match pipe.upload(contents()?).await {
            Err(error) if error.code == Code::RuntimeDisconnected && tries < TRIES => tries += 1,
            outcome => return outcome,
        }
    }
}
