//! The commands that stream, and what they have in common.

pub(crate) mod demo;
mod options;
mod output;
pub(crate) mod receive;
pub(crate) mod send;

use std::io;

use castflow_demo_embedder::Stop;
use tokio::runtime::{Builder, Runtime};

/// A runtime on which Ctrl-C requests `stop`, and a second one gives up on ending cleanly.
fn runtime(stop: Stop) -> io::Result<Runtime> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let mut interrupted = {
        let _inside = runtime.enter();
        interruptions()?
    };
    runtime.spawn(async move {
        interrupted.recv().await;
        stop.request();
        interrupted.recv().await;
        std::process::exit(130);
    });
    Ok(runtime)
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
