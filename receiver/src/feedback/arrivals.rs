use castflow_wire::RtpPacket;
use castflow_wire::rtcp::Arrival;
use tracing_flow_core::Timestamp;

/// The most that one datagram of feedback carries. Past that, the oldest go.
const MAX_WAITING: usize = 16;

/// The arrivals that the sender's rate control needs: each frame's first and last packets, between
/// which the path spreads a train out, and the latest packet of all.
#[derive(Debug, Default)]
pub(super) struct ArrivalLog {
    waiting: Vec<Arrival>,
    latest: Option<Arrival>,
    /// The payload that has come since the last report.
    pub(super) bytes: usize,
}

impl ArrivalLog {
    pub(super) fn add(&mut self, now: Timestamp, stream: usize, packet: &RtpPacket<'_>) {
        let arrival =
            Arrival { stream: stream as u8, sequence: packet.sequence, micros: micros(now) };
        let is_train = packet.last_packet > 0 && packet.parity.is_none();
        if is_train && [0, packet.last_packet].contains(&packet.packet) {
            if self.waiting.len() == MAX_WAITING {
                self.waiting.remove(0);
            }
            self.waiting.push(arrival);
        }
        self.latest = Some(arrival);
        self.bytes += packet.payload.len();
    }

    pub(super) fn take(&mut self) -> impl Iterator<Item = Arrival> {
        self.bytes = 0;
        let latest = self.latest.take().filter(|latest| self.waiting.last() != Some(latest));
        self.waiting.drain(..).chain(latest)
    }
}

/// A time as feedback carries it.
pub(super) fn micros(time: Timestamp) -> u32 {
    time.nanos().div_euclid(1000) as u32
}
