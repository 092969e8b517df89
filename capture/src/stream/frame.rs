//! One frame's packets, repairs and acknowledgement.

use std::time::Duration;

use castflow_wire::rtcp::Account;
use castflow_wire::{Assembly, FrameId, Header, RtpPacket, RtpTime};
use tracing_flow::{Repair, Timestamp};

/// Past this many, a frame's repairs still count but lose their own times.
const MAX_REPAIRS: usize = 16;

/// Packets this close together are one burst.
const BURST: Duration = Duration::from_millis(1);

/// What passed the point of capture of one frame.
#[derive(Debug)]
pub(crate) struct Frame {
    pub(crate) id: FrameId,
    pub(crate) time: RtpTime,
    /// Let go once it is whole, unless its bytes are wanted.
    pub(crate) assembly: Option<Assembly>,
    pub(crate) header: Option<Header>,
    pub(crate) packets: usize,
    pub(crate) parity: u32,
    pub(crate) bytes: usize,
    /// Whether the snap length took any of those.
    pub(crate) truncated: bool,
    pub(crate) first_seen: Timestamp,
    /// Whether a later frame was seen first, so that this one's first sending was not.
    pub(super) first_sending_missed: bool,
    /// When every packet had passed once.
    pub(crate) whole: Option<Timestamp>,
    /// How many different packets have passed, parity included, and when that became enough.
    passed: usize,
    pub(super) recoverable: Option<Timestamp>,
    /// When the last packet passed that the receiver is known to have needed.
    pub(crate) needed: Timestamp,
    /// Whether the receiver still lacked something once that packet should have reached it.
    pub(super) awaits_repair: bool,
    /// When the receiver first asked for a repair that has not yet been seen.
    pub(super) nacked: Option<Timestamp>,
    pub(crate) repairs: Vec<(Repair, Timestamp, u32)>,
    pub(crate) acked: Option<Timestamp>,
    pub(crate) playout_delay: Option<Duration>,
    pub(super) account: Option<Account>,
}

impl Frame {
    pub(super) fn new(
        id: FrameId,
        time: RtpTime,
        packet: &RtpPacket<'_>,
        now: Timestamp,
        first_sending_missed: bool,
    ) -> Self {
        let assembly = Assembly::new(packet);
        Self {
            id,
            time,
            packets: assembly.packets(),
            assembly: Some(assembly),
            header: None,
            parity: 0,
            bytes: 0,
            truncated: false,
            first_seen: now,
            first_sending_missed,
            whole: None,
            passed: 0,
            recoverable: None,
            needed: now,
            awaits_repair: false,
            nacked: None,
            repairs: Vec::new(),
            acked: None,
            playout_delay: None,
            account: None,
        }
    }

    pub(super) fn add(
        &mut self,
        now: Timestamp,
        packet: &RtpPacket<'_>,
        cut: usize,
        resent: bool,
        keep: bool,
    ) {
        self.parity += u32::from(packet.parity.is_some());
        let payload = if keep { packet.payload } else { &[] };
        let assembly = self.assembly.as_mut().filter(|_| keep || packet.parity.is_none());
        let is_new = assembly.is_some_and(|it| it.add(&RtpPacket { payload, ..*packet }));
        if packet.parity.is_none() {
            // A frame's last packet may be repaired with nothing after it to show that.
            let asked_for = self.awaits_repair
                && usize::from(packet.packet) + 1 == self.packets
                && now - self.needed > BURST;
            if !is_new || resent || asked_for {
                self.count(Repair::Retransmit, now);
            }
            if is_new {
                self.bytes += packet.payload.len() + cut;
                self.truncated |= cut > 0;
            }
        }
        self.passed += usize::from(is_new || packet.parity.is_some());
        if packet.parity.is_some() && self.whole.is_none() && self.passed >= self.packets {
            self.recoverable.get_or_insert(now);
        }
        if self.acked.is_none() && (is_new || self.awaits_repair) {
            (self.needed, self.awaits_repair) = (now, false);
        }
        if let Some(assembly) = self.assembly.as_ref().filter(|_| is_new) {
            self.header = assembly.header();
            self.whole = assembly.is_complete().then_some(now);
        }
        self.assembly.take_if(|assembly| !keep && assembly.is_complete());
    }

    /// Takes the request for one packet. `round_trip` is that from here to the receiver.
    pub(super) fn on_nack(&mut self, now: Timestamp, round_trip: Duration) {
        // A request may have crossed the packet on its way.
        self.awaits_repair |= self.acked.is_none() && now - self.needed > round_trip;
        if self.repairs.is_empty() && self.whole.is_none() {
            self.nacked = Some(now);
        }
        self.count(Repair::Nack, now);
    }

    pub(super) fn acknowledge(&mut self, now: Timestamp, playout_delay: Option<Duration>) {
        if self.acked.is_none() {
            (self.acked, self.playout_delay) = (Some(now), playout_delay);
        }
    }

    pub(crate) fn repaired(&self, repair: Repair) -> u64 {
        self.repairs.iter().filter(|it| it.0 == repair).map(|it| u64::from(it.2)).sum()
    }

    pub(super) fn footprint(&self) -> usize {
        size_of::<Self>() + self.assembly.as_ref().map_or(0, Assembly::footprint)
    }

    fn count(&mut self, repair: Repair, now: Timestamp) {
        let full = self.repairs.len() >= MAX_REPAIRS;
        match self.repairs.iter_mut().rfind(|earlier| earlier.0 == repair) {
            Some((_, at, packets)) if full || now - *at < BURST => {
                *packets = packets.saturating_add(1)
            }
            _ => self.repairs.push((repair, now, 1)),
        }
    }
}
