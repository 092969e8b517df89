use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

/// Names the format, and keeps an invite from beginning with `-`, like an option.
const PREFIX: &str = "cf1_";

/// Enough that a typing mistake is told from a wrong secret.
const CHECKSUM_LEN: usize = 4;

/// All that a sender needs to reach a receiver and be let in. As text, it is one word.
///
/// Whoever has it can stream to that receiver, so treat it as a password. `Debug` hides the secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invite {
    /// Where the receiver may be reached, best first. Behind NAT, put the public address here.
    /// A sender tries at most [`MAX_ADDRESSES`](Self::MAX_ADDRESSES).
    pub addresses: Vec<SocketAddr>,
    /// The SHA-256 of the receiver's certificate, in DER.
    pub fingerprint: [u8; 32],
    /// What proves to the receiver that a sender was invited.
    pub secret: [u8; 16],
}

/// Why some text is not an [`Invite`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InviteError {
    /// It does not begin as invites do.
    #[error("this is not an invite: one begins with `{PREFIX}`, and the receiver prints it")]
    NotAnInvite,
    /// It was changed or cut short.
    #[error("the invite is mistyped or incomplete: copy it again from the receiver")]
    Mistyped,
}

impl Invite {
    /// The most addresses that a listener gives, and that a sender tries.
    pub const MAX_ADDRESSES: usize = 8;
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_LEN] {
    *digest(&SHA256, bytes).as_ref().first_chunk().expect("a digest is longer")
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = postcard::to_stdvec(self).map_err(|_| fmt::Error)?;
        bytes.extend(checksum(&bytes));
        write!(f, "{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// Passes over what pasting adds: spaces and line breaks anywhere, quotes, a byte order mark.
impl FromStr for Invite {
    type Err = InviteError;

    fn from_str(text: &str) -> Result<Self, InviteError> {
        let word = text.replace(|it: char| it.is_whitespace() || "\"'`\u{feff}".contains(it), "");
        let encoded = word.strip_prefix(PREFIX).ok_or(InviteError::NotAnInvite)?;
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).map_err(|_| InviteError::Mistyped)?;
        let checked = bytes.split_last_chunk().filter(|(body, sum)| checksum(body) == **sum);
        checked.and_then(|(body, _)| postcard::from_bytes(body).ok()).ok_or(InviteError::Mistyped)
    }
}

impl fmt::Debug for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invite").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invite() -> Invite {
        let addresses = ["127.0.0.1:7400", "[::1]:7400"].map(|it| it.parse().unwrap()).into();
        Invite { addresses, fingerprint: [7; 32], secret: [9; 16] }
    }

    #[test]
    fn it_is_one_word_that_survives_pasting() {
        let word = invite().to_string();
        assert!(word.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it)));
        let pasted = format!("\u{feff} \"{}\r\n  {}\"\n", &word[..40], &word[40..]);
        assert_eq!((word.parse(), pasted.parse()), (Ok(invite()), Ok(invite())));
    }

    #[test]
    fn the_first_format_stays_readable() {
        let word = "cf1_AgB_AAAB6DkBAAAAAAAAAAAAAAAAAAAAAeg5BwcHBwcHBwcHBwcHBwcH\
                    BwcHBwcHBwcHBwcHBwcHBwcJCQkJCQkJCQkJCQkJCQkJ0EZBaA";
        assert_eq!(word.parse(), Ok(invite()));
    }

    #[test]
    fn any_wrong_or_missing_letter_is_noticed() {
        let word = invite().to_string();
        for at in PREFIX.len()..word.len() {
            let (before, after) = (&word[..at], &word[at + 1..]);
            let other = if word[at..].starts_with('A') { "B" } else { "A" };
            for text in [[before, other, after].concat(), [before, after].concat(), before.into()] {
                assert_eq!(text.parse::<Invite>(), Err(InviteError::Mistyped), "{text}");
            }
        }
        assert_eq!("127.0.0.1:7400".parse::<Invite>(), Err(InviteError::NotAnInvite));
    }
}
