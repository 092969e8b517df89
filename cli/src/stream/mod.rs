//! The commands that stream, and what they have in common.

pub(crate) mod demo;
mod options;
mod output;
mod progress;
pub(crate) mod receive;
pub(crate) mod send;

use std::io;

use castflow::Interrupt;
use tokio::runtime::Builder;

/// Has Ctrl-C raise `stop`, and a second one give up on ending cleanly. A thread of its own listens,
/// so that this works whatever the others wait for.
fn stop_on_signal(stop: Interrupt) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let mut interrupted = {
        let _inside = runtime.enter();
        interruptions()?
    };
    let listen = async move {
        interrupted.recv().await;
        stop.raise();
        interrupted.recv().await;
        std::process::exit(130)
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(listen))?;
    Ok(())
}

/// Ctrl-C, or a service manager's request to end.
#[cfg(unix)]
fn interruptions() -> io::Result<Interruptions> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Interruptions([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
}

#[cfg(unix)]
struct Interruptions([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Interruptions {
    async fn recv(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
use tokio::signal::windows::ctrl_c as interruptions;
