//! The crate as its users see it. These share one binary, which is linked once.

mod exchange;
mod faults;
mod files;
mod foreign;
mod graph;
mod merge;
mod recorders;
mod rig;
mod stored;
