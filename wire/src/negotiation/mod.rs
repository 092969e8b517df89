//! OFFER and ANSWER, and what they agree on.

mod answer;
mod constraints;
mod offer;

pub use answer::Answer;
use aws_lc_rs::digest;
pub use constraints::{Constraints, StreamLimits};
pub use offer::{MediaKind, Offer, PlayoutDelay, Resolution, StreamOffer};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::Ssrc;

/// An OFFER or ANSWER in the envelope that the Cast channel carries.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "UPPERCASE", rename_all_fields = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "a session has one of each")]
pub enum Message {
    /// From the sender.
    Offer {
        /// Repeated in the reply.
        seq_num: i64,
        /// The streams on offer.
        offer: Offer,
    },
    /// From the receiver.
    Answer {
        /// That of the OFFER.
        seq_num: i64,
        /// `ok` or `error`.
        result: String,
        /// Present if the receiver accepts.
        answer: Option<Answer>,
        /// May say why it does not.
        error: Option<Refusal>,
    },
}

/// A receiver's reason for turning an OFFER down.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Refusal {
    /// A number of the receiver's choosing.
    pub code: i64,
    /// Its explanation.
    pub description: String,
}

/// Why an OFFER and an ANSWER do not make a session.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NegotiationError {
    /// Nothing was offered, or nothing was accepted.
    #[error("the ANSWER accepts no stream")]
    NoStreams,
    /// More streams were accepted than [`Negotiated::MAX_STREAMS`].
    #[error("{0} streams were accepted, and the limit is {max}", max = Negotiated::MAX_STREAMS)]
    TooManyStreams(usize),
    /// The ANSWER's two lists differ in length.
    #[error("the ANSWER has {indexes} stream indexes but {ssrcs} SSRCs")]
    UnevenAnswer {
        /// The length of `sendIndexes`.
        indexes: usize,
        /// The length of `ssrcs`.
        ssrcs: usize,
    },
    /// The ANSWER names a stream that was not offered.
    #[error("the ANSWER accepts stream {0}, which the OFFER does not have")]
    UnknownStream(u32),
    /// Packets of two streams could not be told apart.
    #[error("SSRC {0} is used twice")]
    DuplicateSsrc(Ssrc),
    /// Receivers drop packets of this type.
    #[error("payload type {0} is not one that Cast uses")]
    PayloadType(u8),
    /// The playout delay is one that receivers would silently replace.
    #[error("a playout delay of {0:?} is outside Cast's range of 1 ms to 5 s")]
    PlayoutDelay(std::time::Duration),
    /// The stream's keys have encrypted another, and the two would give each other away.
    #[error(
        "the keys of stream {0} have been used before: give each session an OFFER of its own, \
         from `Offer::renewed`"
    )]
    KeysReused(u32),
}

/// What both ends run a session on. Each derives it from the same OFFER and ANSWER.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Negotiated {
    /// The accepted streams, audio first.
    pub streams: Vec<NegotiatedStream>,
    /// Who sets the playout delay, and how. A fixed one is shorter than the streams' own
    /// `target_delay` where the ANSWER's constraints demand it, and the sender must then say so.
    pub playout_delay: PlayoutDelay,
    /// Whether both ends are castflow, and so may use its additions to the protocol.
    pub extended: bool,
}

/// One accepted stream.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NegotiatedStream {
    /// The stream as offered, with its bitrate, sizes, frame rate and channels cut down to the
    /// ANSWER's constraints.
    pub offer: StreamOffer,
    /// The receiving end.
    pub receiver: Ssrc,
    /// Whether the receiver sends its event log.
    pub event_log: bool,
}

impl Negotiated {
    /// The most streams in one session.
    pub const MAX_STREAMS: usize = 8;

