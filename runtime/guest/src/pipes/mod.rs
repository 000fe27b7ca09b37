//! Byte streams between the server and something in the sandbox: a child, a terminal, a port or a client of the proxy.

mod child;
mod duplex;
pub mod egress;
mod flow;
mod follower;
mod port;
mod terminal;

use lifeboat_protocol::{
    Code, Result, Scope,
    limits::OPEN_PIPES,
    message::{PipeId, PipeTarget},
};

use crate::{
    context::Context,
    task::{Resting, Task},
};

pub fn open(
    id: PipeId,
    scope: Scope,
    target: PipeTarget,
    others: usize,
    resting: &[Resting],
    cx: &mut Context,
) -> Result<Box<dyn Task>> {
    Ok(match target {
        PipeTarget::Terminal(_) | PipeTarget::Port { .. } | PipeTarget::Watch { .. } if others >= OPEN_PIPES => {
            let full = format!("the runtime has {OPEN_PIPES} terminals, connections, watches and transfers open");
            return Err(Code::AtCapacity.because(full));
        }
        PipeTarget::Terminal(size) => Box::new(terminal::Terminal::open(id, scope, size, cx)?),
        PipeTarget::Port { port, shared_network } => Box::new(port::Connection::open(id, port, shared_network)?),
        PipeTarget::Egress => Box::new(egress::Outgoing::await_next(id, cx)?),
        PipeTarget::ProcessOutput { pid, offset } => Box::new(follower::Follower::open(id, pid, offset, cx)?),
        target => Box::new(child::ChildPipe::open(id, scope, target, resting, cx)?),
    })
}
