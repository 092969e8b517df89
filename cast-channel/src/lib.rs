//! The Cast control channel: find, authenticate and mirror to Cast devices, or be one.
//!
//! A sender finds a device with [`discover`] or [`locate`], and calls [`mirror`]. A receiver binds
//! a [`Listener`] and accepts what is [`Offered`]. Either way the result is a [`Session`]: what to
//! build a sender or receiver from, and the [`Channel`] that keeps the session alive. No media
//! passes through this crate.
//!
//! ```
//! use castflow_cast_channel::{Identity, Listener, MirrorConfig, mirror};
//! use castflow_wire::{Offer, StreamOffer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let identity = Identity::generate()?;
//! // The default is to trust Google's roots, which vouch for real devices.
//! let config = MirrorConfig { roots: identity.roots(), ..MirrorConfig::default() };
//! let mut listener = Listener::bind("127.0.0.1:0".parse()?, identity).await?;
//!
//! let offer = Offer::new([StreamOffer::video("h264", "60".parse()?, "8M".parse()?)]);
//! let (sending, receiving) = tokio::join!(mirror(listener.local_addr(), &offer, &config), async {
//!     listener.accept().await.accept(2344, |stream| stream.codec == "h264")
//! });
//! let (sending, receiving) = (sending?, receiving?);
//! assert_eq!(sending.peer.port(), 2344);
//!
//! sending.channel.close().await;
//! assert!(receiving.channel.ended().await.is_orderly());
//! # Ok(())
//! # }
//! ```

mod agent;
mod auth;
mod connection;
mod discovery;
mod error;
mod listener;
mod message;
mod mirror;
mod session;
mod tls;

pub use auth::{AuthError, CredentialsError, Identity, TrustRoots};
pub use discovery::{Announcement, Device, discover, locate};
pub use error::Error;
pub use listener::{Listener, Offered};
pub use message::CastMessage;
pub use mirror::{MirrorConfig, mirror};
pub use session::{Channel, End, Session};

/// The TCP port on which devices accept the channel.
pub const PORT: u16 = 8009;
