//! The receiver's side of one connection: a device whose only app is mirroring.

use std::net::SocketAddr;
use std::sync::Arc;

use castflow_wire::{Answer, Message, Offer, Refusal};
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::connection::{Connection, REPLY_TIMEOUT};
use crate::listener::Verdict;
use crate::message::{
    AUDIO_MIRRORING_APP, CONNECTION, DEVICE_AUTH, EVERYONE, MIRRORING_APP, PLATFORM_RECEIVER,
    PLATFORM_SENDER, RECEIVER, STREAMING,
};
use crate::session::ChannelOwner;
use crate::{CastMessage, End, Identity, Offered, tls};

const APPS: [&str; 2] = [MIRRORING_APP, AUDIO_MIRRORING_APP];

/// Serves a sender until either end has had enough.
pub(crate) async fn serve(tcp: TcpStream, identity: Arc<Identity>, offers: mpsc::Sender<Offered>) {
    let (Ok(peer), Ok(local)) = (tcp.peer_addr(), tcp.local_addr()) else { return };
    let Ok(Ok((stream, certificate))) = timeout(REPLY_TIMEOUT, tls::accept(tcp)).await else {
        return;
    };
    let connection = Connection::new(stream, (PLATFORM_RECEIVER, PLATFORM_SENDER), REPLY_TIMEOUT);
    let state = State::Idle;
    Agent { connection, certificate, identity, offers, peer, local, app: None, state }.run().await;
}

struct Agent {
    connection: Connection,
    certificate: CertificateDer<'static>,
    identity: Arc<Identity>,
    offers: mpsc::Sender<Offered>,
    peer: SocketAddr,
    local: SocketAddr,
    app: Option<App>,
    state: State,
}

struct App {
    id: &'static str,
    /// Names both the app's session and its endpoint.
    session: String,
}

enum State {
    Idle,
    /// The embedder has yet to answer this message.
    Offered(CastMessage, oneshot::Receiver<Verdict>),
    Streaming(ChannelOwner),
}

impl State {
    /// Waits for the embedder to give its verdict on an offer, or to close the session.
    async fn embedder(&mut self) -> Option<Verdict> {
        match self {
            Self::Idle => std::future::pending().await,
            Self::Offered(_, verdict) => {
                Some(verdict.await.unwrap_or_else(|_| Err("the receiver is busy".into())))
            }
            Self::Streaming(owner) => {
                owner.closed().await;
                None
            }
        }
    }
}

impl Agent {
    async fn run(mut self) {
        let end = loop {
            // Open Screen's sender has no heartbeat, so only its media shows that it is there.
            let is_streaming = matches!(self.state, State::Streaming(_));
            self.connection.tolerates_silence = is_streaming;
            tokio::select! {
                message = self.connection.receive() => match message {
                    Ok(message) => self.on_message(message),
                    // Open Screen's sender hangs up before its STOP has left.
                    Err(End::Disconnected) => break End::Stopped,
                    Err(end) => break end,
                },
                verdict = self.state.embedder() => match verdict {
                    Some(verdict) => self.on_verdict(verdict),
                    None => break self.leave().await,
                },
                () = self.offers.closed(), if !is_streaming => break self.leave().await,
            }
        };
        self.end_session(end);
    }

    /// Tells the sender that the app has stopped, and closes the connection.
    async fn leave(&mut self) -> End {
        self.app = None;
        self.connection.send_json((PLATFORM_RECEIVER, EVERYONE), RECEIVER, self.status(&json!(0)));
        self.connection.close().await;
        End::Closed
    }

    fn end_session(&mut self, end: End) {
        if let State::Streaming(owner) = std::mem::replace(&mut self.state, State::Idle) {
            owner.end(end);
        }
    }

