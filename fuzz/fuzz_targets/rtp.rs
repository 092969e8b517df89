//! Whatever parses as RTP is written back as the same packet.

#![no_main]

use castflow_wire::RtpPacket;

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    if let Ok(packet) = RtpPacket::parse(datagram) {
        let mut written = Vec::new();
        packet.write(&mut written);
        assert_eq!((RtpPacket::parse(&written), written.len()), (Ok(packet), packet.encoded_len()));
    }
});
