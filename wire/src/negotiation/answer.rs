use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, serde_as, skip_serializing_none};

use super::offer::{ADAPTIVE_PLAYOUT_DELAY, Additions};
use crate::{Constraints, Offer, Ssrc, StreamOffer};

/// The streams that a receiver accepts, and where to send them.
#[serde_as]
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Answer {
    /// The receiver's port for media.
    pub udp_port: u16,
    /// The accepted streams, by [`StreamOffer::index`].
    pub send_indexes: Vec<u32>,
    /// The receiving end of each.
    pub ssrcs: Vec<Ssrc>,
    /// What the receiver can play. Devices often leave it out.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub constraints: Option<Constraints>,
    /// The streams for which it sends its event log.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default, rename = "receiverRtcpEventLog")]
    pub event_log: Vec<u32>,
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    rtp_extensions: Vec<Vec<String>>,
    #[serde(rename = "castflow2")]
    pub(super) additions: Option<Additions>,
}

impl Answer {
    /// Accepts the first audio and the first video stream of `offer`, at `udp_port`.
    ///
    /// Senders offer several of a kind as alternatives, in order of preference.
    pub fn accept(offer: &Offer, udp_port: u16) -> Self {
        Self::accept_playable(offer, udp_port, |_| true)
    }

    /// As [`accept`](Self::accept), passing over the streams that `can_play` turns down.
    pub fn accept_playable(
        offer: &Offer,
        udp_port: u16,
        mut can_play: impl FnMut(&StreamOffer) -> bool,
    ) -> Self {
        let mut taken = Vec::new();
        Self::accept_where(offer, udp_port, |stream| {
            let wanted = !taken.contains(&stream.kind) && can_play(stream);
            taken.extend(wanted.then_some(stream.kind));
            wanted
        })
    }

    /// Accepts the streams of `offer` that `wanted` picks, at `udp_port`.
    pub fn accept_where(
        offer: &Offer,
        udp_port: u16,
        mut wanted: impl FnMut(&StreamOffer) -> bool,
    ) -> Self {
        let streams: Vec<_> = offer.streams.iter().filter(|stream| wanted(stream)).collect();
        let logged = streams.iter().filter(|stream| stream.event_log);
        let extensions = streams.iter().map(|stream| {
            let known = stream.rtp_extensions.iter().filter(|name| *name == ADAPTIVE_PLAYOUT_DELAY);
            known.cloned().collect()
        });
        Self {
            udp_port,
            send_indexes: streams.iter().map(|stream| stream.index).collect(),
            ssrcs: streams.iter().map(|stream| Ssrc(stream.ssrc.0.wrapping_add(1))).collect(),
            constraints: None,
            event_log: logged.map(|stream| stream.index).collect(),
            rtp_extensions: extensions.collect(),
            additions: offer.additions.clone(),
        }
    }
}
