use crate::contestants::Contestant::{self, *};
use crate::network::Network;
use crate::trial::{Trial, Workload};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Suite {
    /// W1 to W3 on loopback
    Clean,
    /// The same with GRO off
    NoGro,
    /// The same across a veth pair, which needs root
    Veth,
    /// W1 through a relay with 10 ms each way, and loss
    Lossy,
    /// Small, large and frequent frames, and the blocking API
    Wide,
    /// 200 sessions in one process, and an idle one
    Scale,
}

fn workload(name: &str, frame_bytes: usize, fps: Option<f64>) -> Workload {
    Workload { name: name.into(), frame_bytes, fps, sessions: 1 }
}

fn trials(workload: &Workload, network: Network, seconds: u32, who: &[Contestant]) -> Vec<Trial> {
    let trial = |&contestant| Trial { workload: workload.clone(), contestant, network, seconds };
    who.iter().map(trial).collect()
}

impl Suite {
    pub(crate) fn trials(self) -> Vec<Trial> {
        let w1 = workload("W1", 8_000_000 / 8 / 60, Some(60.0));
        let w2 = workload("W2", 50_000_000 / 8 / 60, Some(60.0));
        let w3 = workload("W3", 100_000, None);
        let (main, loopback) = ([Quinn, Plain, Authenticated], Network::Loopback);
        let standard = |network| {
            vec![
                trials(&w1, network, 8, &[Floor, Quinn, Plain, Authenticated]),
                trials(&w2, network, 8, &[Floor, Quinn, Plain, Untraced, Authenticated]),
                trials(&w3, network, 3, &main),
            ]
        };
        let groups = match self {
            Self::Clean => standard(loopback),
            Self::NoGro => standard(Network::NoGro),
            Self::Veth => standard(Network::Veth),
            Self::Lossy => [
                ("no loss", 0.0, 1.0),
                ("1%", 0.01, 1.0),
                ("5%", 0.05, 1.0),
                ("2% in bursts", 0.02, 4.0),
            ]
            .map(|(name, loss, burst)| {
                let named = Workload { name: format!("W1 {name}"), ..w1.clone() };
                trials(&named, Network::Relay { loss, burst }, 170, &main)
            })
            .into(),
            Self::Wide => vec![
                trials(&workload("100 B at 400/s", 100, Some(400.0)), loopback, 4, &main),
                trials(&workload("4 MB at 5/s", 4_000_000, Some(5.0)), loopback, 6, &main),
                trials(&workload("50 Mbit/s at 240/s", 26_042, Some(240.0)), loopback, 4, &main),
                trials(&workload("1 KB flat out", 1000, None), loopback, 3, &main),
                trials(&w2, loopback, 6, &[Quinn, Plain, Blocking]),
            ],
            Self::Scale => vec![
                trials(&w1, loopback, 6, &[Authenticated]),
                trials(
                    &Workload { name: "W1 x 200".into(), sessions: 200, ..w1.clone() },
                    loopback,
                    6,
                    &[Authenticated],
                ),
                trials(&workload("idle", 1000, Some(0.01)), loopback, 6, &[Authenticated]),
            ],
        };
        groups.concat()
    }
}
