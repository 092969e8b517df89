use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use castflow_link::sim::Conditions;
use castflow_link::{Authenticated, Endpoint, Impaired, Link, LinkSecret, Side};
use castflow_receiver::{Receiver, ReceiverConfig};
use castflow_sender::{Sender, SenderConfig};
use castflow_wire::{Answer, Negotiated};

use crate::stall::Stalls;
use crate::{Error, Player, Source, Stage, Stop, send};

/// Both ends of a session in one process, over authenticated UDP on the loopback interface.
#[derive(Debug, Clone, Copy, Default)]
pub struct Loopback {
    /// What to add to the round trip: half of it each way.
    pub rtt: Duration,
    /// The share of datagrams to lose each way, from 0 to 1.
    pub loss: f64,
}

impl Loopback {
    /// Streams all of `source` to `player`, and suffers the player's stalls at both ends.
    pub async fn run(self, source: Source, player: Player) -> Result<(), Error> {
        let bind = || Endpoint::bind((Ipv4Addr::LOCALHOST, 0).into());
        let (near, far) = (bind()?, bind()?);

        // Between two hosts, signalling would carry the offer, the answer and the secret.
        let offer = source.offer();
        let answer = Answer::accept(&offer, far.local_addr().port());
        let session = Negotiated::new(&offer, &answer)?;
        let secret = LinkSecret::random();

        let link = self.impair(far.connect(near.local_addr()), Side::Receiver, &player)?;
        let link = Authenticated::new(link, LinkSecret(secret.0), Side::Receiver);
        let receiver = Receiver::new(&session, link, ReceiverConfig::default())?;
        let link = self.impair(near.connect(far.local_addr()), Side::Sender, &player)?;
        let link = Authenticated::new(link, secret, Side::Sender);
        let sender = Sender::new(&session, link, SenderConfig::default())?;

        // Each half ends when the other has.
        let (sent_all, played_all, stalls) =
            (Stop::default(), Stop::default(), player.stalls.clone());
        let sending = async {
            let sent =
                send::until(played_all.requested(), source, &sender, &session, &stalls).await;
            sent_all.request();
            sent
        };
        let playing = async {
            let played = player.play_until(sent_all.requested(), &receiver, &session).await;
            played_all.request();
            played
        };
        let (sent, played) = tokio::join!(sending, playing);
        played.and(sent)
    }

    /// `link` with the delay, loss and stalls that were asked for, if any were.
    fn impair(self, link: impl Link, side: Side, player: &Player) -> io::Result<Box<dyn Link>> {
        let Stalls(holds) = Stalls::of(Stage::Network, &player.stalls);
        if self.rtt.is_zero() && self.loss == 0.0 && holds.is_empty() {
            return Ok(Box::new(link));
        }
        let conditions =
            Conditions { delay: self.rtt / 2, loss: self.loss, holds, ..Conditions::default() };
        Ok(Box::new(Impaired::new(link, conditions, side as u64)?))
    }
}
