use std::io;

use tokio::io::Interest;

/// A socket that tokio watches for reading.
///
/// tokio's own `UdpSocket` is watched for writing too, which wakes the thread each time a
/// datagram has left. Unix lets that be left out.
#[derive(Debug)]
pub(crate) struct Readable(Watched);

#[cfg(all(unix, not(castflow_portable)))]
type Watched = tokio::io::unix::AsyncFd<std::net::UdpSocket>;

#[cfg(not(all(unix, not(castflow_portable))))]
type Watched = tokio::net::UdpSocket;

#[cfg(all(unix, not(castflow_portable)))]
impl Readable {
    #[expect(deprecated, reason = "an owned socket stays open, which is all that it needs")]
    pub(crate) fn new(socket: std::net::UdpSocket) -> io::Result<Self> {
        Watched::with_interest(socket, Interest::READABLE).map(Self)
    }

    /// Calls `read`, whose [`io::ErrorKind::WouldBlock`] says that nothing is left.
    pub(crate) fn try_read(&self, read: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.0.try_io(Interest::READABLE, |_| read())
    }
}

#[cfg(not(all(unix, not(castflow_portable))))]
impl Readable {
    pub(crate) fn new(socket: std::net::UdpSocket) -> io::Result<Self> {
        Watched::from_std(socket).map(Self)
    }

    pub(crate) fn try_read(&self, read: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        self.0.try_io(Interest::READABLE, read)
    }
}

impl Readable {
    pub(crate) fn socket(&self) -> &Watched {
        &self.0
    }

    /// Whether something is known to have arrived.
    pub(crate) fn has_more(&self) -> bool {
        self.try_read(|| Ok(())).is_ok()
    }

    pub(crate) async fn wait(&self) -> io::Result<()> {
        self.0.readable().await.map(drop)
    }
}
