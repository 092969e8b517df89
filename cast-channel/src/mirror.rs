//! The sender's side: authenticate the device, launch mirroring, negotiate, and stop it again.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use castflow_wire::{Answer, MediaKind, Message, Negotiated, Offer, printable};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connection::{Connection, REPLY_TIMEOUT};
use crate::message::{
    AUDIO_MIRRORING_APP, CONNECTION, DEVICE_AUTH, MIRRORING_APP, PLATFORM_RECEIVER,
    PLATFORM_SENDER, RECEIVER, Route, STREAMING,
};
use crate::session::ChannelOwner;
use crate::{CastMessage, Channel, End, Error, Session, TrustRoots, auth, tls};

const TO_PLATFORM: Route<'static> = (PLATFORM_SENDER, PLATFORM_RECEIVER);

/// A TV may have to wake up, or ask its viewer, so a launch gets this many times the patience.
const LAUNCH_FACTOR: u32 = 6;

/// Whom to trust, and how long to wait.
#[derive(Debug, Clone)]
pub struct MirrorConfig {
    /// The roots that may vouch for the device. The default is Google's.
    pub roots: TrustRoots,
    /// How long the device has for each step: 10 s, and six times that to launch. Later it is
    /// given up after about twice this with no heartbeat.
    pub patience: Duration,
}

impl Default for MirrorConfig {
    fn default() -> Self {
        Self { roots: TrustRoots::default(), patience: REPLY_TIMEOUT }
    }
}

/// Has the device at `address` mirror the streams of `offer`, in plain Cast.
///
/// The streams get fresh keys, so one `offer` serves any number of sessions. The OFFER holds them,
/// so it is sent only once the device has proved what it is.
/// The session's streams are cut down to the ANSWER's constraints: encode to those.
pub async fn mirror(
    address: SocketAddr,
    offer: &Offer,
    config: &MirrorConfig,
) -> Result<Session, Error> {
    let patience = config.patience;
    let tcp = within(patience, "the connection", TcpStream::connect(address)).await?;
    let connected = tcp.and_then(|tcp| Ok((tcp.local_addr()?, tcp)));
    let (local, tcp) = connected.map_err(|error| Error::Connect(address, error))?;
    let secured = within(patience, "the TLS handshake", tls::connect(tcp, address.ip())).await?;
    let (stream, certificate) = secured.map_err(Error::Tls)?;
    let mut device =
        Remote { connection: Connection::new(stream, TO_PLATFORM, patience), patience };
    device.authenticate(&certificate, &config.roots).await?;

    let offer = as_devices_expect(offer);
    let has_video = offer.streams.iter().any(|stream| stream.kind == MediaKind::Video);
    let app = device.launch(if has_video { MIRRORING_APP } else { AUDIO_MIRRORING_APP }).await?;
    match device.negotiate(&app, offer).await {
        Ok((negotiated, port)) => {
            let ((channel, owner), mut peer) = (Channel::new(), address);
            peer.set_port(port);
            tokio::spawn(device.keep(app, owner));
            Ok(Session { negotiated, peer, local, channel })
        }
        Err(error) => {
            device.stop(&app).await;
            device.connection.close().await;
            Err(error)
        }
    }
}

/// Plain Cast with fresh keys, and the payload types that some Android TVs insist on and all receivers accept.
fn as_devices_expect(offer: &Offer) -> Offer {
    let mut offer = offer.renewed().plain();
    for stream in &mut offer.streams {
        stream.payload_type = match stream.kind {
            MediaKind::Audio => 127,
            MediaKind::Video => 96,
        };
    }
    offer
}

async fn within<T>(
    waited: Duration,
    what: &'static str,
    step: impl Future<Output = T>,
) -> Result<T, Error> {
    timeout(waited, step).await.map_err(|_| Error::Unanswered { what, waited })
}

/// The mirroring app that runs on the device.
struct App {
    session: String,
    transport: String,
}

impl App {
    fn route(&self) -> Route<'_> {
        (PLATFORM_SENDER, &self.transport)
    }

    /// Whether `message` shows that it runs no more.
    fn is_gone(&self, message: &CastMessage) -> bool {
        let says = message.json();
        match (&*message.namespace, says["type"].as_str()) {
            (CONNECTION, Some("CLOSE")) => {
                message.source == self.transport || message.source == PLATFORM_RECEIVER
            }
            (RECEIVER, Some("RECEIVER_STATUS")) => {
                running(&says).all(|app| app["sessionId"] != *self.session)
            }
            _ => false,
        }
    }
}

/// The apps that a RECEIVER_STATUS lists.
fn running(status: &Value) -> impl Iterator<Item = &Value> {
    status["status"]["applications"].as_array().into_iter().flatten()
}

fn refused(what: &'static str, reason: &Value) -> Error {
    Error::Refused { what, reason: printable(reason.as_str().unwrap_or("it gave no reason")) }
}

