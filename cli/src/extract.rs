use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use castflow_capture::{extract, read_offer};
use castflow_cast_channel::CastMessage;
use castflow_wire::Offer;

use crate::console::print;
use crate::input;

/// Decrypt the frames in a packet capture, given the session's OFFER
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A pcap or pcapng file
    capture: PathBuf,
    /// The session's OFFER as JSON, which holds its keys
    #[arg(long, value_name = "FILE")]
    offer: PathBuf,
    /// Where to write each frame, as DIR/SSRC/FRAME_ID.bin
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Overwrite frames that are already there
    #[arg(long)]
    force: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let offer = load(&args.offer).with_context(|| input::cannot_read(&args.offer))?;
    let capture = input::open(&args.capture).with_context(|| input::cannot_read(&args.capture))?;
    let streams = extract(capture, &offer, |ssrc, id, frame| {
        let folder = args.out.join(ssrc.to_string());
        let path = folder.join(format!("{id}.bin"));
        let create = if args.force { fs::File::create } else { fs::File::create_new };
        let written = fs::create_dir_all(&folder).and_then(|()| create(&path)?.write_all(frame));
        written.map_err(|error| {
            let exists = error.kind() == io::ErrorKind::AlreadyExists;
            let advice = if exists { "; --force overwrites it" } else { "" };
            io::Error::other(format!("cannot write {}: {error}{advice}", path.display()))
        })
    });
    let streams = streams.with_context(|| format!("cannot extract {}", args.capture.display()))?;
    for stream in &streams {
        let folder = args.out.join(stream.ssrc.to_string());
        print(format_args!("{}: {} frames\n", folder.display(), stream.frames))?;
        let left_out = [
            (stream.incomplete, "the capture lacks some of their packets"),
            (stream.truncated, "the snap length cut them; capture with `-s 0`"),
            (stream.unnumbered, "the capture began mid-stream, and does not show their whole ids"),
        ];
        for (frames, reason) in left_out.into_iter().filter(|(frames, _)| *frames > 0) {
            print(format_args!("  {frames} left out: {reason}\n"))?;
        }
    }
    anyhow::ensure!(streams.iter().any(|stream| stream.frames > 0), "no frame could be decrypted");
    Ok(ExitCode::SUCCESS)
}

/// An OFFER fits one Cast message, and saving it with indentation may make it a few times longer.
fn load(path: &Path) -> anyhow::Result<Offer> {
    const LIMIT: usize = 16 * CastMessage::MAX_BYTES;
    let mut json = Vec::new();
    fs::File::open(path)?.take(LIMIT as u64 + 1).read_to_end(&mut json)?;
    anyhow::ensure!(json.len() <= LIMIT, "it is over 1 MiB, so it is not an OFFER");
    Ok(read_offer(&json)?)
}
