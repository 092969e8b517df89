//! How datagrams get from one end of a session to the other: for real, or in simulation.
//!
//! Protocol logic lives in [`Machine`]s, which know no socket and no clock. A [`Driver`] runs one
//! on tokio over a [`Link`], such as those that a UDP [`Endpoint`] hands out. A
//! [`Simulation`](sim::Simulation) runs a pair of them over a seeded, faulty network on a virtual
//! clock, where an hour passes in a second or two. Links can be wrapped: [`Authenticated`] keeps
//! out forged datagrams, and [`Impaired`] makes a good path bad.
//!
//! Sockets, timers and drivers live on the tokio runtime that they are made in. Where there is
//! none, they live on the [`background_runtime`].
//!
//! ```
//! use castflow_link::{Endpoint, Link};
//!
//! let receiving = Endpoint::bind("127.0.0.1:0".parse().unwrap())?;
//! let sending = Endpoint::bind("127.0.0.1:0".parse().unwrap())?;
//! let (to_receiver, from_sender) = (sending.connect(receiving.local_addr()), receiving.accept());
//! assert_eq!(to_receiver.datagram_sizes(), 1232..=1472);
//! # Ok::<(), std::io::Error>(())
//! ```

mod arrival;
mod authenticated;
mod batch;
mod driver;
mod endpoint;
mod impaired;
mod readable;
mod routes;
mod runtime;
pub mod sim;
mod timer;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Weak;

use bytes::Bytes;

pub use authenticated::{Authenticated, LinkSecret, Liveness, Rejected, Rejections};
pub use batch::{Batch, Datagrams};
pub use driver::Driver;
pub use endpoint::{Endpoint, Peer, UdpLink};
pub use impaired::Impaired;
pub use runtime::background_runtime;
use runtime::runtime;
pub use timer::Timer;
pub use tracing_flow_core::{Side, Timestamp};

/// The UDP payload that any path carries: IPv6's minimum MTU of 1280, less its headers.
pub const SAFE_DATAGRAM: usize = 1232;

/// A way to exchange datagrams with one peer.
pub trait Link: Send + Sync + 'static {
    /// From the size that any path carries, to the largest that is worth trying.
    fn datagram_sizes(&self) -> RangeInclusive<usize>;

    /// Sends without blocking. After [`io::ErrorKind::WouldBlock`] the caller tries again; any
    /// other error counts as loss on the way.
    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()>;

    /// Delivers what arrives to `inbox` from now on, on the thread that reads the socket.
    fn listen(&self, inbox: Weak<dyn Inbox>);
}

impl Link for Box<dyn Link> {
    fn datagram_sizes(&self) -> RangeInclusive<usize> {
        (**self).datagram_sizes()
    }

    fn send(&self, datagrams: Datagrams<'_>) -> io::Result<()> {
        (**self).send(datagrams)
    }

    fn listen(&self, inbox: Weak<dyn Inbox>) {
        (**self).listen(inbox);
    }
}

/// Where a [`Link`] delivers.
pub trait Inbox: Send + Sync {
    /// Takes datagrams that arrived together. Returns whether any was meant for it.
    ///
    /// `now` is when they arrived, by the kernel's account where it gives one. They may have
    /// waited since, so it can lie before times that the inbox has had from elsewhere.
    fn receive(&self, now: Timestamp, datagrams: &mut dyn Iterator<Item = &[u8]>) -> bool;

    /// Sends any replies. It follows `receive`, once whoever that woke has had a turn.
    fn reply(&self);
}

/// One end of a protocol, without I/O: datagrams and the time go in, datagrams come out.
pub trait Machine: Send + 'static {
    /// Takes one datagram. Returns whether it was meant for this machine.
    fn receive(&mut self, now: Timestamp, datagram: &[u8]) -> bool;

    /// Does what is due at `now`, and puts the next datagrams into the empty `batch`.
    ///
    /// Call it after any other call that changes the machine, and at its deadline, each time
    /// until it leaves the batch empty.
    fn transmit(&mut self, now: Timestamp, batch: &mut Batch);

    /// When it next has something to do, if nothing happens before.
    fn deadline(&self) -> Option<Timestamp>;

    /// Whether anything that a caller may be waiting for has happened since this was last asked.
    fn take_news(&mut self) -> bool;

    /// The embedder's buffers that it no longer needs. Their destructors are the embedder's code,
    /// so a driver drops them only once it has let go of the machine.
    fn take_released(&mut self) -> Vec<Bytes> {
        Vec::new()
    }

    /// Ends the session, and with it every frame that is still under way.
    fn close(&mut self, now: Timestamp);
}
