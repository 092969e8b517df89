//! Finding Cast devices, and the certificates that they prove themselves with.

use std::time::Duration;

pub use castflow_cast_channel::{
    Announcement, CredentialsError, Device, End, Error, Identity, TrustRoots,
};

use crate::runtime;

/// The devices that answer mDNS within `wait`.
pub async fn discover(wait: Duration) -> Result<Vec<Device>, crate::Error> {
    runtime::run(async move { Ok(castflow_cast_channel::discover(wait).await?) }).await
}
