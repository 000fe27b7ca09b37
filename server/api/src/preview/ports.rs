//! The ports that a preview could reach.

use std::collections::BTreeSet;

use lifeboat_core::{files, target::Target};
use lifeboat_http::{Caller, Json, Path, Reply};
use lifeboat_protocol::{RuntimeId, api::ListeningPorts};

/// The local address of each socket that listens.
const SCRIPT: &str = r#"for table in /proc/net/tcp /proc/net/tcp6; do
    [ -r $table ] && while read -r _ address _ state _; do [ "$state" = 0A ] && echo "$address"; done <$table
done
exit 0"#;
/// 127.0.0.11, where Docker answers a container's questions for names.
const ENGINES_RESOLVER: &str = "0B00007F";

pub async fn list_ports(caller: Caller, Path(id): Path<RuntimeId>) -> Reply<Json<ListeningPorts>> {
    let printed = files::script_output(&Target::runtime(caller.runtime(id)?), SCRIPT, &[], 4 << 20).await?;
    let port = |address: &str| {
        let (_, port) = address.split_once(':').filter(|(host, _)| *host != ENGINES_RESOLVER)?;
        u16::from_str_radix(port, 16).ok()
    };
    let ports: BTreeSet<_> = String::from_utf8_lossy(&printed).lines().filter_map(port).collect();
    Ok(Json(ListeningPorts { ports: ports.into_iter().collect() }))
}
