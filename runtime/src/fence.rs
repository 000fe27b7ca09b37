//! Keeps a server that may have been replaced from touching its successor's containers.
//!
//! Work behind a fence is polled only while the lease is known to hold. So a server that was frozen in the middle of a
//! step does not finish it when it wakes: the work waits for a renewal, and for ever if none comes.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::{io::AsyncWrite, sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Fence {
    /// Cancelled when the term is over.
    pub over: CancellationToken,
    until: watch::Sender<Instant>,
}

impl Fence {
    pub fn new(until: Instant) -> Self {
        Self { over: CancellationToken::new(), until: watch::Sender::new(until) }
    }

    /// No other server can have the lease before `until`.
    pub fn extend(&self, until: Instant) {
        self.until.send_replace(until);
    }

    fn holds(&self) -> bool {
        Instant::now() < *self.until.borrow() && !self.over.is_cancelled()
    }

    /// Returns once the lease is known to hold.
    pub async fn held(&self) {
        let mut renewals = self.until.subscribe();
        while !self.holds() {
            let _ = renewals.changed().await;
        }
    }

    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> T {
        let mut gate = self.gate();
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            ready!(gate.poll_open(context));
            work.as_mut().poll(context)
        })
        .await
    }

    pub fn guard_writer<W: AsyncWrite + Unpin>(&self, writer: W) -> impl AsyncWrite + use<W> {
        GuardedWriter { gate: self.gate(), writer }
    }

    fn gate(&self) -> Gate {
        Gate { fence: self.clone(), waiting: None }
    }
}

struct Gate {
    fence: Fence,
    waiting: Option<BoxFuture<'static, ()>>,
}

impl Gate {
    fn poll_open(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while !self.fence.holds() {
            let fence = self.fence.clone();
            ready!(self.waiting.get_or_insert_with(|| async move { fence.held().await }.boxed()).poll_unpin(context));
            self.waiting = None;
        }
        Poll::Ready(())
    }
}

struct GuardedWriter<W> {
    gate: Gate,
    writer: W,
}

impl<W: AsyncWrite + Unpin> AsyncWrite for GuardedWriter<W> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.gate.poll_open(context));
        Pin::new(&mut self.writer).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.gate.poll_open(context));
        Pin::new(&mut self.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::poll;
    use tokio::{io::AsyncWriteExt, sync::oneshot};

    use super::*;

    #[tokio::test]
    async fn work_stops_half_way_when_the_lease_lapses_and_goes_on_only_if_it_is_renewed() {
        let later = Instant::now() + Duration::from_secs(3600);
        let (fence, (go, half_way)) = (Fence::new(later), oneshot::channel());
        let mut work = pin!(fence.guard(half_way));
        assert!(poll!(&mut work).is_pending());
        fence.extend(Instant::now());
        go.send(()).unwrap();
        assert!(poll!(&mut work).is_pending());
        fence.extend(later);
        work.await.unwrap();

        fence.over.cancel();
        fence.extend(later);
        assert!(fence.guard_writer(Vec::new()).write_all(b"late").now_or_never().is_none());
    }
}
