//! Each half on a host of its own, in a session that begins with an invite.

use castflow_link::Rejected;
use castflow_receiver::ReceiverConfig;
use castflow_sender::SenderConfig;
use castflow_session::{Invite, Request, connect};
use castflow_wire::Answer;

use crate::{Error, Player, Source, Stop, send};

/// Streams `source` to the receiver that made `invite`, until either ends.
///
/// Returns how many of the receiver's datagrams failed authentication.
pub async fn send(source: Source, invite: &Invite) -> Result<Rejected, Error> {
    let session = connect(invite, source.offer(), SenderConfig::default()).await?;
    let sent =
        send::until(session.ended(), source, session.sender(), session.negotiated(), &[]).await;
    let (rejected, closed) = (session.rejected(), session.close().await);
    sent.and(Ok(closed?)).and(Ok(rejected))
}

/// Plays what the sender behind `request` sends, until it ends or `stop` is requested.
///
/// Returns how many of the sender's datagrams failed authentication.
pub async fn play(player: Player, request: Request, stop: Stop) -> Result<Rejected, Error> {
    let answer =
        Answer::accept_playable(request.offer(), request.udp_port(), |it| player.can_play(it));
    let session = request.accept(answer, ReceiverConfig::default()).await?;
    let played =
        player.play_until(stop.requested(), session.receiver(), session.negotiated()).await;
    let (rejected, closed) = (session.rejected(), session.close().await);
    played.and(Ok(closed?)).and(Ok(rejected))
}
