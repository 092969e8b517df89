//! Compound RTCP, with every list inside it read to its end.

#![no_main]

use castflow_wire::FrameId;
use castflow_wire::rtcp::{self, Packet};

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    for packet in rtcp::parse(datagram).flatten() {
        match packet {
            Packet::Feedback(feedback) => {
                let checkpoint = FrameId::FIRST.nearest(feedback.checkpoint);
                assert!(feedback.nacks(checkpoint).all(|nack| nack.frame > checkpoint));
                assert!(feedback.acks(checkpoint).all(|id| id > checkpoint + 1));
            }
            Packet::EventLog(log) => assert!(log.events().count() <= datagram.len() / 4),
            Packet::Arrivals(it) => assert!(it.iter().count() <= datagram.len() / 6),
            _ => {}
        }
    }
});
