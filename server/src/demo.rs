//! `lifeboat demo`: a real server on a scratch directory, driven over HTTP, while its container is killed, removed and wiped.

use std::time::Instant;

use anyhow::{Context, ensure};
use lifeboat_http::EngineKind;
use lifeboat_protocol::{ActionId, Observation, RuntimeId, Status, api::Rewound};
use lifeboat_runtime::engine::Owner;
use serde_json::{Value, json};

use super::{scratch::Scratch, serve};
use crate::{app, config::Config};

pub async fn demo(mut config: Config) -> anyhow::Result<()> {
    let stop = serve::stop_signal()?;
    if config.engine != EngineKind::Local
        && let Err(error) = async { anyhow::Ok(app::engine(&config, "demo")?.version().await?) }.await
    {
        println!("No Docker engine answers ({error}).");
        config.engine = EngineKind::Local;
    }
    if config.engine == EngineKind::Local {
        println!("Using the local engine: the sandbox is a plain process, with no isolation.\n");
    }
    let show = Scratch::start(config).await?;
    let played = tokio::select! {
        played = show.play() => played,
        () = stop => Err(anyhow::anyhow!("interrupted")),
    };
    show.clean_up().await?;
    played?;
    println!("Everything that the demo made has been removed. Next: lifeboat serve");
    Ok(())
}

impl Scratch {
    async fn play(&self) -> anyhow::Result<()> {
        let engine = self.app.core.runtimes.engine();
        println!("1. A conversation starts, with a container of its own.");
        let conversation: Value = self.post("/api/conversations", json!({"runtime": {}})).await?;
        let actions = format!("/api/conversations/{}/actions", conversation["id"].as_str().context("no id")?);
        let runtime =
            self.app.core.runtimes.get(serde_json::from_value::<RuntimeId>(conversation["runtime_id"].clone())?)?;
        let container = || runtime.record().container.clone();
        println!("   container {:.12}", container());
        self.run(&actions, "mkdir voyage && cd voyage && export CREW=7 && echo 'day 1: set sail' > log").await?;

        println!("\n2. The container is killed in the middle of a command.");
        let kill = async {
            let probe = json!({"kind": "run", "shell": "lookout", "command": "until grep -q storm voyage/log; do sleep 0.1; done"});
            self.post::<Observation>(&actions, probe).await?;
            runtime.steps().await?;
            anyhow::Ok(engine.kill(&container()).await?)
        };
        let storm = self.run(&actions, "echo 'the storm begins'; echo 'day 2: a storm' >> log; sleep 600");
        let (cut_off, ()) = tokio::try_join!(storm, kill)?;
        ensure!(cut_off.status == Status::Interrupted, "the command was not reported as interrupted");
        self.check(&actions, "The command was not run again, and the shell is as it was.").await?;

        println!("\n3. The container is removed altogether.");
        // An action is saved while a model thinks. There is none here, so each scene waits for the last one's step.
        runtime.steps().await?;
        engine.remove_container(&container()).await?;
        self.check(&actions, "The work goes on.").await?;
        println!("   new container {:.12}", container());

        println!("\n4. The container is stopped, and the engine is wiped: it goes, and its volumes with it.");
        // The recovery of a running one would take the volumes before they could be removed.
        runtime.stop().await?;
        engine.remove(Owner::Runtime(runtime.id())).await?;
        let sound = self.check(&actions, "Every file came back from the history.").await?;

        println!("\n5. A wrong turn is taken back.");
        runtime.steps().await?;
        self.run(&actions, "cd .. && rm -rf voyage").await?;
        println!("   rewind to the step before");
        self.post::<Rewound>(&format!("/api/runtimes/{}/rewind", runtime.id()), json!({"action_id": sound})).await?;
        self.check(&actions, "The files are back, and the shell with them.\n").await?;
        Ok(())
    }

    async fn check(&self, actions: &str, moral: &str) -> anyhow::Result<ActionId> {
        let seen = self.run(actions, r#"echo "crew of $CREW in ${PWD##*/}"; cat log"#).await?;
        ensure!(seen.output == "crew of 7 in voyage\nday 1: set sail\nday 2: a storm\n", "something was lost");
        println!("   {moral}");
        Ok(seen.action_id)
    }

    async fn run(&self, actions: &str, command: &str) -> anyhow::Result<Observation> {
        println!("   $ {command}");
        let started = Instant::now();
        let observation: Observation = self.post(actions, json!({"kind": "run", "command": command})).await?;
        observation.output.lines().for_each(|line| println!("     {line}"));
        observation.notice().lines().for_each(|line| println!("     {line}"));
        let status = serde_json::to_value(observation.status)?;
        println!("     ({} in {} ms)", status.as_str().unwrap_or_default(), started.elapsed().as_millis());
        Ok(observation)
    }
}
