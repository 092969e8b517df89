//! The receiving end of a Cast Streaming session, with a jitter buffer and a presentation pacer.