/// The device at the far end of a connection.
struct Remote {
    connection: Connection,
    patience: Duration,
}

impl Remote {
    /// Waits for the first message that `reply` makes something of.
    async fn expect<T>(
        &mut self,
        what: &'static str,
        patience: Duration,
        mut reply: impl FnMut(CastMessage) -> Option<Result<T, Error>>,
    ) -> Result<T, Error> {
        let wait = async {
            loop {
                let message = self.connection.receive().await;
                if let Some(result) = reply(message.map_err(|end| Error::Ended { what, end })?) {
                    return result;
                }
            }
        };
        within(patience, what, wait).await?
    }

    async fn authenticate(&mut self, certificate: &[u8], roots: &TrustRoots) -> Result<(), Error> {
        let nonce: [u8; 16] = rand::random();
        let challenge = CastMessage::of_bytes(TO_PLATFORM, DEVICE_AUTH, auth::challenge(&nonce));
        self.connection.send(&challenge);
        let is_reply = |it: CastMessage| (it.namespace == DEVICE_AUTH).then_some(Ok(it));
        let reply = self.expect("the authentication challenge", self.patience, is_reply).await?;
        Ok(roots.authenticate(reply.payload(), &nonce, certificate, SystemTime::now())?)
    }

    async fn launch(&mut self, id: &str) -> Result<App, Error> {
        const WHAT: &str = "the launch of mirroring";
        self.connection.send_json(TO_PLATFORM, CONNECTION, json!({"type": "CONNECT"}));
        let launch = json!({
            "type": "LAUNCH", "requestId": 1, "appId": id,
            "language": "en-US", "supportedAppTypes": ["WEB"],
        });
        self.connection.send_json(TO_PLATFORM, RECEIVER, launch);
        // Some devices leave the request's id out of their replies, so it is not looked at.
        let launched = |message: CastMessage| {
            let says = Some(message.json()).filter(|_| message.namespace == RECEIVER)?;
            match says["type"].as_str()? {
                "LAUNCH_ERROR" | "INVALID_REQUEST" => Some(Err(refused(WHAT, &says["reason"]))),
                "RECEIVER_STATUS" => {
                    let app = running(&says).find(|app| app["appId"] == id)?;
                    let text = |key| app[key].as_str().filter(|it| !it.is_empty()).map(Into::into);
                    Some(Ok(App { session: text("sessionId")?, transport: text("transportId")? }))
                }
                _ => None,
            }
        };
        self.expect(WHAT, self.patience * LAUNCH_FACTOR, launched).await
    }

    /// Returns the session and the device's port for media.
    async fn negotiate(&mut self, app: &App, offer: Offer) -> Result<(Negotiated, u16), Error> {
        const WHAT: &str = "the OFFER";
        self.connection.send_json(app.route(), CONNECTION, json!({"type": "CONNECT"}));
        let request = json!(Message::Offer { seq_num: 1, offer: offer.clone() });
        self.connection.send_json(app.route(), STREAMING, request);
        let answered = |message: CastMessage| {
            let mut says = message.json();
            if app.is_gone(&message) {
                Some(Err(Error::Ended { what: WHAT, end: End::Stopped }))
            } else if message.namespace != STREAMING || says["type"] != "ANSWER" {
                None
            } else if says["result"] == "error" {
                Some(Err(refused(WHAT, &says["error"]["description"])))
            } else {
                let answer = serde_json::from_value::<Answer>(says["answer"].take());
                Some(answer.map_err(|error| Error::BadAnswer(printable(&error.to_string()))))
            }
        };
        let answer = self.expect(WHAT, self.patience, answered).await?;
        Ok((Negotiated::new(&offer, &answer)?, answer.udp_port))
    }

    async fn keep(mut self, app: App, mut owner: ChannelOwner) {
        let end = loop {
            tokio::select! {
                () = owner.closed() => {
                    self.stop(&app).await;
                    break End::Closed;
                }
                message = self.connection.receive() => match message {
                    Ok(message) if app.is_gone(&message) => break End::Stopped,
                    Ok(_) => {}
                    Err(end) => return owner.end(end),
                },
            }
        };
        self.connection.close().await;
        owner.end(end);
    }

    /// A device that is launched anew before it has confirmed a STOP may stop the new app. One
    /// that does not confirm is not waited for long, since someone may have pressed Ctrl-C.
    async fn stop(&mut self, app: &App) {
        let stop = json!({"type": "STOP", "requestId": 2, "sessionId": app.session});
        self.connection.send_json(TO_PLATFORM, RECEIVER, stop);
        let confirmed =
            |it: CastMessage| (it.namespace == RECEIVER && app.is_gone(&it)).then_some(Ok(()));
        _ = self.expect("STOP", self.patience / 4, confirmed).await;
    }
}
