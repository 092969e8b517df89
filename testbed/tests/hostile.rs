//! A quick, seeded share of what the fuzzer does to the two state machines.

use castflow_testbed::hostile::{abuse_receiver, abuse_sender};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn scripts() -> impl Iterator<Item = Vec<u8>> {
    (0..400).map(|seed| Xoshiro256PlusPlus::seed_from_u64(seed).random_iter().take(8000).collect())
}

#[test]
fn the_receiver_survives_arbitrary_datagrams() {
    assert!(scripts().map(|script| abuse_receiver(&script)).sum::<usize>() > 100);
}

#[test]
fn the_sender_survives_arbitrary_feedback() {
    assert!(scripts().map(|script| abuse_sender(&script)).sum::<usize>() > 100);
}
