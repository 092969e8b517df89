//! Standard output and error, whose readers may have had enough of them, as `head` has.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;

/// Writes a result to standard output.
pub(crate) fn print(text: impl Display) -> anyhow::Result<()> {
    let written = io::stdout().write_all(text.to_string().as_bytes());
    unless_unread(written).context("cannot write to standard output")
}

/// Writes a line of progress or advice to standard error.
pub(crate) fn say(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Passes over the error of a pipe that nobody reads any more.
pub(crate) fn unless_unread(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| (error.kind() == io::ErrorKind::BrokenPipe).then_some(()).ok_or(error))
}
