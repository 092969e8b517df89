//! Run it with no argument on one host, and with the invite that it prints on another.

use castflow::{Frame, Listener, Offer, Sender, StreamOffer, Timestamp, Wait};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let recording = castflow::record("castflow-out")?; // A trace and a report, at each end.
    if let Some(invite) = std::env::args().nth(1) {
        let video = StreamOffer::video("h264", "60".parse()?, "8M".parse()?);
        let sender = Sender::new(Offer::new([video]));
        sender.connect(&invite.parse()?).wait()?; // Again for each receiver, or `mirror` to a TV.
        let video = sender.video().ok_or("no video")?;
        video.enqueue(Frame::key(vec![0; 50_000], Timestamp::now())).wait()?; // From your encoder.
        sender.close().wait()?;
    } else {
        let (listener, invite) = Listener::bind("0.0.0.0:7400")?;
        println!("{invite}");
        let receiver = listener.accept().wait()?;
        let video = receiver.video().ok_or("no video")?;
        while let Some(frame) = video.next_frame().wait() {
            video.played_out(frame.token, Timestamp::now())?; // Once you have shown its payload.
        }
        receiver.close().wait()?;
    }
    println!("{}", recording.finish()?);
    Ok(())
}
