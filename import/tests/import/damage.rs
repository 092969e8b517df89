use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::{chrome, present_mon, read, tables};

#[test]
fn damage_anywhere_gives_frames_or_an_error_and_no_panic() {
    let files = [
        (tables::plain(), None),
        (tables::json_lines(), None),
        (present_mon::version_2(), None),
        (chrome::plain(), Some("picture")),
    ];
    let pieces = ["", "-", "9", "99999999999", "e18", ",", ".", "\"", "\n", "}", "é", "0"];
    let (mut random, mut readable) = (Xoshiro256PlusPlus::seed_from_u64(1), 0);
    for (file, option) in files.iter().cycle().take(400) {
        let mut file = file.clone().into_bytes();
        for _ in 0..random.random_range(1..4) {
            let place = random.random_range(0..file.len());
            file.splice(place..=place, pieces[random.random_range(0..pieces.len())].bytes());
        }
        readable += u32::from(read(file, *option).is_ok());
    }
    assert!((40..360).contains(&readable), "{readable} were readable");
}
