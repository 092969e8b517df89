//! Each half with a stock Cast peer. The media is plain Cast, and so not authenticated.

use std::net::SocketAddr;
use std::time::Duration;

use castflow_cast_channel::{End, MirrorConfig, Offered, Session, mirror};
use castflow_link::Endpoint;
use castflow_receiver::{Receiver, ReceiverConfig};
use castflow_sender::{Sender, SenderConfig};

use crate::{Error, Player, Source, Stop, send};

/// A device sends its event log with its reports, which come twice a second: this covers two.
const EVENT_LOG_WAIT: Duration = Duration::from_millis(1100);

/// Mirrors `source` to the device at `address` until either ends, and then stops its app.
pub async fn send(source: Source, address: SocketAddr, config: &MirrorConfig) -> Result<(), Error> {
    let (offer, stop) = (source.offer(), source.stop());
    let Session { negotiated, peer, local, channel } = tokio::select! {
        session = mirror(address, &offer, config) => session?,
        () = stop.requested() => return Ok(()),
    };
    let sender =
        Sender::new(&negotiated, endpoint_beside(local)?.connect(peer), SenderConfig::default())?;
    let sent = send::until(channel.ended(), source, &sender, &negotiated, &[]).await;
    // A device stops at once when told to, so let it play what it holds and report on that.
    let last_frame_played = sender.stats().playout_delay + EVENT_LOG_WAIT;
    _ = tokio::time::timeout(last_frame_played, channel.ended()).await;
    sender.close();
    sent.and(orderly(channel.close().await))
}

/// Plays what the sender behind `offered` sends, until it ends or `stop` is requested.
pub async fn play(player: Player, offered: Offered, stop: Stop) -> Result<(), Error> {
    let endpoint = endpoint_beside(offered.local)?;
    let link = endpoint.accept();
    let Session { negotiated, channel, .. } =
        offered.accept(endpoint.local_addr().port(), |stream| player.can_play(stream))?;
    let receiver = Receiver::new(&negotiated, link, ReceiverConfig::default())?;
    let ended = async {
        tokio::select! {
            _ = channel.ended() => {}
            () = stop.requested() => {}
        }
    };
    let played = player.play_until(ended, &receiver, &negotiated).await;
    played.and(orderly(channel.close().await))
}

/// A socket for media, on the address that the peer is known to reach.
fn endpoint_beside(mut channel: SocketAddr) -> std::io::Result<Endpoint> {
    channel.set_port(0);
    Endpoint::bind(channel)
}

fn orderly(end: End) -> Result<(), Error> {
    if end.is_orderly() { Ok(()) } else { Err(end.into()) }
}
