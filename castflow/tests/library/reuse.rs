//! Secrets that are used twice.

use castflow::link::{Authenticated, Endpoint, LinkSecret, Side};
use castflow::{Answer, Negotiated, Receiver, Sender, Wait};

use crate::{LOOPBACK, add_receiver, key, offer, options, play};

fn endpoint() -> Endpoint {
    Endpoint::bind(LOOPBACK.parse().unwrap()).unwrap()
}

#[test]
fn every_session_of_one_offer_has_keys_of_its_own() {
    let offer = offer();
    let senders = [(); 2].map(|()| Sender::new(offer.clone()));
    let mut keys = vec![offer.streams[0].keys.clone()];
    for sender in senders.iter().chain(&senders) {
        let used = add_receiver(sender).1.negotiated().streams[0].offer.keys.clone();
        assert!(!keys.contains(&used));
        keys.push(used);
    }
}

#[test]
fn one_link_secret_serves_session_after_session() {
    let (sender, secret) = (Sender::new(offer()), LinkSecret::random());
    for number in 0..3 {
        let (offer, far) = (sender.offer(), endpoint());
        let session = Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap();
        let link = Authenticated::new(far.accept(), secret.clone(), Side::Receiver);
        let receiver = Receiver::attach(&session, link, &options()).unwrap();
        let link = endpoint().connect(far.local_addr());
        let peer = sender.attach(&session, Authenticated::new(link, secret.clone(), Side::Sender));
        sender.video().unwrap().enqueue(key(number)).wait().unwrap();
        assert_eq!(play(&receiver).payload[0], number);
        peer.unwrap().close().wait().unwrap();
    }
}

#[test]
fn own_signalling_cannot_send_under_the_same_keys_twice() {
    let (sender, far) = (Sender::new(offer()), endpoint());
    let offer = sender.offer();
    let attach = || {
        let session = Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap();
        sender.attach(&session, endpoint().connect(far.local_addr()))
    };
    attach().unwrap();
    assert!(attach().unwrap_err().to_string().contains("have been used before"));
}