    /// Checks `answer` against `offer`.
    pub fn new(offer: &Offer, answer: &Answer) -> Result<Self, NegotiationError> {
        match (answer.send_indexes.len(), answer.ssrcs.len()) {
            (0, _) => return Err(NegotiationError::NoStreams),
            (indexes, ssrcs) if indexes != ssrcs => {
                return Err(NegotiationError::UnevenAnswer { indexes, ssrcs });
            }
            (count, _) if count > Self::MAX_STREAMS => {
                return Err(NegotiationError::TooManyStreams(count));
            }
            _ => {}
        }
        let mut streams: Vec<NegotiatedStream> = Vec::new();
        let mut longest_delay = *PlayoutDelay::RANGE.end();
        for (&index, &receiver) in answer.send_indexes.iter().zip(&answer.ssrcs) {
            let offered = offer.streams.iter().find(|stream| stream.index == index);
            let mut offer = offered.ok_or(NegotiationError::UnknownStream(index))?.clone();
            if !matches!(offer.payload_type, 96..=104 | 127) {
                return Err(NegotiationError::PayloadType(offer.payload_type));
            }
            PlayoutDelay::check(offer.target_delay)?;
            for earlier in &streams {
                if earlier.offer.ssrc == offer.ssrc {
                    return Err(NegotiationError::DuplicateSsrc(offer.ssrc));
                } else if earlier.receiver == receiver {
                    return Err(NegotiationError::DuplicateSsrc(receiver));
                }
            }
            if let Some(limits) = answer.constraints.as_ref().and_then(|all| all.of(offer.kind)) {
                limits.apply(&mut offer);
                let most = limits.max_delay.filter(|most| !most.is_zero());
                longest_delay = longest_delay.min(most.unwrap_or(longest_delay));
            }
            let event_log = answer.event_log.contains(&index);
            streams.push(NegotiatedStream { offer, receiver, event_log });
        }
        streams.sort_by_key(|stream| stream.offer.kind);
        let agreed = offer.additions.as_ref().filter(|_| answer.additions.is_some());
        let playout_delay = agreed.and_then(|additions| additions.playout_delay.map(Into::into));
        let playout_delay = playout_delay
            .unwrap_or(PlayoutDelay::Fixed(streams[0].offer.target_delay.min(longest_delay)));
        Ok(Self { streams, playout_delay, extended: agreed.is_some() })
    }

    /// Takes the streams' keys for a sender, or fails if this process has taken any of them before.
    /// Cast's counter mode has no nonce but the frame's id, so a key can serve only one stream.
    pub fn claim_keys(&self) -> Result<(), NegotiationError> {
        let reused = self.streams.iter().find(|stream| !stream.offer.keys.claim());
        reused.map_or(Ok(()), |stream| Err(NegotiationError::KeysReused(stream.offer.index)))
    }

    /// Names the session in traces: the same at both ends.
    pub fn trace_key(&self) -> u64 {
        self.streams[0].trace_key()
    }
}

