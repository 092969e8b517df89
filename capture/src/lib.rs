//! Explains a Cast Streaming session from a packet capture.
