//! An OFFER, and after a zero byte an ANSWER, as far as the session that they make.

#![no_main]

use castflow_wire::{Answer, Message, Negotiated};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut messages = data.split(|&byte| byte == 0).map(serde_json::from_slice);
    let Some(Ok(Message::Offer { offer, .. })) = messages.next() else { return };
    let answer = match messages.next() {
        Some(Ok(Message::Answer { answer: Some(answer), .. })) => answer,
        _ => Answer::accept(&offer, 2344),
    };
    if let Ok(session) = Negotiated::new(&offer, &answer) {
        assert!((1..=Negotiated::MAX_STREAMS).contains(&session.streams.len()));
        castflow_testbed::hostile::stream_briefly(&session);
    }
});
