//! A simulated embedder, and the tests that span castflow's crates.
