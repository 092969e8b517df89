use std::io;

use crate::Timestamp;

/// A deadline that any thread can move and one task awaits.
///
/// On Linux it is a timerfd, which wakes about 50 µs late where tokio's timer wakes 1 ms late.
/// Elsewhere it is tokio's timer.
#[derive(Debug)]
pub struct Timer(platform::Timer);

impl Timer {
    /// A timer with no deadline.
    pub fn new() -> io::Result<Self> {
        let runtime = crate::runtime()?;
        let _inside = runtime.enter();
        platform::Timer::new().map(Self)
    }

    /// Replaces the deadline.
    pub fn set(&self, deadline: Option<Timestamp>) {
        self.0.set(deadline);
    }

    /// Waits until a deadline has passed, which may be one that has since been replaced.
    pub async fn expired(&self) {
        self.0.expired().await;
    }

    /// Waits until `deadline`.
    pub async fn sleep_until(&self, deadline: Timestamp) {
        while Timestamp::now() < deadline {
            self.set(Some(deadline));
            self.expired().await;
        }
    }
}

#[cfg(all(target_os = "linux", not(castflow_portable)))]
mod platform {
    use std::io;
    use std::os::fd::OwnedFd;

    use rustix::time::{
        Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
        timerfd_settime,
    };
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use crate::Timestamp;

    #[derive(Debug)]
    pub(super) struct Timer(AsyncFd<OwnedFd>);

    impl Timer {
        pub(super) fn new() -> io::Result<Self> {
            let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
            let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
            #[expect(deprecated, reason = "an `OwnedFd` stays open, which is all that it needs")]
            AsyncFd::with_interest(timer, Interest::READABLE).map(Self)
        }

        pub(super) fn set(&self, deadline: Option<Timestamp>) {
            // Zero disarms it.
            let nanos = deadline.map_or(0, |deadline| deadline.nanos().max(1));
            let it_value =
                Timespec { tv_sec: nanos / 1_000_000_000, tv_nsec: nanos % 1_000_000_000 };
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &once)
                .expect("the descriptor and the time are valid");
        }

        /// Every expiry is an edge, and `set` resets the count, so it is never read.
        pub(super) async fn expired(&self) {
            match self.0.readable().await {
                Ok(mut ready) => ready.clear_ready(),
                // The runtime is shutting down, and will drop this task.
                Err(_) => std::future::pending().await,
            }
        }
    }
}

#[cfg(not(all(target_os = "linux", not(castflow_portable))))]
mod platform {
    use std::io;

    use parking_lot::Mutex;
    use tokio::sync::Notify;

    use crate::Timestamp;

    #[derive(Debug, Default)]
    pub(super) struct Timer {
        deadline: Mutex<Option<Timestamp>>,
        moved: Notify,
    }

    impl Timer {
        pub(super) fn new() -> io::Result<Self> {
            Ok(Self::default())
        }

        pub(super) fn set(&self, deadline: Option<Timestamp>) {
            *self.deadline.lock() = deadline;
            self.moved.notify_one();
        }

        pub(super) async fn expired(&self) {
            loop {
                let now = Timestamp::now();
                let left = {
                    let mut deadline = self.deadline.lock();
                    if deadline.take_if(|deadline| *deadline <= now).is_some() {
                        return;
                    }
                    deadline.map_or(std::time::Duration::MAX, |deadline| deadline - now)
                };
                let _ = tokio::time::timeout(left, self.moved.notified()).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn never_wakes_early_and_can_be_used_again() {
        let timer = Timer::new().unwrap();
        for micros in [0, 200, 3000, 50] {
            let deadline = Timestamp::now() + Duration::from_micros(micros);
            timer.set(Some(deadline));
            timer.expired().await;
            assert!(Timestamp::now() >= deadline);
        }
    }

    #[test]
    fn it_can_be_made_outside_a_runtime() {
        let (timer, deadline) =
            (Timer::new().unwrap(), Timestamp::now() + Duration::from_millis(1));
        crate::background_runtime().unwrap().block_on(timer.sleep_until(deadline));
        assert!(Timestamp::now() >= deadline);
    }
}
