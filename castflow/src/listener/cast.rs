use std::net::ToSocketAddrs;

use castflow_cast_channel::{Identity, Offered, Session};

use super::{Listener, Protocol, resolve};
use crate::connection::{Channel, endpoint_beside};
use crate::{Answer, Error, Options, Receiver, Wait, runtime};

impl Listener {
    /// Listens at `address` as a Cast device, which proves `identity` to senders that ask. An
    /// [`Announcement`](crate::cast::Announcement) lets them find it.
    ///
    /// The protocol cannot authenticate senders or their media: whoever reaches it can stream.
    pub fn bind_cast(
        address: impl ToSocketAddrs,
        identity: Identity,
        options: Options,
    ) -> Result<Self, Error> {
        let binding = castflow_cast_channel::Listener::bind(resolve(address)?, identity);
        let listener = runtime::run(async { Ok(binding.await?) }).wait()?;
        Ok(Self {
            address: listener.local_addr(),
            options,
            protocol: Protocol::Cast(listener.into()),
        })
    }
}

pub(super) fn answer(
    offered: Offered,
    mut answer: Answer,
    options: Options,
) -> Result<Receiver, Error> {
    runtime::enter(|_| {
        let endpoint = endpoint_beside(offered.local)?;
        answer.udp_port = endpoint.local_addr().port();
        let Session { negotiated, peer, channel, .. } = offered.answer(answer)?;
        let media =
            castflow_receiver::Receiver::new(&negotiated, endpoint.accept(), options.receiver)?;
        Receiver::start(media, negotiated, Some(peer), Channel::Cast(channel))
    })
}
