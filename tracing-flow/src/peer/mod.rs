//! Flow events on their way to and from the other end of a session.

mod batch;
mod entry;
mod ports;

pub use self::batch::ImportError;
pub(crate) use self::batch::{Inlet, MAX_BATCH, MAX_STREAMS};
pub(crate) use self::ports::{Port, Ports};
