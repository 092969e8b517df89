use std::collections::VecDeque;

use crate::Event;

/// The most events that wait for the embedder. Past that, the oldest go.
const MAX_EVENTS: usize = 4096;

/// What a stream has to tell its embedder.
#[derive(Debug, Default)]
pub(super) struct Events {
    waiting: VecDeque<Event>,
    /// Whether anything has changed that a caller may be waiting for.
    pub(super) has_news: bool,
}

impl Events {
    pub(super) fn push(&mut self, event: Event) {
        if self.waiting.len() == MAX_EVENTS {
            self.waiting.pop_front();
        }
        self.waiting.push_back(event);
        self.has_news = true;
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        self.waiting.pop_front()
    }
}
