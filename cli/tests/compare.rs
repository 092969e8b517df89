//! `castflow compare`, run as a CI job runs it.

mod recorded;

use std::process::Command;

use recorded::{Folder, assert_fails};

#[test]
fn traces_and_reports_alike_pass_or_exit_with_3() {
    let folder = Folder::new();
    for (name, decode) in [("fast", 3), ("slow", 9)] {
        folder.trace(name, decode, None);
        let json = folder.succeeds(&["report", name, "--json"]);
        folder.write(&format!("{name}.json"), &json);
        folder.write(&format!("{name}.saved"), format!("\u{feff}{}", json.replace('\n', "\r\n")));
    }
    for [fast, slow] in [["fast", "slow"], ["fast.json", "slow.json"], ["fast.saved", "slow"]] {
        assert!(folder.succeeds(&["compare", slow, fast]).contains("No regression"));
        assert_fails(
            folder.run(&["compare", fast, slow]),
            3,
            "decode p50 went from 3.00 ms to 9.00",
        );
    }
    assert_fails(folder.run(&["compare", "fast", "slow", "--json"]), 3, r#""regression""#);
}

#[test]
fn a_budget_sets_limits_and_skips_a_warm_up() {
    let folder = Folder::new();
    folder.trace("smooth", 3, None);
    folder.trace("cold", 3, Some(10));
    let against = |after, budget: &str| {
        folder.write("budget.toml", budget);
        folder.run(&["compare", "smooth", after, "--budget", "budget.toml"])
    };
    assert_fails(against("cold", ""), 3, "frames delay went");
    assert!(against("cold", "warm_up_s = 1").status.success());
    assert_fails(against("smooth", "stages.decode.p99 = { worst = 2 }"), 3, "decode p99 went");
    assert_fails(against("smooth", "warmup = 1"), 1, "warmup");
}

#[test]
fn what_cannot_be_judged_exits_with_1() {
    let folder = Folder::new();
    let whole = std::fs::read(folder.trace("trace", 3, None)).unwrap();
    folder.write("start", &whole[..whole.len() / 10]);
    folder.write("other.json", "{}");
    std::fs::File::create(folder.path("huge.json")).unwrap().set_len((256 << 20) + 1).unwrap();
    for (file, cause) in [
        ("start", "needs 100"),
        ("other.json", "not a castflow report"),
        ("huge.json", "larger than 256 MiB"),
    ] {
        assert_fails(folder.run(&["compare", "trace", file]), 1, cause);
    }
}

#[test]
fn a_closed_pipe_does_not_hide_a_regression() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let mut compare = Command::new(env!("CARGO_BIN_EXE_castflow"));
    compare.arg("compare").args([folder.trace("fast", 3, None), folder.trace("slow", 9, None)]);
    assert_eq!(compare.stdout(writer).status().unwrap().code(), Some(3));
}
