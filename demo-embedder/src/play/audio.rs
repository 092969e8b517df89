use std::time::Duration;

use castflow_link::Timestamp;
use castflow_receiver::{DropReason, ReceiveStream, Step};
use tracing_flow::{PlayoutTimes, StreamInfo};

use crate::{Error, opus};

/// How much sound a device would want in hand.
const DEVICE_BUFFER: Duration = Duration::from_millis(10);

/// Decodes each frame, and reports when a loudspeaker would have played it.
pub(super) fn play(stream: &ReceiveStream, decode: bool) -> Result<(), Error> {
    let mut decoder = decode.then(opus::Decoder::new).transpose()?;
    let playout_times = Some(PlayoutTimes::Estimated);
    stream.flow().describe(Timestamp::now(), StreamInfo { playout_times, ..StreamInfo::default() });
    stream.set_lead(DEVICE_BUFFER);
    while let Some(frame) = stream.next_frame_blocking() {
        if let Some(decoder) = &mut decoder {
            _ = stream.mark(frame.token, Step::DecodeBegin, Timestamp::now());
            if decoder.decode(&frame.payload).is_none() {
                _ = stream.discard(frame.token, DropReason::Decoder, Timestamp::now());
                continue;
            }
            _ = stream.mark(frame.token, Step::DecodeEnd, Timestamp::now());
        }
        _ = stream.played_out(frame.token, frame.playout_time.max(Timestamp::now()));
    }
    Ok(())
}
