//! The crate as its users see it. These share one binary, which is linked once.

mod exchange;
mod faults;
mod files;
mod foreign;
mod merge;
mod rig;
mod stored;
