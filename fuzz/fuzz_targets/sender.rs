//! The sender, on any sequence of datagrams and calls.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    castflow_testbed::hostile::abuse_sender(script);
});
