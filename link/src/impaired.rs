use std::io;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::sim::{Conditions, Path};
use crate::{Batch, Datagrams, Inbox, Link, Timer, Timestamp};

/// Sends through a simulated [`Path`] first, in real time. Wrap both ends to impair both ways.
#[derive(Debug)]
pub struct Impaired<L> {
    shared: Arc<Shared<L>>,
    task: AbortHandle,
}

#[derive(Debug)]
struct Shared<L> {
    link: L,
    path: Mutex<(Path, Batch)>,
    timer: Timer,
}

impl<L: Link> Impaired<L> {
    /// Wraps `link`.
    pub fn new(link: L, conditions: Conditions, seed: u64) -> io::Result<Self> {
        let path = Mutex::new((Path::new(conditions, seed), Batch::default()));
        let shared = Arc::new(Shared { link, path, timer: Timer::new()? });
        let task = crate::runtime()?.spawn({
            let shared = Arc::clone(&shared);
            async move {
                loop {
                    shared.timer.expired().await;
                    shared.pass_on(|_| ());
                }
            }
        });
        Ok(Self { shared, task: task.abort_handle() })
    }
}

impl<L: Link> Shared<L> {
    /// Lets `change` at the path, and then sends what has come out of it.
    fn pass_on(&self, change: impl FnOnce(&mut Path)) {
        let (path, batch) = &mut *self.path.lock();
        change(path);
        let flush = |batch: &mut Batch| {
            // What the socket will not take is lost, as it would be further along.
            let _ = self.link.send(batch.datagrams());
            batch.clear();
        };
        let now = Timestamp::now();
        while let Some(datagram) = path.take_arrived(now) {
            if !batch.fits(datagram.len()) {
                flush(batch);
            }
            batch.push(|out| out.extend_from_slice(&datagram));
        }
        flush(batch);
        self.timer.set(path.next_arrival());
    }
}

impl<L: Link> Link for Impaired<L> {
    fn datagram_sizes(&self) -> RangeInclusive<usize> {
        self.shared.link.datagram_sizes()
    }

    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
        let now = Timestamp::now();
        self.shared.pass_on(|path| datagrams.iter().for_each(|datagram| path.send(now, datagram)));
        Ok(())
    }

    fn listen(&self, inbox: Weak<dyn Inbox>) {
        self.shared.link.listen(inbox);
    }
}

impl<L> Drop for Impaired<L> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
