use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::{Dependency, Frame, FrameId, Refusal};

/// An id that no stream reaches. A frame that names it is refused, with all that depend on it.
const NEVER_SENT: FrameId = FrameId::new(i64::MAX / 2);

/// One stream of one session. Its frames have ids of their own, since it may have joined late or
/// refused some.
#[derive(Debug)]
pub(super) struct Branch {
    pub(super) stream: castflow_sender::SendStream,
    /// The shared id and the session's own, of the frames that can still be referred to.
    ids: Mutex<VecDeque<(FrameId, FrameId)>>,
}

impl Branch {
    pub(super) fn new(stream: castflow_sender::SendStream) -> Self {
        Self { stream, ids: Mutex::default() }
    }

    /// Whether it has had no frame yet.
    pub(super) fn is_new(&self) -> bool {
        self.ids.lock().is_empty()
    }

    /// Whether its receiver answers, and so its advice is current.
    pub(super) fn is_responsive(&self) -> bool {
        let admission = self.stream.admission(Dependency::Key);
        !matches!(admission, Err(Refusal::ReceiverSilent | Refusal::Closed))
    }

    pub(super) fn on_admitted(&self, shared: FrameId, own: FrameId) {
        let mut ids = self.ids.lock();
        if ids.len() == FrameId::WINDOW as usize {
            ids.pop_front();
        }
        ids.push_back((shared, own));
    }

    pub(super) fn shared_id(&self, own: FrameId) -> Option<FrameId> {
        self.ids.lock().iter().rfind(|ids| ids.1 == own).map(|ids| ids.0)
    }

    /// `dependency` in its own ids.
    pub(super) fn translate(&self, dependency: Dependency) -> Dependency {
        let Dependency::On(shared) = dependency else { return dependency };
        let own = self.ids.lock().iter().rfind(|ids| ids.0 == shared).map(|ids| ids.1);
        Dependency::On(own.unwrap_or(NEVER_SENT))
    }

    /// Its copy of `frame`, which shares the payload.
    pub(super) fn copy_of(&self, frame: &Frame) -> Frame {
        frame.clone().depending_on(self.translate(frame.dependency()))
    }
}
