//! The Cast control channel: find, authenticate and mirror to Cast devices, or be one.
