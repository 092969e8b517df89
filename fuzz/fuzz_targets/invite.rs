//! Whatever parses as an invite is printed as the same invite.

#![no_main]

use castflow_session::Invite;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(printed) = text.parse().map(|invite: Invite| invite.to_string()) {
        assert_eq!(printed.parse::<Invite>().unwrap().to_string(), printed);
    }
});
