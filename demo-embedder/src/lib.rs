//! An example castflow embedder: capture, H.264 and Opus codecs, and a display.
