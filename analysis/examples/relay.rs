//! Follows frames from a camera through a relay to two viewers, each a process of its own.
//!
//!     cargo run -p castflow-analysis --example relay -- FOLDER
//!
//! The relay runs two stages side by side. Each process records alone, on a clock that is set hours
//! apart from the others'. Their traces are then joined as FOLDER/trace.pftrace, and each viewer's
//! latency is set against the truth, which this machine's one real clock gives.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::UdpSocket;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use castflow_analysis::Analysis;
use tracing_flow::{
    Flow, Host, Recorder, Role, Side, Step, StreamInfo, StreamKey, Timestamp, merge_traces,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const FRAMES: u32 = 125;
const INTERVAL: Duration = Duration::from_millis(40);
const MS: Duration = Duration::from_millis(1);

/// Each but the camera also names the stream that leads to it.
const PROCESSES: [&str; 4] = ["camera", "relay", "left", "right"];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [folder] => run_all(Path::new(folder)),
        [folder, index, ports @ ..] => run_one(Path::new(folder), index.parse()?, ports),
        [] => Err("name a folder to write into".into()),
    }
}

fn run_all(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    // Each process says which port it listens on, so the last in the pipeline starts first.
    let mut outputs = Vec::new();
    let mut start = |index: usize, ports: &[String]| -> Result<String> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child = command
            .arg(folder)
            .arg(index.to_string())
            .args(ports)
            .stdout(Stdio::piped())
            .spawn()?;
        let mut lines =
            std::io::BufRead::lines(std::io::BufReader::new(child.stdout.take().ok_or("no pipe")?));
        let port = lines.next().ok_or("no port")??;
        outputs.push((PROCESSES[index], child, lines));
        Ok(port)
    };
    let viewers = [start(2, &[])?, start(3, &[])?];
    let relay = start(1, &viewers)?;
    start(0, &[relay])?;
    let mut truth = BTreeMap::new();
    for (name, mut child, lines) in outputs {
        for (id, line) in (0..).zip(lines) {
            truth.insert((name.to_owned(), id), line?.parse::<f64>()?);
        }
        child.wait()?;
    }

    let (mut analysis, (keep, rows)) = (Analysis::new(), mpsc::channel());
    analysis.on_frame(move |row| _ = keep.send(row.clone()));
    let traces = PROCESSES.map(|name| folder.join(format!("{name}.pftrace")));
    merge_traces(&traces, &folder.join("trace.pftrace"), &mut analysis)?;
    let report = analysis.report();
    report.save(folder)?;
    print!("{report}");

    let measured = rows
        .try_iter()
        .filter_map(|it| Some(((it.stream, it.timeline.frame?), it.timeline.latency()?)));
    let measured = BTreeMap::from_iter(measured);
    let error = |(frame, truth): (_, &f64)| {
        measured.get(frame).map_or(f64::INFINITY, |it| (it.as_secs_f64() * 1e3 - truth).abs())
    };
    let worst = truth.iter().map(error).fold(0.0, f64::max);
    println!("\nOf {} frames shown, the latency of each is right to {worst:.3} ms.", truth.len());
    if worst < 1.0 { Ok(()) } else { Err("that is too far off".into()) }
}

fn run_one(folder: &Path, index: usize, ports: &[String]) -> Result<()> {
    let recording =
        Recorder::new().file(folder.join(format!("{}.pftrace", PROCESSES[index])))?.attach();
    let process = Process { index, socket: UdpSocket::bind("127.0.0.1:0")? };
    process.socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    println!("{}", process.socket.local_addr()?.port());
    let next =
        |(stream, port): (usize, &String)| Ok((process.open(stream, Side::Sender), port.parse()?));
    let outputs = (index + 1..).zip(ports).map(next).collect::<Result<Vec<_>>>()?;
    match index {
        0 => camera(&process, &outputs),
        1 => relay(&process, &outputs),
        _ => viewer(&process),
    }?;
    Ok(recording.finish()?)
}

