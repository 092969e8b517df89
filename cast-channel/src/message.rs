//! What travels on the channel, and the names that both ends must agree on.

use bytes::{Buf, BufMut, BytesMut};
use prost::Message;
use serde_json::Value;

use crate::End;

pub(crate) const CONNECTION: &str = "urn:x-cast:com.google.cast.tp.connection";
pub(crate) const HEARTBEAT: &str = "urn:x-cast:com.google.cast.tp.heartbeat";
pub(crate) const DEVICE_AUTH: &str = "urn:x-cast:com.google.cast.tp.deviceauth";
pub(crate) const RECEIVER: &str = "urn:x-cast:com.google.cast.receiver";
/// Carries OFFER and ANSWER, despite its name.
pub(crate) const STREAMING: &str = "urn:x-cast:com.google.cast.webrtc";

pub(crate) const PLATFORM_SENDER: &str = "sender-0";
pub(crate) const PLATFORM_RECEIVER: &str = "receiver-0";
pub(crate) const EVERYONE: &str = "*";

pub(crate) const MIRRORING_APP: &str = "0F5096E8";
pub(crate) const AUDIO_MIRRORING_APP: &str = "85CDB22F";

const TEXT: i32 = 0;
const BINARY: i32 = 1;

/// One message of the Cast channel. It travels as a 32-bit length and then this protobuf.
#[derive(Clone, PartialEq, Message)]
pub struct CastMessage {
    #[prost(int32, required, tag = "1")]
    protocol_version: i32,
    /// The endpoint that speaks.
    #[prost(string, required, tag = "2")]
    pub source: String,
    /// The endpoint spoken to.
    #[prost(string, required, tag = "3")]
    pub destination: String,
    /// The protocol that the payload belongs to.
    #[prost(string, required, tag = "4")]
    pub namespace: String,
    #[prost(int32, required, tag = "5")]
    payload_type: i32,
    #[prost(string, optional, tag = "6")]
    text: Option<String>,
    #[prost(bytes = "vec", optional, tag = "7")]
    binary: Option<Vec<u8>>,
}

/// Who speaks to whom: the source, then the destination.
pub(crate) type Route<'a> = (&'a str, &'a str);

impl CastMessage {
    /// The longest message, as the protocol sets it.
    pub const MAX_BYTES: usize = 64 << 10;

    /// Takes the first message out of `buffer`, once all of it is there.
    pub fn take_from(buffer: &mut BytesMut) -> Result<Option<Self>, End> {
        let Some(len) = buffer.first_chunk().map(|len| u32::from_be_bytes(*len) as usize) else {
            return Ok(None);
        };
        if len > Self::MAX_BYTES {
            let limit = Self::MAX_BYTES;
            return Err(End::Broken(format!(
                "a message has {len} bytes, and the limit is {limit}"
            )));
        } else if buffer.len() < 4 + len {
            return Ok(None);
        }
        buffer.advance(4);
        let message = Self::decode(buffer.split_to(len));
        message.map(Some).map_err(|error| End::Broken(error.to_string()))
    }

    /// The payload, whichever field carries it.
    pub fn payload(&self) -> &[u8] {
        let text = self.text.as_ref().map(String::as_bytes);
        self.binary.as_deref().filter(|bytes| !bytes.is_empty()).or(text).unwrap_or_default()
    }

    /// The payload as JSON, or null if it is not that.
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.payload()).unwrap_or_default()
    }

    pub(crate) fn of_json(route: Route<'_>, namespace: &str, payload: &Value) -> Self {
        Self { text: Some(payload.to_string()), ..Self::empty(route, namespace, TEXT) }
    }

    pub(crate) fn of_bytes(route: Route<'_>, namespace: &str, payload: Vec<u8>) -> Self {
        Self { binary: Some(payload), ..Self::empty(route, namespace, BINARY) }
    }

    /// The route of a reply.
    pub(crate) fn way_back(&self) -> Route<'_> {
        (&self.destination, &self.source)
    }

    pub(crate) fn write(&self, out: &mut BytesMut) {
        out.put_u32(self.encoded_len() as u32);
        self.encode(out).expect("the buffer grows");
    }

    fn empty((source, destination): Route<'_>, namespace: &str, payload_type: i32) -> Self {
        let [source, destination, namespace] = [source, destination, namespace].map(String::from);
        Self { source, destination, namespace, payload_type, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_required_fields_even_when_they_are_zero() {
        let mut out = BytesMut::new();
        CastMessage::of_json(("a", "b"), "c", &Value::from(1)).write(&mut out);
        assert_eq!(&out[..], b"\0\0\0\x10\x08\0\x12\x01a\x1a\x01b\x22\x01c\x28\0\x32\x011");
    }

    #[test]
    fn a_message_may_arrive_a_byte_at_a_time() {
        let (message, mut all) = (CastMessage::of_bytes(("a", "b"), "c", vec![7]), BytesMut::new());
        message.write(&mut all);
        message.write(&mut all);
        let mut buffer = BytesMut::new();
        let taken = all.iter().filter_map(|&byte| {
            buffer.put_u8(byte);
            CastMessage::take_from(&mut buffer).unwrap()
        });
        assert_eq!(taken.collect::<Vec<_>>(), [message.clone(), message]);
    }

    #[test]
    fn an_overlong_message_is_refused_on_its_length_alone() {
        let take = |len: u32| CastMessage::take_from(&mut BytesMut::from(&len.to_be_bytes()[..]));
        assert_eq!(take(65_536), Ok(None));
        assert!(take(65_537).unwrap_err().to_string().contains("the limit is 65536"));
    }
}
