//! Drives one str0m `Rtc` in virtual time.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use str0m::net::{Protocol, Receive};
use str0m::{Candidate, Event, Input, Output, Rtc, RtcConfig};

/// One end of the connection.
pub struct Peer {
    pub rtc: Rtc,
    address: SocketAddr,
    remote: SocketAddr,
    pub timeout: Instant,
    pub datagrams: Vec<Vec<u8>>,
    pub events: Vec<Event>,
}

impl Peer {
    pub fn new(mut config: RtcConfig, port: u16, remote_port: u16, now: Instant) -> Self {
        // No socket is opened: the addresses only name the two ends.
        let [address, remote] = [port, remote_port].map(|it| (Ipv4Addr::LOCALHOST, it).into());
        // ICE must not give up in an outage.
        config.set_max_stun_retransmits(1000);
        let config = config
            .clear_codecs()
            .enable_vp8(true)
            .enable_opus(true, false)
            .set_rtp_mode(true)
            .set_mtu(1472..=1472);
        let mut rtc = config.build(now);
        rtc.add_local_candidate(Candidate::host(address, "udp").expect("it is a host's address"));
        Self { rtc, address, remote, timeout: now, datagrams: Vec::new(), events: Vec::new() }
    }

    pub fn receive(&mut self, now: Instant, datagram: &[u8]) {
        let datagram = Receive::new(Protocol::Udp, self.remote, self.address, datagram);
        self.handle(Input::Receive(now, datagram.expect("str0m wrote it")));
    }

    /// Does what is due. str0m asks for a timeout at once after each packet of a burst.
    pub fn advance(&mut self, now: Instant) {
        for _ in 0..1000 {
            if self.timeout > now {
                return;
            }
            self.handle(Input::Timeout(now));
        }
    }

    pub fn handle(&mut self, input: Input<'_>) {
        self.rtc.handle_input(input).expect("str0m takes its input");
        self.poll();
    }

    /// Collects the output, as str0m wants done after every change.
    pub fn poll(&mut self) {
        self.timeout = loop {
            match self.rtc.poll_output().expect("str0m goes on") {
                Output::Timeout(at) => break at,
                Output::Transmit(datagram) => self.datagrams.push(datagram.contents.to_vec()),
                Output::Event(event) => self.events.push(event),
            }
        };
    }
}
