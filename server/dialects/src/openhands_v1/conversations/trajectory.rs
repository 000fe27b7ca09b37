//! A conversation as a zip, laid out as the agent server stores one. It holds no key.

use std::io;

use axum::{body::Body, response::Response};
use futures::TryStreamExt;
use lifeboat_http::{Caller, Path, Reply};
use lifeboat_protocol::ConversationId;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{
    info::{ConversationInfo, Detail},
    project::project,
};
use crate::{openhands_v1::workspace::files::attachment, zips::written_by};

pub async fn download(caller: Caller, Path(id): Path<ConversationId>) -> Reply<Response> {
    let conversation = caller.conversation(id).await?;
    let snapshot = conversation.snapshot();
    let last_seq = snapshot.last_seq;
    let state = ConversationInfo::new(&caller.app, snapshot, Detail { include_skills: true });
    let folder = id.0.simple();
    let tasks = tokio::runtime::Handle::current();
    let zip = written_by(move |output| {
        let mut zip = ZipWriter::new_stream(output);
        zip.start_file(format!("{folder}/base_state.json"), SimpleFileOptions::default())?;
        io::Write::write_all(&mut zip, &serde_json::to_vec_pretty(&state)?)?;
        let mut events = Box::pin(conversation.read(0));
        let mut numbers = 0..;
        while let Some(event) = tasks.block_on(events.try_next()).map_err(io::Error::other)?
            && event.seq <= last_seq
        {
            for (event, number) in project(event).into_iter().zip(&mut numbers) {
                let name = format!("{folder}/events/event-{number:05}-{}.json", event.id);
                zip.start_file(name, SimpleFileOptions::default())?;
                io::Write::write_all(&mut zip, &serde_json::to_vec(&event)?)?;
            }
        }
        zip.finish()?;
        Ok(())
    });
    Ok(attachment(&format!("{folder}.zip"), "application/zip", Body::from_stream(zip)))
}
