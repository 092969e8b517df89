//! The capturing host's clock is set while it captures.

use tracing_flow::Timestamp;

use crate::formats::assert_smooth;
use crate::session::{Datagram, FRAMES, MS, SMOOTH, Session};
use crate::writer::Form;
use crate::{analyse, video};

/// Each step is a time and a size, in milliseconds.
pub(crate) fn stepped(datagrams: &[Datagram], steps: &[(i64, i64)]) -> Vec<Datagram> {
    let step = |datagram: &Datagram| {
        let past = steps.iter().filter(|(at, _)| datagram.at.nanos() > at * 1_000_000);
        let at = datagram.at.shifted(past.map(|(_, size)| size * 1_000_000).sum());
        Datagram { at, ..datagram.clone() }
    };
    datagrams.iter().map(step).collect()
}

#[test]
fn steps_of_any_size_and_sign_are_taken_out() {
    for steps in [
        &[(6000, 2000)][..],
        &[(6003, -2000)],
        &[(1500, 130)],
        &[(4011, -40)],
        &[(7000, 3_600_000)],
        &[(7000, -86_400_000)],
        &[(11_700, 500)],
        &[(3000, 1000), (8000, -1000)],
    ] {
        let capture = Form::default().write(&stepped(&SMOOTH.datagrams, steps));
        assert_smooth(&capture, steps);
        let found = analyse(&capture).0.clock_steps;
        let sizes = found.iter().map(|step| (step.nanos as f64 / 1e6).round() as i64);
        assert!(sizes.eq(steps.iter().map(|step| step.1)), "{found:?}");
    }
}

#[test]
fn the_reports_of_one_direction_show_a_large_step() {
    let one_way = stepped(&SMOOTH.datagrams, &[(5000, 2000)]);
    let (summary, report) =
        analyse(&Form::default().write(one_way.iter().filter(|it| it.from_sender)));
    assert_eq!((summary.clock_steps.len(), video(&report).frames.captured), (1, FRAMES));
}

#[test]
fn a_stall_is_no_step_and_a_step_hides_no_stall() {
    let stall = Timestamp::default() + 5000 * MS..Timestamp::default() + 6800 * MS;
    let session = Session::play(|_, path| path.holds.push(stall));
    for datagrams in [&session.datagrams, &session.at_sender] {
        let (summary, plain) = analyse(&Form::default().write(datagrams));
        assert_eq!(summary.clock_steps, []);
        let (summary, report) =
            analyse(&Form::default().write(&stepped(datagrams, &[(6000, 700)])));
        assert_eq!(summary.clock_steps.len(), 1);
        let [plain, found] = [&plain, &report].map(|it| video(it).delayed[0].frames_delay_s);
        assert!(plain > 1.3 && (plain - found).abs() < 0.005, "{plain} s, and {report}");
    }
    let one_way = session.datagrams.iter().filter(|datagram| datagram.from_sender);
    assert_eq!(analyse(&Form::default().write(one_way)).0.clock_steps, []);
}
