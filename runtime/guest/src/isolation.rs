//! Finds out whether a pod's network is closed. Kubernetes takes any NetworkPolicy, but only some network plugins
//! enforce one, and those only a moment after the pod has started.
//!
//! The test is a connection to the API server's Service, whose address every pod is given. Nothing is sent over it.

use std::{
    env, io,
    net::{SocketAddr, TcpStream},
    thread,
    time::{Duration, Instant},
};

/// Within a cluster, a connection that takes longer has been dropped.
const CONNECT: Duration = Duration::from_millis(500);
/// One lost packet proves nothing.
const FAILURES_IN_A_ROW: usize = 2;
/// For the plugin to catch up with a new pod.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(200);

/// For a pod that a policy lets out. If even that gets nowhere, another's failure to would prove nothing.
pub fn await_open() -> io::Result<()> {
    wait_until(true, "a pod that may reach everything cannot reach the API server, so isolation cannot be tested")
}

/// Returns once the pod gets nowhere.
pub fn await_closed() -> io::Result<()> {
    wait_until(false, "the cluster's network plugin does not enforce NetworkPolicy, so `network` cannot be restricted")
}

fn wait_until(is_open: bool, otherwise: &str) -> io::Result<()> {
    let address = api_server().ok_or_else(|| io::Error::other("the pod was not told where the API server is"))?;
    let began = Instant::now();
    while (0..FAILURES_IN_A_ROW).any(|_| TcpStream::connect_timeout(&address, CONNECT).is_ok()) != is_open {
        if began.elapsed() > PATIENCE {
            return Err(io::Error::other(otherwise));
        }
        thread::sleep(PAUSE);
    }
    Ok(())
}

fn api_server() -> Option<SocketAddr> {
    let host = env::var("KUBERNETES_SERVICE_HOST").ok()?.parse().ok()?;
    Some(SocketAddr::new(host, env::var("KUBERNETES_SERVICE_PORT").ok()?.parse().ok()?))
}
