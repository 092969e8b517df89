//! Timings in every format and as people save them, against the times that they were made from.

mod chrome;
mod damage;
mod present_mon;
mod supplement;
mod tables;

use castflow_import::{Format, Table, Unit, read_chrome_trace};
use tracing_flow::foreign::ForeignTrace;
use tracing_flow::{Host, OfflineRecording, Outcome, Record, TraceEnd};

/// A frame's stream, id, outcome and latency, and its stages by name, in microseconds.
type Frame = (String, Option<u64>, Outcome, u128, Vec<(String, u128)>);

#[derive(Debug, Default)]
struct Read {
    frames: Vec<Frame>,
    notes: Vec<String>,
    cut_short: bool,
}

/// Reads `files` in the format that the first is seen to have. `option` is a unit or an argument.
fn read_all(files: &[&[u8]], option: Option<&str>) -> Result<Read, String> {
    let (mut frames, mut names) = (Vec::new(), std::collections::HashMap::new());
    let mut observer = |record: &Record| match record {
        Record::Stream { stream, info, .. } => {
            _ = names.insert(*stream, info.name.clone().unwrap())
        }
        Record::Frame(it) => {
            let mut stages: Vec<_> =
                it.stages().map(|it| (it.name.into(), it.duration.as_micros())).collect();
            stages.sort();
            frames.push((
                names[&it.stream].clone(),
                it.frame,
                it.outcome,
                (it.end() - it.begin()).as_micros(),
                stages,
            ));
        }
        _ => {}
    };
    let mut recording = OfflineRecording::new(Host::local(), 0).observer(&mut observer);
    let format =
        Format::of(&files[0][..files[0].len().min(Format::HEAD_BYTES)]).ok_or("not text")?;
    let mut read = || -> Result<_, Box<dyn std::error::Error>> {
        if format == Format::ChromeTrace {
            let mut trace = ForeignTrace::by_arguments(option.map(String::from));
            let end = read_chrome_trace(files[0], &mut trace)?;
            return Ok((trace.record(&mut recording)?, end == TraceEnd::CutShort));
        }
        let mut table = Table::new(option.map(str::parse::<Unit>).transpose()?);
        for (&file, name) in files.iter().zip(["a", "b"]) {
            if format == Format::Csv {
                table.read_csv(name, file)
            } else {
                table.read_json(name, file)
            }?;
        }
        let summary = table.record(&mut recording)?;
        Ok((summary.notes, summary.cut_short))
    };
    let (notes, cut_short) = read().map_err(|error| error.to_string())?;
    recording.finish().unwrap();
    frames.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(Read { frames, notes, cut_short })
}

fn read(file: impl AsRef<[u8]>, option: Option<&str>) -> Result<Read, String> {
    read_all(&[file.as_ref()], option)
}

/// How long `frame` spent in `stage`.
fn stage(frame: &Frame, stage: &str) -> Option<u128> {
    frame.4.iter().find(|it| it.0 == stage).map(|it| it.1)
}

#[track_caller]
fn assert_refused(read: Result<Read, String>, words: &[&str]) {
    let message = read.map(|it| it.frames.len()).unwrap_err();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}
