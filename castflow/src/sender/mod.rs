//! One set of streams, sent to any number of receivers.

mod branch;
mod new_session;
mod peer;
mod stream;

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use castflow_link::Link;
use castflow_sender::Sender as Media;
use parking_lot::Mutex;
use tokio::sync::watch;

use self::new_session::NewSession;
pub use self::peer::Peer;
pub use self::stream::SendStream;
use self::stream::Sent;
use crate::connection::Channel;
use crate::{Error, MediaKind, Negotiated, Offer, Options, PlayoutDelay, runtime};

/// The sending end of any number of sessions, which all get the same frames.
///
/// Each receiver has its own keys, repair and rate control, so none holds up another. Receivers may
/// come and go at any time. Clones and [`SendStream`]s share the sessions, and dropping the last of
/// them closes those in the background: [`close`](Self::close) it before the process exits.
#[derive(Debug, Clone)]
pub struct Sender(Arc<Owner>);

#[derive(Debug)]
struct Owner {
    settings: Arc<Settings>,
    /// Whoever uses them takes a copy, and holds no lock meanwhile.
    peers: Mutex<Arc<[Peer]>>,
    is_closed: AtomicBool,
    /// By the streams' places in the offer.
    sent: Vec<Mutex<Sent>>,
}

/// What a peer's task needs of its sender.
#[derive(Debug)]
struct Settings {
    offer: Mutex<Offer>,
    options: Options,
    /// Signalled when a session begins or ends.
    changed: watch::Sender<()>,
}

impl Sender {
    /// A sender of the streams of `offer`, with no receiver yet.
    pub fn new(offer: Offer) -> Self {
        Self::with_options(offer, Options::default())
    }

    /// As [`new`](Self::new), with `options`.
    pub fn with_options(offer: Offer, options: Options) -> Self {
        let sent = offer.streams.iter().map(|_| Mutex::default()).collect();
        let settings = Settings { offer: offer.into(), options, changed: watch::Sender::new(()) };
        let (peers, is_closed) = Default::default();
        Self(Arc::new(Owner { settings: settings.into(), peers, is_closed, sent }))
    }

    /// Adds the receiver that made `invite`.
    ///
    /// The session outlives an outage and a change of this host's address, and begins anew if the
    /// receiver restarts with the same invite.
    #[cfg(feature = "invite")]
    pub async fn connect(&self, invite: &crate::Invite) -> Result<Peer, Error> {
        let (invite, settings) = (invite.clone(), Arc::clone(&self.0.settings));
        self.add(runtime::run(async move { NewSession::connect(&invite, &settings).await }).await?)
    }

    /// Adds a Cast device, given its name or its address. Encode within the limits that the
    /// peer's [`negotiated`](Peer::negotiated) then has.
    #[cfg(feature = "cast")]
    pub async fn mirror(&self, device: &str) -> Result<Peer, Error> {
        let (device, settings) = (device.to_owned(), Arc::clone(&self.0.settings));
        self.add(runtime::run(async move { NewSession::mirror(&device, &settings).await }).await?)
    }

    /// An OFFER with fresh keys, for signalling of your own to carry to one receiver.
    pub fn offer(&self) -> Offer {
        self.0.settings.offer.lock().renewed()
    }

