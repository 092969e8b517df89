//! All that a run writes to standard error while it lasts. One thread does that, so a terminal that
//! blocks holds up nothing else.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use castflow::Status;
use castflow::analysis::Analysis;
use indicatif::{ProgressBar, ProgressStyle};

use crate::console::say;

const INTERVAL: Duration = Duration::from_millis(500);

/// How many messages may wait for a blocked terminal. Later ones are dropped.
const BACKLOG: usize = 1024;

enum Message {
    Line(String),
    Watch(Watched),
}

pub(super) struct Progress {
    messages: mpsc::SyncSender<Message>,
    thread: JoinHandle<()>,
}

impl Progress {
    /// Keeps a line of live figures on the terminal, if there is one, for a run of `length`.
    pub(super) fn start(analysis: Analysis, length: Option<Duration>) -> anyhow::Result<Self> {
        let (bar, template) = match length {
            Some(length) => (ProgressBar::new(length.as_millis() as u64), "{bar:20} {wide_msg}"),
            None => (ProgressBar::no_length(), "{spinner} {wide_msg}"),
        };
        let bar = bar.with_style(ProgressStyle::with_template(template)?);
        let (messages, queued) = mpsc::sync_channel(BACKLOG);
        let thread = std::thread::Builder::new().name("progress".into());
        Ok(Self { messages, thread: thread.spawn(move || write(&queued, &bar, &analysis))? })
    }

    pub(super) fn say(&self, line: String) {
        _ = self.messages.try_send(Message::Line(line));
    }

    pub(super) fn watch(
        &self,
        name: String,
        timeout: Duration,
        status: impl Fn() -> Status + Send + 'static,
    ) {
        let watched = Watched { name, timeout, status: Box::new(status), last: Status::Connected };
        _ = self.messages.try_send(Message::Watch(watched));
    }

    /// Waits until all has been written, and clears the line of figures.
    pub(super) fn finish(self) {
        drop(self.messages);
        _ = self.thread.join();
    }
}

fn write(messages: &mpsc::Receiver<Message>, bar: &ProgressBar, analysis: &Analysis) {
    let (mut peers, mut due) = (Vec::new(), Instant::now() + INTERVAL);
    let say = |line| bar.suspend(|| say(line));
    loop {
        match messages.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(Message::Line(line)) => say(line),
            Ok(Message::Watch(peer)) => peers.push(peer),
            Err(RecvTimeoutError::Disconnected) => return bar.finish_and_clear(),
            Err(RecvTimeoutError::Timeout) => {
                due = Instant::now() + INTERVAL;
                peers.iter_mut().filter_map(Watched::news).for_each(say);
                peers.retain(|peer| peer.last != Status::Ended);
                if io::stderr().is_terminal() {
                    bar.set_position(bar.elapsed().as_millis() as u64);
                    let wait = peers.iter().find_map(Watched::wait);
                    bar.set_message(wait.unwrap_or_else(|| live_figures(analysis)));
                }
            }
        }
    }
}

/// A peer whose absences are shown.
struct Watched {
    name: String,
    timeout: Duration,
    status: Box<dyn Fn() -> Status + Send>,
    last: Status,
}

impl Watched {
    /// A line on what has changed since the last look.
    fn news(&mut self) -> Option<String> {
        let (name, limit) = (&self.name, self.timeout.as_secs());
        match (std::mem::replace(&mut self.last, (self.status)()), self.last) {
            (Status::Connected | Status::Reconnecting(_), Status::Silent(_)) => {
                Some(format!("Nothing is heard from {name}. Waiting for up to {limit} s."))
            }
            (Status::Connected | Status::Silent(_), Status::Reconnecting(_)) => {
                Some(format!("Reconnecting to {name}, which is restarting, for up to {limit} s."))
            }
            (Status::Silent(wait) | Status::Reconnecting(wait), Status::Connected) => {
                Some(format!("In touch with {name} again, after {} s.", wait.as_secs()))
            }
            _ => None,
        }
    }

    fn wait(&self) -> Option<String> {
        let (Status::Silent(wait) | Status::Reconnecting(wait)) = self.last else { return None };
        Some(format!(
            "waiting for {}: {} of {} s",
            self.name,
            wait.as_secs(),
            self.timeout.as_secs()
        ))
    }
}

pub(super) fn live_figures(analysis: &Analysis) -> String {
    let Some(video) = analysis.live_video() else { return "waiting for the first figures".into() };
    let millis = |span: Option<Duration>| {
        span.map_or("unknown".into(), |span| format!("{:.1} ms", span.as_secs_f64() * 1e3))
    };
    let (latency, delay) = (millis(video.latency), millis(video.frames_delay));
    format!("latency {latency}, frames delay {delay}, {} frames played", video.frames.played)
}
