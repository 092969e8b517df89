use std::collections::VecDeque;

use super::pending::Pending;
use crate::StreamKey;

/// The frames that a stream holds back, in the order of their serials' distance from zero.
#[derive(Debug, Clone, Default)]
pub(super) struct Frames(VecDeque<(u64, Box<Pending>)>);

impl Frames {
    /// The frame `serial`, which is added if it is new.
    #[inline]
    pub(super) fn entry(&mut self, stream: StreamKey, serial: i64) -> &mut Pending {
        // Ids are nearly always consecutive, which tells the place without a search.
        let order = serial.unsigned_abs();
        let behind = self.0.back().map_or(0, |(newest, _)| newest.wrapping_sub(order));
        let guess = self.0.len().wrapping_sub(1).wrapping_sub(behind as usize);
        let found = match self.0.get(guess) {
            Some((there, _)) if *there == order => Ok(guess),
            _ if self.0.back().is_none_or(|(newest, _)| *newest < order) => Err(self.0.len()),
            _ => self.0.binary_search_by_key(&order, |(order, _)| *order),
        };
        let place = found.unwrap_or_else(|place| {
            self.0.insert(place, (order, Box::new(Pending::new(stream, serial))));
            place
        });
        &mut self.0[place].1
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.0.iter().map(|(_, frame)| &**frame)
    }

    pub(super) fn take_first(&mut self) -> Option<Box<Pending>> {
        self.0.pop_front().map(|(_, frame)| frame)
    }
}
