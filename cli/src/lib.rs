//! Stream frames with Cast Streaming, and explain their latency and every stutter.
