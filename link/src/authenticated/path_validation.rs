//! A peer that turns up at a new address must show that it hears us there, as in RFC 9000, 8.2.
//! Otherwise whoever copied its datagrams could aim our traffic at anyone.
//!
//! ```text
//! +-----------------------------------+----------------+
//! | 4: a challenge, or 5: a response  | token: 8 bytes |
//! +-----------------------------------+----------------+
//! ```
//!
//! Both are tagged as any packet is. Neither RTP nor QUIC begins with those bytes (RFC 9443).

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Peer, Timestamp};

/// How soon a challenge is repeated, if datagrams keep coming from its address.
const RETRY: Duration = Duration::from_millis(20);

/// How many addresses may await validation. The oldest gives way.
const MAX_CANDIDATES: usize = 4;

type Token = [u8; 8];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PathMessage {
    Challenge(Token),
    Response(Token),
}

impl PathMessage {
    pub(super) fn parse(packet: &[u8]) -> Option<Self> {
        match packet {
            [4, token @ ..] => token.try_into().ok().map(Self::Challenge),
            [5, token @ ..] => token.try_into().ok().map(Self::Response),
            _ => None,
        }
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Challenge(token) => [&[4], &token[..]].concat(),
            Self::Response(token) => [&[5], &token[..]].concat(),
        }
    }
}

#[derive(Debug)]
struct Candidate {
    peer: Peer,
    token: Token,
    challenged: Timestamp,
}

/// The addresses that have been challenged, and have not yet responded.
#[derive(Debug, Default)]
pub(super) struct PathValidator(VecDeque<Candidate>);

impl PathValidator {
    /// The challenge for `peer`, from which a new genuine datagram came, unless it has just had one.
    pub(super) fn challenge(&mut self, now: Timestamp, peer: Peer) -> Option<PathMessage> {
        if self.0.iter().all(|it| it.peer != peer) {
            self.0.truncate(MAX_CANDIDATES - 1);
            self.0.push_front(Candidate {
                peer,
                token: rand::random(),
                challenged: Timestamp::MIN,
            });
        }
        let due = self.0.iter_mut().find(|it| it.peer == peer && now - it.challenged >= RETRY)?;
        due.challenged = now;
        Some(PathMessage::Challenge(due.token))
    }

    /// Whether `message`, which came from `peer`, validates that address.
    pub(super) fn validates(&mut self, peer: Peer, message: PathMessage) -> bool {
        let answers =
            |it: &Candidate| it.peer == peer && message == PathMessage::Response(it.token);
        let is_valid = self.0.iter().any(answers);
        if is_valid {
            self.0.clear();
        }
        is_valid
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(port: u16) -> Peer {
        Peer { address: ([127, 0, 0, 1], port).into(), reached: None }
    }

    #[test]
    fn only_its_own_token_validates_an_address_and_only_once() {
        let (mut validator, now) = (PathValidator::default(), Timestamp::default());
        let [first, second] = [1, 2].map(|port| match validator.challenge(now, peer(port)) {
            Some(PathMessage::Challenge(token)) => PathMessage::Response(token),
            other => panic!("{other:?}"),
        });
        assert!(!validator.validates(peer(1), second) && !validator.validates(peer(3), first));
        assert!(validator.validates(peer(1), first));
        assert!(!validator.validates(peer(1), first) && !validator.validates(peer(2), second));
    }

    #[test]
    fn challenges_are_spaced_and_candidates_are_bounded() {
        let (mut validator, now) = (PathValidator::default(), Timestamp::default());
        let first = validator.challenge(now, peer(1));
        assert_eq!(validator.challenge(now + RETRY / 2, peer(1)), None);
        assert_eq!(validator.challenge(now + RETRY, peer(1)), first);
        (2..100).for_each(|port| _ = validator.challenge(now, peer(port)));
        assert_eq!(validator.0.len(), MAX_CANDIDATES);
    }
}
