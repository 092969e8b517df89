//! Real files through the real codecs and sockets: what comes out is what went in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use castflow::{FrameId, PlayoutDelay, Resolution, Wait};
use castflow_demo_embedder::{Content, Loopback, Picture, Player, Source, SourceOptions};
use castflow_media::Error;
use parking_lot::Mutex;

fn open(path: &Path) -> Result<Source, Error> {
    open_at(path, None)
}

fn open_at(path: &Path, size: Option<Resolution>) -> Result<Source, Error> {
    // Long enough for no frame to be late on a busy machine.
    let playout_delay = PlayoutDelay::Fixed(Duration::from_secs(2));
    let content = Content::File(path.into());
    Source::open(SourceOptions { content, size, playout_delay, ..SourceOptions::default() })
}

fn decoded(source: Source) -> Vec<Picture> {
    let pictures = Arc::new(Mutex::new(BTreeMap::new()));
    let kept = Arc::clone(&pictures);
    let inspect = move |id: FrameId, picture: &Picture| _ = kept.lock().insert(id, picture.clone());
    let player = Player { inspect: Some(Arc::new(inspect)), ..Player::default() };
    Loopback::default().run(source, player).wait().unwrap();
    std::mem::take(&mut *pictures.lock()).into_values().collect()
}

/// In decibels, over all three planes.
fn psnr(picture: &Picture, original: &[u8]) -> f64 {
    let samples = picture.planes().concat();
    assert_eq!(samples.len(), original.len());
    let error: u64 =
        samples.iter().zip(original).map(|(a, b)| u64::from(a.abs_diff(*b)).pow(2)).sum();
    10.0 * (255.0 * 255.0 * samples.len() as f64 / error as f64).log10()
}

fn ffmpeg(input: &[&str], path: &Path, output: &[&str]) -> Vec<u8> {
    let ran =
        Command::new("ffmpeg").args(["-v", "error"]).args(input).arg(path).args(output).output();
    let ran = ran.expect("ffmpeg is on PATH");
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    ran.stdout
}

#[test]
fn an_odd_sized_444_y4m_file_with_an_awkward_name_plays() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("vidéo d'été 1.y4m");
    let shades = [40, 90, 140, 190];
    let frames = shades.map(|shade| [&b"FRAME\n"[..], &[shade; 65 * 49 * 3]].concat());
    std::fs::write(&path, [b"YUV4MPEG2 W65 H49 F30:1 C444\n", &frames.concat()[..]].concat())
        .unwrap();

    let pictures = decoded(open(&path).unwrap());
    assert_eq!(pictures.len(), shades.len());
    for (picture, shade) in pictures.iter().zip(shades) {
        assert_eq!(picture.size(), Resolution { width: 64, height: 48 });
        assert!(psnr(picture, &[shade; 64 * 48 * 3 / 2]) > 35.0);
    }
}

#[test]
fn a_run_that_is_dropped_stops_its_source() {
    let options = SourceOptions { length: Some(Duration::MAX), ..Default::default() };
    let source = Source::open(options).unwrap();
    let (stop, run) = (source.stop(), Loopback::default().run(source, Player::default()));
    assert!(run.wait_timeout(Duration::from_millis(200)).is_none());
    assert!(stop.is_raised());
}

#[test]
fn input_that_is_of_no_use_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("clip.y4m");
    assert!(open(&path).unwrap_err().to_string().contains("clip.y4m"));
    for (contents, fault) in [
        ("", "it is empty"),
        ("YUV4MPEG2 W8 H8 F25:1\n", "between 16x16 and 3840x2160"),
        ("YUV4MPEG2 W7680 H4320 F25:1\n", "between 16x16 and 3840x2160"),
    ] {
        std::fs::write(&path, contents).unwrap();
        assert!(open(&path).unwrap_err().to_string().contains(fault), "{contents}");
    }
}

#[test]
#[ignore = "needs ffmpeg"]
fn a_file_with_no_audio_plays_and_one_that_is_not_media_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("take 2: muet.mkv");
    ffmpeg(&["-f", "lavfi", "-i", "testsrc=s=161x91:r=25:d=0.2", "-c:v", "ffv1"], &path, &[]);
    let source = open(&path).unwrap();
    assert_eq!(source.to_string(), "160x90 H.264 at 25 fps");
    assert_eq!(decoded(source).len(), 5);

    std::fs::write(&path, "not a film").unwrap();
    assert!(open(&path).unwrap_err().to_string().contains("ffmpeg failed: "));
}

#[test]
#[ignore = "needs ffmpeg and CASTFLOW_FIXTURES"]
fn the_fixture_film_arrives_close_to_its_source() {
    let fixtures = PathBuf::from(std::env::var_os("CASTFLOW_FIXTURES").expect("CASTFLOW_FIXTURES"));
    let path = fixtures.join("media/big-buck-bunny-720p25.mp4");
    let originals = ffmpeg(&["-i"], &path, &["-s", "640x360", "-f", "rawvideo", "-"]);
    let originals = originals.chunks(640 * 360 * 3 / 2);

    // At half size, so that a busy machine still encodes it in real time.
    let pictures = decoded(open_at(&path, Some(Resolution { width: 640, height: 360 })).unwrap());
    assert_eq!(pictures.len(), originals.len());
    let scores: Vec<_> =
        pictures.iter().zip(originals).map(|(it, original)| psnr(it, original)).collect();
    let mean = scores.iter().sum::<f64>() / scores.len() as f64;
    let worst = scores.iter().copied().fold(f64::MAX, f64::min);
    println!("{} pictures, PSNR {mean:.1} dB on average and {worst:.1} dB at worst", scores.len());
    assert!(mean > 36.0 && worst > 30.0);
}
