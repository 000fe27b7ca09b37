//! What PostgreSQL and a standby add to an action.

use lifeboat_tests::{Replicas, Result, Sandbox, TestServer, json};

use crate::{
    measure::{echo, medians, timed},
    row::{Row, Target},
};

const ROUNDS: usize = 1000;

pub async fn postgres() -> Result<Vec<Row>> {
    let alone = TestServer::docker().start().await?;
    let replicas = Replicas::start(TestServer::docker()).await?;
    let on_sqlite = alone.conversation(json!({})).await?;
    let direct = replicas.holder.conversation(json!({})).await?;
    let forwarded = Sandbox { api: replicas.standby.api.clone(), ..direct.clone() };
    let round =
        async || Ok([timed(echo(&on_sqlite)).await?, timed(echo(&direct)).await?, timed(echo(&forwarded)).await?]);
    let [on_sqlite, direct, forwarded] = medians(ROUNDS, round).await?;
    Ok(vec![
        Row::new("`echo` on PostgreSQL, p50", Target::Within(3.0), direct).beside("on SQLite", on_sqlite),
        Row::new("`echo` through a standby, p50", Target::Within(2.0), forwarded).beside("at the holder", direct),
    ])
}
