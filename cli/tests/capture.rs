//! The commands that read packet captures.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

/// Runs `castflow`, and gives its standard output, or its error if it fails.
fn castflow(arguments: &[&dyn AsRef<OsStr>]) -> Result<String, String> {
    let ran = Command::new(env!("CARGO_BIN_EXE_castflow")).args(arguments).output().unwrap();
    match ran.status.code() {
        Some(0) => Ok(String::from_utf8(ran.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(ran.stderr).unwrap()),
        _ => panic!("{ran:?}"),
    }
}

#[test]
fn a_capture_of_nothing_is_refused_by_name_and_leaves_no_output() {
    let folder = tempfile::tempdir().unwrap();
    let [capture, out] = ["réseau vide.pcap", "out"].map(|name| folder.path().join(name));
    let header = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes);
    fs::write(&capture, header.concat()).unwrap();
    for error in [castflow(&[&"report", &capture]), castflow(&[&"merge", &capture, &"--out", &out])]
    {
        assert!(error.unwrap_err().contains("réseau vide.pcap: it has no Cast Streaming traffic"));
    }
    let packed = folder.path().join("packed.pcap.gz");
    let mut packer = GzEncoder::new(fs::File::create(&packed).unwrap(), Compression::fast());
    packer.write_all(&header.concat()).unwrap();
    packer.finish().unwrap();
    assert!(castflow(&[&"report", &packed]).unwrap_err().contains("no Cast Streaming traffic"));
    assert!(castflow(&[&"report", &folder.path()]).unwrap_err().contains("it is a folder"));

    let extract =
        |offer: &PathBuf| castflow(&[&"extract", &capture, &"--offer", offer, &"--out", &out]);
    assert!(extract(&capture).unwrap_err().contains("it is not a Cast OFFER"));
    let huge = folder.path().join("huge.json");
    fs::write(&huge, vec![b' '; (1 << 20) + 1]).unwrap();
    assert!(extract(&huge).unwrap_err().contains("over 1 MiB"));
    assert!(!out.exists());
}

mod fixture {
    use super::*;

    fn shared(name: &str) -> PathBuf {
        let folder = std::env::var_os("CASTFLOW_FIXTURES").expect("CASTFLOW_FIXTURES");
        PathBuf::from(folder).join("captures").join(name)
    }

    fn json(output: Result<String, String>) -> Value {
        serde_json::from_str(&output.unwrap()).unwrap()
    }

    #[test]
    #[ignore = "needs CASTFLOW_FIXTURES"]
    fn a_capture_and_the_trace_made_of_it_give_the_same_report() {
        let folder = tempfile::tempdir().unwrap();
        let (capture, trace) = (shared("lossy.pcap"), folder.path().join("lossy.pftrace"));
        let direct = json(castflow(&[&"report", &capture, &"--json"]));
        let video = direct["streams"].as_array().unwrap().iter().find(|it| it["name"] == "60001");
        assert_eq!(video.unwrap()["delayed"][0]["cause"], "network");
        assert!(direct["notes"].to_string().contains("picture losses: 2"));

        castflow(&[&"merge", &capture, &"--out", &trace]).unwrap();
        assert_eq!(json(castflow(&[&"report", &trace, &"--json"]))["streams"], direct["streams"]);

        let other = castflow(&[&"report", &trace, &shared("clean.pcap")]);
        assert!(other.unwrap_err().contains("different sessions"));
        let both = json(castflow(&[&"report", &capture, &shared("clean.pcap"), &"--json"]));
        let played = both["streams"].as_array().unwrap().iter().map(|it| &it["frames"]["played"]);
        assert_eq!(played.map(|it| it.as_u64().unwrap()).sum::<u64>(), 2 * 880);
    }

    #[test]
    #[ignore = "needs CASTFLOW_FIXTURES"]
    fn both_ends_of_a_lossy_session_are_one_with_every_playout_and_the_paths_delay() {
        let ends = ["lossy.sender-side.pcap", "lossy.pcap"].map(shared);
        let both = json(castflow(&[&"report", &ends[0], &ends[1], &"--json"]));
        let streams = both["streams"].as_array().unwrap();
        let video = streams.iter().find(|it| it["name"] == "60001").unwrap();
        assert_eq!((streams.len(), &video["frames"]["played"]), (2, &330.into()));
        assert!((10.0..12.0).contains(&video["stages_ms"]["network"]["p50"].as_f64().unwrap()));
    }

    #[test]
    #[ignore = "needs CASTFLOW_FIXTURES"]
    fn extract_writes_each_frame_once_and_only_with_the_right_offer() {
        let out = tempfile::tempdir().unwrap();
        let (capture, out) = (shared("clean.pcap"), out.path());
        let extract =
            |offer| castflow(&[&"extract", &capture, &"--offer", &shared(offer), &"--out", &out]);
        assert!(
            extract("lossy.offer.json").unwrap_err().contains("the OFFER is of another session")
        );
        extract("clean.offer.json").unwrap();
        let frames = ["1001", "50001"].map(|ssrc| fs::read_dir(out.join(ssrc)).unwrap().count());
        assert_eq!(frames, [550, 330]);
        assert!(out.join("50001/329.bin").exists());
        assert!(extract("clean.offer.json").unwrap_err().contains("--force overwrites it"));
    }
}
