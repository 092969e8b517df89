use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use castflow_receiver::ReceivedFrame;
use castflow_wire::FrameId;
use tracing_flow::Timestamp;

/// What the sender said of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// The receiver no longer needs it.
    Acked,
    /// The sender gave up on it.
    Cancelled,
}

/// What really happened to one enqueued frame, in true time.
#[derive(Debug, Clone)]
pub struct Trip {
    /// Its id.
    pub id: FrameId,
    /// Whether it is a key frame.
    pub key: bool,
    /// What was sent.
    pub payload: Bytes,
    /// When capture began.
    pub captured: Timestamp,
    /// When the sender admitted it.
    pub enqueued: Timestamp,
    /// What the sender said of it.
    pub fate: Option<Fate>,
    /// When the player took it.
    pub delivered: Option<Timestamp>,
    /// When it was shown or heard.
    pub played: Option<Timestamp>,
}

impl Trip {
    pub(crate) fn new(
        id: FrameId,
        key: bool,
        payload: Bytes,
        captured: Timestamp,
        enqueued: Timestamp,
    ) -> Self {
        Self { id, key, payload, captured, enqueued, fate: None, delivered: None, played: None }
    }

    /// From enqueue to delivery: for ever, if it was not delivered.
    pub fn transit(&self) -> Duration {
        self.delivered.map_or(Duration::MAX, |at| at - self.enqueued)
    }

    /// From capture to playout.
    pub fn latency(&self) -> Option<Duration> {
        self.played.map(|at| at - self.captured)
    }
}

/// One stream's trips, checked as they are entered.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(crate) trips: VecDeque<Trip>,
    last_delivered: Option<FrameId>,
}

impl Ledger {
    fn trip(&mut self, id: FrameId) -> &mut Trip {
        let oldest = self.trips.front().expect("a frame was enqueued").id;
        let trip = usize::try_from(id - oldest).ok().and_then(|index| self.trips.get_mut(index));
        trip.unwrap_or_else(|| panic!("frame {id} was never enqueued, or was long ago"))
    }

    pub(crate) fn settle(&mut self, id: FrameId, fate: Fate) {
        assert_eq!(self.trip(id).fate.replace(fate), None, "frame {id} has two fates");
    }

    pub(crate) fn deliver(&mut self, now: Timestamp, frame: &ReceivedFrame) {
        let id = frame.token.id();
        let previous = self.last_delivered.replace(id);
        assert!(previous < Some(id), "frame {id} is out of order");
        let trip = self.trip(id);
        assert!(trip.payload == frame.payload && trip.key == frame.key, "frame {id} is corrupt");
        assert!(trip.key || previous == Some(id + -1), "frame {id} lacks its reference");
        trip.delivered = Some(now);
    }

    pub(crate) fn play(&mut self, at: Timestamp, id: FrameId) {
        self.trip(id).played = Some(at);
    }
}