    /// Adds a receiver that has answered an [`offer`](Self::offer), and is reached over `link`.
    ///
    /// ```
    /// use castflow::link::{Authenticated, Endpoint, LinkSecret, Side};
    /// use castflow::{Answer, Negotiated, Offer, Options, Receiver, Sender, StreamOffer};
    ///
    /// let video = StreamOffer::video("h264", "60".parse()?, "8M".parse()?);
    /// let sender = Sender::new(Offer::new([video]));
    /// // Your signalling carries these two to the receiver, in private.
    /// let (offer, secret) = (sender.offer(), LinkSecret::random());
    ///
    /// let far = Endpoint::bind("127.0.0.1:0".parse()?)?;
    /// let answer = Answer::accept(&offer, far.local_addr().port());
    /// let link = Authenticated::new(far.accept(), secret.clone(), Side::Receiver);
    /// let receiver = Receiver::attach(&Negotiated::new(&offer, &answer)?, link, &Options::default())?;
    ///
    /// // It brings the answer back.
    /// let link = Endpoint::bind("127.0.0.1:0".parse()?)?.connect(far.local_addr());
    /// let link = Authenticated::new(link, secret, Side::Sender);
    /// sender.attach(&Negotiated::new(&offer, &answer)?, link)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn attach(&self, session: &Negotiated, link: impl Link) -> Result<Peer, Error> {
        let config = self.0.settings.options.sender.clone();
        let media = runtime::enter(|_| Ok(Media::new(session, link, config)?))?;
        self.add(NewSession::new(media, session.clone(), Channel::None(PhantomData)))
    }

    fn add(&self, new: NewSession) -> Result<Peer, Error> {
        let peer = Peer::start(new, Arc::clone(&self.0.settings))?;
        let mut peers = self.0.peers.lock();
        let before = Arc::clone(&peers);
        *peers = before.iter().filter(|it| !it.is_closed()).chain([&peer]).cloned().collect();
        drop(peers);
        if self.0.is_closed() {
            drop(peer.close());
            return Err(Error::Closed);
        }
        self.0.settings.changed.send_replace(());
        Ok(peer)
    }

    /// The first video stream of the offer.
    pub fn video(&self) -> Option<SendStream> {
        self.first_of(MediaKind::Video)
    }

    /// The first audio stream of the offer.
    pub fn audio(&self) -> Option<SendStream> {
        self.first_of(MediaKind::Audio)
    }

    fn first_of(&self, kind: MediaKind) -> Option<SendStream> {
        let place = self.0.settings.offer.lock().streams.iter().position(|it| it.kind == kind);
        self.stream(place?)
    }

    /// The stream at this place in the offer. It goes to the receivers that accepted it.
    pub fn stream(&self, place: usize) -> Option<SendStream> {
        (place < self.0.sent.len()).then(|| SendStream::new(Arc::clone(&self.0), place))
    }

    /// The receivers whose sessions have not ended.
    pub fn peers(&self) -> Vec<Peer> {
        self.0.peers().iter().filter(|peer| !peer.has_ended()).cloned().collect()
    }

    /// Fixes the playout delay of every receiver, and of those to come.
    pub fn set_playout_delay(&self, delay: Duration) -> Result<(), Error> {
        PlayoutDelay::check(delay)?;
        let mut offer = self.0.settings.offer.lock();
        *offer = offer.clone().with_playout_delay(PlayoutDelay::Fixed(delay));
        drop(offer);
        Ok(self.peers().iter().try_for_each(|peer| peer.media().set_playout_delay(delay))?)
    }

    /// Waits until it has no receiver left. Each [`Peer`] says why it ended. This is safe to cancel.
    pub async fn ended(&self) {
        while let Some(peer) = self.peers().first() {
            _ = peer.ended().await;
        }
    }

    /// Ends every session once its frames in flight have arrived. The future waits for the
    /// receivers' last flow events or logs, and gives the first reason why a session did not end in
    /// good order. It can be called again, to wait again.
    pub fn close(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let peers = self.0.close();
        async move {
            let mut outcome = Ok(());
            for peer in &*peers {
                outcome = outcome.and(peer.close().await);
            }
            outcome
        }
    }
}

impl Owner {
    fn peers(&self) -> Arc<[Peer]> {
        Arc::clone(&self.peers.lock())
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    fn close(&self) -> Arc<[Peer]> {
        self.is_closed.store(true, Ordering::SeqCst);
        let peers = self.peers();
        peers.iter().for_each(|peer| drop(peer.close()));
        self.settings.changed.send_replace(());
        peers
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.close();
    }
}
