//! The ways in which a sender's session begins.

use std::net::SocketAddr;
use std::sync::Arc;

use castflow_link::Side;
use tracing_flow_core::{Flow, Playback, StreamInfo};

use super::branch::Branch;
use super::{Media, Settings};
#[cfg(any(feature = "invite", feature = "cast"))]
use crate::Error;
#[cfg(feature = "invite")]
use crate::Invite;
use crate::connection::{Channel, introduce};
use crate::{MediaKind, Negotiated, Offer, Timestamp};

/// The media of one session.
#[derive(Debug)]
pub(super) struct Session {
    pub(super) media: Media,
    pub(super) negotiated: Negotiated,
    pub(super) address: Option<SocketAddr>,
    /// By the streams' places in the offer. Absent for those that were declined.
    pub(super) branches: Vec<Option<Arc<Branch>>>,
}

/// A session that has just begun.
pub(super) struct NewSession {
    media: Media,
    negotiated: Negotiated,
    channel: Channel<Media>,
    address: Option<SocketAddr>,
    began: Option<Timestamp>,
    /// How to begin another.
    #[cfg(feature = "invite")]
    pub(super) invite: Option<Invite>,
}

impl NewSession {
    pub(super) fn new(media: Media, negotiated: Negotiated, channel: Channel<Media>) -> Self {
        Self {
            media,
            negotiated,
            channel,
            address: None,
            began: None,
            #[cfg(feature = "invite")]
            invite: None,
        }
    }

    #[cfg(feature = "invite")]
    pub(super) async fn connect(invite: &Invite, settings: &Settings) -> Result<Self, Error> {
        let (began, offer) = (Some(Timestamp::now()), settings.offer.lock().clone());
        let session =
            castflow_session::connect(invite, offer, settings.options.sender.clone()).await?;
        session.set_timeout(settings.options.timeout);
        let (media, negotiated) = (session.sender().clone(), session.negotiated().clone());
        let (address, invite) = (Some(session.peer()), Some(invite.clone()));
        Ok(Self {
            address,
            began,
            invite,
            ..Self::new(media, negotiated, Channel::Invite(session.into()))
        })
    }

    #[cfg(feature = "cast")]
    pub(super) async fn mirror(device: &str, settings: &Settings) -> Result<Self, Error> {
        use castflow_cast_channel::{MirrorConfig, locate, mirror};
        let address = locate(device).await?;
        let (began, offer) = (Some(Timestamp::now()), settings.offer.lock().clone());
        let config =
            MirrorConfig { roots: settings.options.cast_roots.clone(), ..Default::default() };
        let session = mirror(address, &offer, &config).await?;
        let link = crate::connection::endpoint_beside(session.local)?.connect(session.peer);
        let media = Media::new(&session.negotiated, link, settings.options.sender.clone())?;
        let channel = Channel::Cast(session.channel);
        Ok(Self { address: Some(address), began, ..Self::new(media, session.negotiated, channel) })
    }

    pub(super) fn into_parts(self, settings: &Settings) -> (Arc<Session>, Channel<Media>) {
        let Self { media, negotiated, channel, address, began, .. } = self;
        let offer = settings.offer.lock().clone();
        let branches = offer.streams.iter().map(|offered| {
            let place = negotiated.streams.iter().position(|it| it.offer.index == offered.index)?;
            let stream = media.stream(place)?;
            introduce(stream.flow(), address, began);
            Some(Arc::new(Branch::new(stream)))
        });
        let branches = branches.collect();
        trace_declined(&offer, &negotiated, address);
        (Arc::new(Session { media, negotiated, address, branches }), channel)
    }
}

/// Streams of one kind are alternatives, so a kind counts as declined only if none was accepted.
fn trace_declined(offer: &Offer, session: &Negotiated, peer: Option<SocketAddr>) {
    let kinds = [
        (MediaKind::Audio, StreamInfo::audio("audio")),
        (MediaKind::Video, StreamInfo::video("video")),
    ];
    for (kind, info) in kinds {
        if offer.streams.iter().any(|it| it.kind == kind)
            && session.streams.iter().all(|it| it.offer.kind != kind)
        {
            let flow = Flow::open(Side::Sender, info);
            introduce(flow, peer, None);
            flow.playback(Timestamp::now(), Playback::Declined);
            flow.playback(Timestamp::now(), Playback::End);
        }
    }
}
