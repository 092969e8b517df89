//! What must not allocate. The counter sees the thread that it runs on.

use allocation_counter::measure;
use castflow_link::Endpoint;
use castflow_receiver::{Receiver, ReceiverConfig, Release};
use castflow_sender::{Frame, Sender, SenderConfig};
use castflow_testbed::SECOND;
use castflow_wire::{Answer, Negotiated, Offer, PlayoutDelay, StreamOffer};
use tracing_flow::{Flow, Record, Recorder, Side, Step, StreamInfo, Timestamp};
use tracing_subscriber::prelude::*;

#[test]
fn a_flow_event_allocates_nothing_on_its_thread() {
    let (layer, recording) = Recorder::new().observer(|_: &Record| ()).start();
    let _installed = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let flow = Flow::open(Side::Receiver, StreamInfo::video("video"));
    let emit = |id| flow.frame(id).step(Step::Capture, Timestamp::now());
    emit(0);
    assert_eq!(measure(|| (1..1000).for_each(emit)).count_total, 0);
    recording.finish().unwrap();
}

#[test]
fn a_frame_of_a_thousand_packets_does_not_allocate_for_each() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _entered = runtime.enter();
    let video = StreamOffer::video("h264", "60".parse().unwrap(), "100M".parse().unwrap());
    let offer = Offer::new([video]).with_playout_delay(PlayoutDelay::Fixed(5 * SECOND));
    let session = Negotiated::new(&offer, &Answer::accept(&offer, 1)).unwrap();
    let [here, there] = [(); 2].map(|()| Endpoint::bind("127.0.0.1:0".parse().unwrap()).unwrap());
    let immediate = ReceiverConfig { release: Release::Immediate, ..ReceiverConfig::default() };
    let sender = Sender::new(&session, here.connect(there.local_addr()), SenderConfig::default());
    let receiver = Receiver::new(&session, there.accept(), immediate);
    let (to_send, to_play) = (sender.unwrap().video().unwrap(), receiver.unwrap().video().unwrap());
    let carry = || {
        to_send.try_enqueue(Frame::key(vec![7; 1_500_000], Timestamp::now())).unwrap();
        assert_eq!(runtime.block_on(to_play.next_frame()).unwrap().payload.len(), 1_500_000);
    };
    carry();
    let allocations = measure(carry).count_total;
    assert!((1..300).contains(&allocations), "{allocations}");
}
