//! The crate as its users see it. These share one binary, which is linked once.

mod exchange;
mod files;
mod merge;
mod rig;
