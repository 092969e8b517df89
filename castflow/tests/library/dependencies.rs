//! What each kind of user has to build.

use std::process::Command;

#[track_caller]
fn assert_lacks(package: &str, options: &[&str], unwanted: &[&str]) {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(["tree", "--offline", "--edges", "normal", "--prefix", "none", "--package", package]);
    let ran = tree.args(options).output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    let listed = String::from_utf8(ran.stdout).unwrap();
    let names: Vec<_> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(names[0], package);
    let found: Vec<_> = unwanted.iter().filter(|name| names.contains(name)).collect();
    assert!(found.is_empty(), "{package} depends on {found:?}");
}

#[test]
fn the_library_has_no_codec_window_or_argument_parser() {
    let unwanted = ["castflow-media", "openh264", "opus-rs", "y4m", "minifb", "clap"];
    assert_lacks("castflow", &["--all-features"], &unwanted);
}

#[test]
fn what_does_not_record_has_no_protobuf_or_subscriber() {
    let recorder = ["prost", "tracing-subscriber", "tracing-perfetto", "tracing-flow"];
    assert_lacks("castflow-sender", &[], &recorder);
    assert_lacks("castflow-receiver", &[], &recorder);
    assert_lacks(
        "castflow",
        &["--no-default-features"],
        &[&recorder[..], &["quinn", "rustls"]].concat(),
    );
}

#[test]
fn reading_a_capture_needs_no_tokio() {
    assert_lacks("castflow-capture", &[], &["tokio"]);
}
