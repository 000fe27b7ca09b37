//! The engines, on a real Docker and on real processes. Without Docker: `cargo test -- --skip docker::`.
#![allow(clippy::unwrap_used)]

mod docker;
mod local;

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use lifeboat_protocol::{
    RuntimeId,
    frame::{Decoder, Frame, encode_message},
    message::{FromGuest, Hello, ToGuest, VERSION, Welcome},
    state::RuntimeSpec,
};
use lifeboat_runtime::engine::{Connection, ContainerPlan, Engine, Guest, Layout, Options, Purpose};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use uuid::Uuid;

/// Only reached by a test that has failed.
const DEADLINE: Duration = Duration::from_secs(180);

fn new_id<T: From<Uuid>>() -> T {
    Uuid::new_v4().into()
}

fn options() -> Options {
    Options { instance: Uuid::new_v4().to_string(), guest: Guest::embedded(lifeboat_guest_binary::PROGRAM) }
}

/// Runs a test, and removes what it made whether or not it passes.
async fn tidily(engine: &dyn Engine, test: impl Future<Output = ()>) {
    let outcome = AssertUnwindSafe(tokio::time::timeout(DEADLINE, test)).catch_unwind().await;
    for owner in engine.owners().await.unwrap() {
        engine.remove(owner).await.unwrap();
    }
    engine.shutdown().await;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).expect("the test ran out of time");
    assert_eq!(engine.owners().await.unwrap(), []);
}

struct Sandbox<'a> {
    engine: &'a dyn Engine,
    id: RuntimeId,
    spec: RuntimeSpec,
    layout: Layout,
    container: String,
}

impl<'a> Sandbox<'a> {
    async fn new(engine: &'a dyn Engine, image: &str, spec: RuntimeSpec) -> Self {
        let id = new_id();
        Self::on(engine, id, engine.prepare(id, image, &spec).await.unwrap(), spec).await
    }

    async fn on(engine: &'a dyn Engine, id: RuntimeId, layout: Layout, spec: RuntimeSpec) -> Self {
        let plan = ContainerPlan {
            runtime: id,
            image: &layout.image,
            layout: &layout,
            spec: &spec,
            membership: None,
            purpose: Purpose::First,
        };
        let created = engine.create(plan).await.unwrap();
        assert!(!created.workspace_lost);
        engine.start(&created.container).await.unwrap();
        Self { engine, id, spec, layout, container: created.container }
    }

    /// Leaves the new container stopped. Answers whether the workspace was lost.
    async fn replace(&mut self, image: &str) -> bool {
        let plan = ContainerPlan {
            membership: None,
            runtime: self.id,
            image,
            layout: &self.layout,
            spec: &self.spec,
            purpose: Purpose::Replace(&self.container),
        };
        let created = self.engine.create(plan).await.unwrap();
        self.container = created.container;
        self.engine.keep_only(self.id, &self.container).await.unwrap();
        created.workspace_lost
    }

    async fn start(&self) {
        self.engine.start(&self.container).await.unwrap();
    }

    async fn greet(&self) -> (Link, Welcome) {
        self.greet_on(self.engine.attach(&self.container).await.unwrap()).await
    }

    async fn greet_on(&self, connection: Connection) -> (Link, Welcome) {
        let mut link = Link { connection, decoder: Decoder::default() };
        let nonce = rand::random();
        let Layout { working_dir, user, new_paths, .. } = self.layout.clone();
        let env = self.spec.env.clone();
        link.send(ToGuest::Hello(Hello {
            authorities: None,
            version: VERSION,
            nonce,
            working_dir,
            user,
            env,
            new_paths,
            ..Hello::default()
        }))
        .await;
        loop {
            match link.receive().await {
                FromGuest::Welcome(welcome) if welcome.nonce == nonce => return (link, welcome),
                _ => {}
            }
        }
    }
}

struct Link {
    connection: Connection,
    decoder: Decoder,
}

impl Link {
    async fn send(&mut self, message: ToGuest) {
        let mut frame = Vec::new();
        encode_message(&message, &mut frame);
        self.connection.writer.write_all(&frame).await.unwrap();
    }

    async fn receive(&mut self) -> FromGuest {
        loop {
            let byte = [self.connection.reader.read_u8().await.unwrap()];
            if let Some(Ok(Frame::Message(message))) = self.decoder.next(&mut &byte[..]) {
                return message;
            }
        }
    }
}
