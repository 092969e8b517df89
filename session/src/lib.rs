//! Secure castflow sessions over QUIC, from one pasteable invite.