fn camera(process: &Process, outputs: &[(Flow, u16)]) -> Result<()> {
    let start = Timestamp::now();
    for id in 0..FRAMES {
        (start + INTERVAL * id).sleep_until();
        let (captured, frame) = (Timestamp::now(), outputs[0].0.frame(id.into()));
        frame.step(Step::Capture, process.clock(captured));
        thread::sleep(2 * MS);
        frame.step(Step::CaptureEnd, process.now());
        process.send(outputs[0], id, captured)?;
    }
    Ok(())
}

fn relay(process: &Process, outputs: &[(Flow, u16)]) -> Result<()> {
    let input = process.open(process.index, Side::Receiver);
    for id in 0..FRAMES {
        let (captured, frame) = (process.receive(input, id)?, input.frame(id.into()));
        let work = |stage, takes| {
            let began = process.now();
            thread::sleep(takes);
            frame.stage(stage, Role::Work, began..process.now());
        };
        thread::scope(|scope| {
            scope.spawn(|| work("ml", 20 * MS));
            work("scale", 15 * MS);
        });
        work("composite", 2 * MS);
        for output in outputs {
            output.0.frame(id.into()).made_from(frame, process.now());
            process.send(*output, id, captured)?;
        }
    }
    Ok(())
}

fn viewer(process: &Process) -> Result<()> {
    let input = process.open(process.index, Side::Receiver);
    for id in 0..FRAMES {
        let captured = process.receive(input, id)?;
        thread::sleep(3 * MS * process.index as u32);
        let shown = Timestamp::now();
        for step in [Step::RenderEnd, Step::PlayedOut] {
            input.frame(id.into()).step(step, process.clock(shown));
        }
        println!("{}", (shown - captured).as_secs_f64() * 1e3);
    }
    Ok(())
}

struct Process {
    index: usize,
    socket: UdpSocket,
}

impl Process {
    /// A real time on this process's clock, which stands in for another machine's.
    fn clock(&self, real: Timestamp) -> Timestamp {
        real + Duration::from_secs(3600) * self.index as u32
    }

    fn now(&self) -> Timestamp {
        self.clock(Timestamp::now())
    }

    /// Opens an end of the stream that leads to the process `to`.
    fn open(&self, to: usize, side: Side) -> Flow {
        let (process, frame_interval) = (Some(PROCESSES[self.index].into()), Some(INTERVAL));
        let info = StreamInfo { process, frame_interval, ..StreamInfo::video(PROCESSES[to]) };
        Flow::open_end(StreamKey(to as u64), side, Host::local(), self.now(), info)
    }

    /// Sends a frame, which is no more than its real capture time. The datagram and its answer
    /// each carry the time at which they left, as clock samples.
    fn send(&self, (flow, port): (Flow, u16), id: u32, captured: Timestamp) -> Result<()> {
        let (socket, sent) = (UdpSocket::bind("127.0.0.1:0")?, self.now());
        socket.set_read_timeout(self.socket.read_timeout()?)?;
        flow.frame(id.into()).step(Step::Sent, sent);
        socket.send_to(
            [sent, captured].map(|it| it.nanos().to_le_bytes()).as_flattened(),
            ("127.0.0.1", port),
        )?;
        let mut answer = [0; 8];
        socket.recv(&mut answer)?;
        flow.crossed(Timestamp::from_nanos(i64::from_le_bytes(answer)), self.now());
        Ok(())
    }

    /// Waits for a frame, and returns its real capture time.
    fn receive(&self, flow: Flow, id: u32) -> Result<Timestamp> {
        let mut words = [[0; 8]; 2];
        let (_, from) = self.socket.recv_from(words.as_flattened_mut())?;
        let ([sent, captured], arrived) =
            (words.map(i64::from_le_bytes).map(Timestamp::from_nanos), self.now());
        self.socket.send_to(&arrived.nanos().to_le_bytes(), from)?;
        flow.crossed(sent, arrived);
        flow.frame(id.into()).step(Step::Complete, arrived);
        Ok(captured)
    }
}
