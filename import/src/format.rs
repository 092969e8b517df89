//! Tells formats apart by their first bytes, since names mislead and pipes have none.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Deserializer, Map, Value};

/// `source` as UTF-8, whichever byte order mark it has.
pub(crate) fn text(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source)
}

/// A format of text that holds frame timings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For [`Table::read_csv`](crate::Table::read_csv).
    Csv,
    /// For [`Table::read_json`](crate::Table::read_json).
    JsonRows,
    /// For [`read_chrome_trace`](crate::read_chrome_trace).
    ChromeTrace,
}

impl Format {
    /// How much of a file [`of`](Self::of) should be shown.
    pub const HEAD_BYTES: usize = 64 << 10;

    /// The format of a file that begins with `head`. `None` if it is not text.
    pub fn of(head: &[u8]) -> Option<Self> {
        let mut start = Vec::new();
        text(head).read_to_end(&mut start).ok()?;
        let is_binary = |byte: &u8| byte.is_ascii_control() && !b"\t\n\r\x0c\x1a".contains(byte);
        if start.iter().take(1024).any(is_binary) {
            return None;
        }
        let start = start.trim_ascii();
        let first = start.strip_prefix(b"[").map_or(start, <[u8]>::trim_ascii_start);
        if !first.starts_with(b"{") {
            let is_empty_array = start.starts_with(b"[") && matches!(first, b"" | b"]");
            return (!start.is_empty()).then_some(if is_empty_array {
                Self::ChromeTrace
            } else {
                Self::Csv
            });
        }
        // A row is a short object, while a trace in one object outlasts any head.
        let is_row = match Deserializer::from_slice(first).into_iter::<Map<String, Value>>().next()
        {
            Some(Ok(object)) => {
                !["ph", "traceEvents"].iter().any(|&key| object.contains_key(key))
                    && !object.is_empty()
            }
            Some(Err(error)) => error.is_syntax() && !first.windows(4).any(|it| it == b"\"ph\""),
            None => false,
        };
        Some(if is_row { Self::JsonRows } else { Self::ChromeTrace })
    }
}