impl NegotiatedStream {
    /// Names the stream in traces: the same at both ends, different for every stream and session,
    /// and one-way, so it gives away nothing of the secrets that it is made from.
    pub fn trace_key(&self) -> u64 {
        let mut hash = digest::Context::new(&digest::SHA256);
        hash.update(b"castflow stream key");
        hash.update(&self.offer.keys.aes_key);
        hash.update(&self.offer.keys.aes_iv_mask);
        hash.update(&self.offer.ssrc.0.to_be_bytes());
        hash.update(&self.receiver.0.to_be_bytes());
        hash.finish().as_ref()[..8].iter().fold(0, |key, &byte| key << 8 | u64::from(byte))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn offer() -> Offer {
        let video = StreamOffer::video("h264", "60".parse().unwrap(), "8M".parse().unwrap());
        Offer::new([video, StreamOffer::opus(2, "128k".parse().unwrap())])
    }

    #[test]
    fn both_ends_derive_the_same_session_from_json() {
        let offer = offer();
        let json = serde_json::to_string(&Message::Offer { seq_num: 1, offer: offer.clone() });
        let Message::Offer { offer: received, .. } = serde_json::from_str(&json.unwrap()).unwrap()
        else {
            panic!("not an offer")
        };
        assert_eq!(received, offer);
        let answer = Answer::accept(&received, 2344);
        let answered = serde_json::from_value(serde_json::to_value(&answer).unwrap()).unwrap();
        let here = Negotiated::new(&offer, &answered).unwrap();
        let there = Negotiated::new(&received, &answer).unwrap();
        assert_eq!(here.trace_key(), there.trace_key());
        assert_eq!(here.streams[0].offer.kind, MediaKind::Audio);
        assert_ne!(here.streams[0].trace_key(), here.streams[1].trace_key());
        assert_eq!((here.playout_delay, here.extended), (PlayoutDelay::Auto, true));
    }

    #[test]
    fn a_stock_receiver_gets_a_fixed_delay_and_no_additions() {
        let answer = r#"{"udpPort": 1, "sendIndexes": [0], "ssrcs": [9], "constraints": ""}"#;
        let session = Negotiated::new(&offer(), &serde_json::from_str(answer).unwrap()).unwrap();
        assert_eq!(session.playout_delay, PlayoutDelay::Fixed(Duration::from_millis(400)));
        assert!(!session.extended && !session.streams[0].event_log);
    }

    #[test]
    fn a_peer_with_the_additions_of_the_first_release_gets_plain_cast() {
        let json = serde_json::to_string(&offer()).unwrap().replace("castflow2", "castflow");
        let old: Offer = serde_json::from_str(&json).unwrap();
        let answer = Answer::accept(&old, 1);
        assert!(!Negotiated::new(&old, &answer).unwrap().extended);
        assert!(!serde_json::to_string(&answer).unwrap().contains("castflow"));
    }

    #[test]
    fn a_delay_that_cannot_be_honoured_is_read_as_casts_default() {
        for (delay, millis) in [("\"\"", 400), ("6000", 400), ("0", 400), ("50", 50)] {
            let json = serde_json::to_string(&offer()).unwrap();
            let json = json.replace("\"targetDelay\":400", &format!("\"targetDelay\":{delay}"));
            let offer: Offer = serde_json::from_str(&json).unwrap();
            assert_eq!(offer.streams[0].target_delay.as_millis(), millis);
        }
    }

    #[test]
    fn keys_serve_one_sender_however_the_offer_was_copied() {
        let claim = |it: &Offer| Negotiated::new(it, &Answer::accept(it, 1)).unwrap().claim_keys();
        let offer = offer();
        assert_eq!(claim(&offer), Ok(()));
        let copy = serde_json::from_value(serde_json::to_value(&offer).unwrap()).unwrap();
        assert_eq!(claim(&copy), Err(NegotiationError::KeysReused(1)));
        assert_eq!(claim(&offer.renewed()), Ok(()));
    }

    #[test]
    fn names_what_does_not_fit() {
        let fault = |change: fn(&mut Offer, &mut Answer)| {
            let mut offer = offer();
            let mut answer = Answer::accept(&offer, 1);
            change(&mut offer, &mut answer);
            Negotiated::new(&offer, &answer).unwrap_err().to_string()
        };
        assert!(fault(|_, answer| answer.send_indexes.clear()).contains("no stream"));
        assert!(fault(|_, answer| answer.ssrcs.truncate(1)).contains("2 stream indexes but 1"));
        assert!(fault(|_, answer| answer.send_indexes[0] = 5).contains("stream 5"));
        assert!(fault(|_, answer| answer.ssrcs.fill(Ssrc(3))).contains("SSRC 3"));
        assert!(fault(|offer, _| offer.streams[0].payload_type = 8).contains("type 8"));
        assert!(fault(|offer, _| offer.streams[0].target_delay *= 20).contains("8s"));
    }
}
