use std::net::Ipv4Addr;
use std::time::Duration;
use std::{io, thread};

use castflow::link::sim::Conditions;
use castflow::link::{Authenticated, Endpoint, Impaired, Link, LinkSecret, Side};
use castflow::{Answer, Interrupt, Negotiated, Options, Receiver, Sender, Wait};
use castflow_media::Stalls;

use crate::{Error, Player, Source, Stage, Stall, join, send};

/// Both ends of a session in one process, over authenticated UDP on the loopback interface.
#[derive(Debug, Clone, Copy, Default)]
pub struct Loopback {
    /// What to add to the round trip: half of it each way.
    pub rtt: Duration,
    /// The share of datagrams to lose each way, from 0 to 1.
    pub loss: f64,
}

impl Loopback {
    /// Streams all of `source` to `player`, with the player's stalls at both ends.
    /// Dropping the future stops the source.
    pub async fn run(self, source: Source, player: Player) -> Result<(), Error> {
        let (_stop, done) = (RaiseOnDrop(source.stop()), Interrupt::new());
        let on_exit = RaiseOnDrop(done.clone());
        let running = thread::spawn(move || {
            let _on_exit = on_exit;
            self.stream(source, &player)
        });
        done.raised().await;
        running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn stream(self, source: Source, player: &Player) -> Result<(), Error> {
        let (sender, stop) = (Sender::new(source.offer()), source.stop());
        let receiver = self.connect(&sender, &player.stalls)?;
        // Each half ends when the other has.
        thread::scope(|scope| {
            let sending = scope.spawn(|| {
                let (sent, closed) = (send(source, &sender, &player.stalls), sender.close().wait());
                receiver.finish();
                sent.and(closed.map_err(Error::from))
            });
            let played = player.play(&receiver);
            stop.raise();
            played.and(join(sending))
        })?;
        Ok(receiver.close().wait()?)
    }

    /// Between two hosts, signalling would carry the offer, the answer and the secret.
    fn connect(self, sender: &Sender, stalls: &[Stall]) -> Result<Receiver, castflow::Error> {
        let bind = || Endpoint::bind((Ipv4Addr::LOCALHOST, 0).into());
        let (near, far, offer, secret) = (bind()?, bind()?, sender.offer(), LinkSecret::random());
        let session = Negotiated::new(&offer, &Answer::accept(&offer, far.local_addr().port()))?;
        let link = |from: &Endpoint, to: &Endpoint, side| {
            let link = self.impair(from.connect(to.local_addr()), side, stalls)?;
            io::Result::Ok(Authenticated::new(link, secret.clone(), side))
        };
        let receiver =
            Receiver::attach(&session, link(&far, &near, Side::Receiver)?, &Options::default())?;
        sender.attach(&session, link(&near, &far, Side::Sender)?)?;
        Ok(receiver)
    }

    /// `link` with the delay, loss and stalls that were asked for, if any were.
    fn impair(self, link: impl Link, side: Side, stalls: &[Stall]) -> io::Result<Box<dyn Link>> {
        let Stalls(holds) = Stalls::of(Stage::Network, stalls);
        if self.rtt.is_zero() && self.loss == 0.0 && holds.is_empty() {
            return Ok(Box::new(link));
        }
        let conditions =
            Conditions { delay: self.rtt / 2, loss: self.loss, holds, ..Conditions::default() };
        Ok(Box::new(Impaired::new(link, conditions, side as u64)?))
    }
}

struct RaiseOnDrop(Interrupt);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}
