//! SCRAM-SHA-256 verifiers (RFC 5802 and 7677), in the text form that PostgreSQL stores.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};

use crate::{Error, Result};

const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// A verifier with a new salt.
pub(super) fn verifier(password: &str) -> Result<String> {
    let mut salt = [0; 16];
    SystemRandom::new()
        .fill(&mut salt)
        .map_err(|_| Error::Runtime("the system gives no random numbers".into()))?;
    let [stored_key, server_key] =
        keys(password, &salt, ITERATIONS).map(|key| BASE64_STANDARD.encode(key));
    Ok(format!(
        "SCRAM-SHA-256${ITERATIONS}:{}${stored_key}:{server_key}",
        BASE64_STANDARD.encode(salt)
    ))
}

/// It takes as long without a verifier, so that its time does not tell which users exist.
pub(super) fn matches(verifier: Option<&str>, password: &str) -> bool {
    let parse = |verifier: &str| match verifier.split(['$', ':']).collect::<Vec<_>>()[..] {
        [_, iterations, salt, stored_key, _] => Some((
            iterations.parse().ok()?,
            BASE64_STANDARD.decode(salt).ok()?,
            BASE64_STANDARD.decode(stored_key).ok()?,
        )),
        _ => None,
    };
    let (iterations, salt, expected) =
        verifier.and_then(parse).unwrap_or((ITERATIONS, vec![0; 16], Vec::new()));
    let [found, _] = keys(password, &salt, iterations);
    // Verifying a MAC of each compares them in constant time.
    let blind = hmac::Key::new(hmac::HMAC_SHA256, &salt);
    hmac::verify(&blind, &expected, hmac::sign(&blind, &found).as_ref()).is_ok()
}

/// `StoredKey` and `ServerKey`.
fn keys(password: &str, salt: &[u8], iterations: NonZeroU32) -> [Vec<u8>; 2] {
    let mut salted = [0; digest::SHA256_OUTPUT_LEN];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password.as_bytes(), &mut salted);
    let sign = |label: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salted), label);
    [
        digest::digest(&digest::SHA256, sign(b"Client Key").as_ref()).as_ref().to_vec(),
        sign(b"Server Key").as_ref().to_vec(),
    ]
}
