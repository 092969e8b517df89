use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use castflow::Timestamp;

/// A part of the video pipeline that can be held up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Stage {
    Capture,
    Encode,
    Network,
    Decode,
    Render,
}

/// A fault to cause on purpose, written `STAGE:MS@SECOND`. The trace is told nothing of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stall {
    /// What is held up.
    pub stage: Stage,
    /// For how long.
    pub length: Duration,
    /// How far into the stream.
    pub at: Duration,
}

/// Text that does not describe a [`Stall`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected STAGE:MS@SECOND, such as decode:120@3, where STAGE is capture, encode, network, \
     decode or render, and MS is at most 60000"
)]
pub struct StallError;

impl FromStr for Stall {
    type Err = StallError;

    fn from_str(text: &str) -> Result<Self, StallError> {
        let (stage, times) = text.split_once(':').ok_or(StallError)?;
        let (millis, second) = times.split_once('@').ok_or(StallError)?;
        let stage = match stage.trim() {
            "capture" => Stage::Capture,
            "encode" => Stage::Encode,
            "network" => Stage::Network,
            "decode" => Stage::Decode,
            "render" => Stage::Render,
            _ => return Err(StallError),
        };
        let seconds = |text: &str| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
        let length = seconds(millis).map(|it| it / 1000).filter(|it| *it <= Duration::from_mins(1));
        Ok(Self {
            stage,
            length: length.ok_or(StallError)?,
            at: seconds(second).ok_or(StallError)?,
        })
    }
}

/// The stalls that one stage still has before it.
#[derive(Debug)]
pub struct Stalls(pub Vec<Range<Timestamp>>);

impl Stalls {
    /// Those of `stage`, in a stream that starts now.
    pub fn of(stage: Stage, all: &[Stall]) -> Self {
        let (start, its) = (Timestamp::now(), all.iter().filter(|stall| stall.stage == stage));
        Self(its.map(|stall| start + stall.at..start + stall.at + stall.length).collect())
    }

    /// Sleeps through any whose time has come.
    pub fn sleep_if_due(&mut self) {
        for stall in self.0.extract_if(.., |stall| stall.start <= Timestamp::now()) {
            std::thread::sleep(stall.end - stall.start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_fractions_and_refuses_nonsense() {
        let (length, at) = (Duration::from_micros(12_500), Duration::from_millis(1500));
        assert_eq!("render:12.5@1.5".parse(), Ok(Stall { stage: Stage::Render, length, at }));
        for text in
            ["", "decode", "decode:5", "gpu:5@1", "decode:-5@1", "decode:5@nan", "decode:1e9@1"]
        {
            assert_eq!(text.parse::<Stall>(), Err(StallError), "{text}");
        }
    }
}
