//! Races castflow's rate control against WebRTC's, over the same simulated paths and with the same
//! encoder, in virtual time. [`score`] defines the figures.

mod assembly;
mod cast;
mod diagnose;
mod floor;
mod gcc;
mod link;
mod paths;
mod peer;
mod player;
mod race;
mod score;
mod source;
mod table;

use std::path::PathBuf;

use anyhow::Context;
use castflow_wire::PlayoutDelay;
use clap::{Parser, ValueEnum};
use serde_json::Value;

use crate::cast::Cast;
use crate::floor::Floor;
use crate::gcc::Gcc;
use crate::paths::Path;
use crate::player::Decoder;
use crate::source::Encoder;
use crate::table::Table;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// A folder of mahimahi traces to race over, besides the built-in paths.
    traces: Option<PathBuf>,
    /// Only the paths whose names have this in them.
    #[arg(long, default_value = "")]
    path: String,
    /// Who takes part.
    #[arg(long, value_delimiter = ',', default_value = "castflow,screen,plain,stock,gcc")]
    contestants: Vec<Contestant>,
    /// Sends 128 kbit/s of sound too.
    #[arg(long)]
    audio: bool,
    /// Decides the frames' sizes.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Prints JSON lines.
    #[arg(long)]
    json: bool,
    /// Runs no race, but gives castflow faults whose truth is known, and prints their causes.
    #[arg(long)]
    diagnose: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Contestant {
    /// castflow at both ends, until a frame can be decoded.
    Castflow,
    /// The same under the automatic playout delay, until a frame is on the screen.
    Screen,
    /// castflow's receiver, speaking plain Cast.
    Plain,
    /// A receiver with libcast's habits.
    Stock,
    /// str0m, with a stand-in for libwebrtc's pushback on the encoder.
    Gcc,
    /// str0m alone, which shows what the stand-in does. It is no fair anchor.
    GccBare,
    /// The least delay that the path allows, with no goodput.
    Floor,
}

impl Contestant {
    fn race(self, path: &Path, encoder: Encoder) -> Value {
        let end = path.length + race::RUN_OUT;
        let deliveries = match self {
            Self::Castflow => race::run(Cast::immediate(encoder), path, encoder, end),
            Self::Plain => race::run(Cast::plain(encoder), path, encoder, end),
            Self::Stock => race::run(Cast::stock(encoder), path, encoder, end),
            Self::Gcc => race::run(Gcc::new(encoder, path), path, encoder, end),
            Self::GccBare => race::run(Gcc::bare(encoder, path), path, encoder, end),
            Self::Floor => race::run(Floor::default(), path, encoder, end),
            Self::Screen => {
                let cast = Cast::to_screen(encoder, PlayoutDelay::Auto, Decoder::default());
                return score::screen(&race::run(cast, path, encoder, path.length), path);
            }
        };
        score::transport(&deliveries, path, encoder)
    }

    fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().into()
    }
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if options.diagnose {
        let cases = diagnose::cases().into_iter().filter(|it| it.path.name.contains(&options.path));
        cases.for_each(|case| println!("{}", case.run()));
        return Ok(());
    }
    let read = |folder: &PathBuf| paths::traces(folder).context(folder.display().to_string());
    let traces = options.traces.as_ref().map(read).transpose()?.unwrap_or_default();
    let encoder = Encoder { seed: options.seed, audio: options.audio, ..Encoder::default() };
    let groups =
        [("traces", traces), ("built-in", paths::built_in()), ("further", paths::further())];
    for (group, paths) in groups {
        let mut table = Table::new(group, options.json);
        for path in paths.iter().filter(|path| path.name.contains(&options.path)) {
            for contestant in &options.contestants {
                table.add(&path.name, &contestant.name(), contestant.race(path, encoder));
            }
        }
        table.finish();
    }
    Ok(())
}
