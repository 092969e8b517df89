//! Latency breakdown, smoothness metrics and stutter causes from frame timelines.
