//! Any other media file, decoded by the `ffmpeg` program.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::JoinHandle;

use castflow::Resolution;

use crate::opus::{CHANNELS, FRAME_SAMPLES, SAMPLE_RATE, Sound};

/// The first video stream of `path`, as Y4M.
pub(super) fn video(path: &Path, size: Option<Resolution>) -> io::Result<Output> {
    let scale = size.map(|size| format!("-s {size}")).unwrap_or_default();
    Output::of(path, &format!("-map 0:v:0 {scale} -pix_fmt yuv420p -f yuv4mpegpipe"))
}

/// The first audio stream of `path`. If there is none, it yields no sound.
pub(super) fn audio(path: &Path) -> io::Result<impl Iterator<Item = io::Result<Sound>> + use<>> {
    // The filter fills gaps, and any before the first sample, so that sound keeps to the picture.
    let format = format!("-af aresample=async=1:first_pts=0 -ar {SAMPLE_RATE} -ac {CHANNELS}");
    let mut output = Output::of(path, &format!("-map 0:a:0 {format} -f f32le"))?;
    const FRAME_BYTES: usize = FRAME_SAMPLES * CHANNELS * size_of::<f32>();
    Ok(std::iter::from_fn(move || {
        let mut bytes = Vec::with_capacity(FRAME_BYTES);
        let read = output.by_ref().take(FRAME_BYTES as u64).read_to_end(&mut bytes);
        bytes.resize(FRAME_BYTES, 0);
        let sound = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        read.map(|len| (len > 0).then_some(sound)).transpose()
    }))
}

/// What a running `ffmpeg` writes. If it fails, reading ends in its complaint.
pub(super) struct Output {
    child: Child,
    stdout: ChildStdout,
    complaint: Option<JoinHandle<Option<String>>>,
}

impl Output {
    fn of(path: &Path, options: &str) -> io::Result<Self> {
        // Without the prefix, a colon in the name would be taken for the end of a protocol's.
        let mut url = OsString::from("file:");
        url.push(path);
        let mut command = Command::new("ffmpeg");
        command.args(["-nostdin", "-loglevel", "error", "-i"]).arg(url);
        command.args(options.split_whitespace()).arg("-");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C is for the command, which ends its children when it is ready to.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut child = command.spawn().map_err(|error| {
            let hint = "install ffmpeg and put it on PATH, or convert the file to Y4M";
            io::Error::other(format!("it is not Y4M, and ffmpeg did not start ({error}): {hint}"))
        })?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let complaint = std::thread::spawn(move || {
            let mut lines = BufReader::new(stderr).split(b'\n').map_while(Result::ok);
            let first = lines.next();
            lines.for_each(drop);
            first.map(|line| String::from_utf8_lossy(&line).replace(char::is_control, ""))
        });
        Ok(Self { child, stdout, complaint: Some(complaint) })
    }
}

impl Read for Output {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.stdout.read(buffer)?;
        if len == 0 && !buffer.is_empty() && !self.child.wait()?.success() {
            let complaint = self.complaint.take().and_then(|thread| thread.join().ok()?);
            let complaint = complaint.unwrap_or_else(|| "it gave no reason".into());
            return Err(io::Error::other(format!("ffmpeg failed: {complaint}")));
        }
        Ok(len)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // Either fails only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