    fn on_message(&mut self, message: CastMessage) {
        let says = message.json();
        let is_for_app = self.app.as_ref().is_some_and(|app| app.session == message.destination);
        let reply = match (&*message.namespace, says["type"].as_str().unwrap_or_default()) {
            (DEVICE_AUTH, _) => {
                if let Some(proof) = self.identity.respond(message.payload(), &self.certificate) {
                    let reply = CastMessage::of_bytes(message.way_back(), DEVICE_AUTH, proof);
                    self.connection.send(&reply);
                }
                return;
            }
            // A sender that names versions waits to be told one. Older ones expect no reply.
            (CONNECTION, "CONNECT")
                if !says["protocolVersion"].is_null() || !says["protocolVersionList"].is_null() =>
            {
                json!({"type": "CONNECTED", "protocolVersion": 0})
            }
            (CONNECTION, "CLOSE") if is_for_app || message.destination == PLATFORM_RECEIVER => {
                return self.end_session(End::Stopped);
            }
            (RECEIVER, command) => self.on_command(command, &says),
            (STREAMING, "OFFER") if is_for_app => return self.on_offer(message, &says["offer"]),
            // Senders ask this to learn whether they may remote.
            (STREAMING, "GET_CAPABILITIES") => json!({
                "type": "CAPABILITIES_RESPONSE", "seqNum": says["seqNum"], "result": "error",
                "error": refusal("this receiver only mirrors".into()),
            }),
            _ => return,
        };
        self.connection.send_json(message.way_back(), &message.namespace, reply);
    }

    fn on_command(&mut self, command: &str, says: &Value) -> Value {
        let request = &says["requestId"];
        let failure = |kind, reason| json!({"type": kind, "requestId": request, "reason": reason});
        match command {
            "GET_STATUS" => {}
            "GET_APP_AVAILABILITY" => {
                let asked =
                    says["appId"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let verdict =
                    |id| if APPS.contains(&id) { "APP_AVAILABLE" } else { "APP_UNAVAILABLE" };
                let known: Value = asked.map(|id| (id, verdict(id))).collect();
                return json!({"responseType": command, "requestId": request, "availability": known});
            }
            "LAUNCH" => {
                let Some(id) = APPS.into_iter().find(|id| says["appId"] == *id) else {
                    return failure("LAUNCH_ERROR", "NOT_FOUND");
                };
                self.end_session(End::Replaced);
                self.app = Some(App { id, session: format!("{:032x}", rand::random::<u128>()) });
            }
            "STOP" => {
                let named = says["sessionId"].as_str();
                if self.app.as_ref().zip(named).is_some_and(|(app, named)| app.session != named) {
                    return failure("INVALID_REQUEST", "INVALID_SESSION_ID");
                }
                self.end_session(End::Stopped);
                self.app = None;
            }
            _ => return failure("INVALID_REQUEST", "INVALID_COMMAND"),
        }
        self.status(request)
    }

    fn status(&self, request: &Value) -> Value {
        let apps = self.app.iter().map(|app| {
            json!({
                "appId": app.id, "sessionId": app.session, "transportId": app.session,
                "displayName": "castflow", "isIdleScreen": false,
                "namespaces": [{"name": STREAMING}],
            })
        });
        let volume = json!({"controlType": "fixed", "level": 1.0, "muted": false});
        let status = json!({"applications": apps.collect::<Value>(), "volume": volume});
        json!({"type": "RECEIVER_STATUS", "requestId": request, "status": status})
    }

    fn on_offer(&mut self, message: CastMessage, offer: &Value) {
        let offer = match serde_json::from_value::<Offer>(offer.clone()) {
            Ok(offer) if offer.cast_mode == "mirroring" => offer.plain(),
            Ok(_) => return self.answer(&message, Err("this receiver only mirrors".into())),
            Err(error) => {
                return self.answer(&message, Err(format!("the OFFER cannot be read: {error}")));
            }
        };
        self.end_session(End::Replaced);
        let (verdict, awaited) = oneshot::channel();
        self.state = State::Offered(message, awaited);
        // If too many wait, this one is dropped, which declines it.
        _ = self.offers.try_send(Offered { offer, peer: self.peer, local: self.local, verdict });
    }

    fn on_verdict(&mut self, verdict: Verdict) {
        let State::Offered(request, _) = std::mem::replace(&mut self.state, State::Idle) else {
            return;
        };
        let answer = verdict.map(|(answer, owner)| {
            self.state = State::Streaming(owner);
            answer
        });
        self.answer(&request, answer);
    }

    fn answer(&mut self, request: &CastMessage, verdict: Result<Answer, String>) {
        let reply = Message::Answer {
            seq_num: request.json()["seqNum"].as_i64().unwrap_or_default(),
            result: if verdict.is_ok() { "ok" } else { "error" }.into(),
            error: verdict.as_ref().err().cloned().map(refusal),
            answer: verdict.ok(),
        };
        self.connection.send_json(request.way_back(), STREAMING, json!(reply));
    }
}

/// The protocol leaves the code to the receiver, and senders show the description.
fn refusal(description: String) -> Refusal {
    Refusal { code: 1, description }
}
