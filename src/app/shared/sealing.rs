//! Encryption of stored values with AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::app::shared::crypto::{random_bytes, sha256};

const VERSION: u8 = 1;
const SHORTEST_KEY: usize = 32;

pub struct SecretKey(LessSafeKey);

impl SecretKey {
    /// The text of a new key.
    pub fn generate() -> String {
        hex::encode(random_bytes::<32>())
    }

    pub fn from_text(text: &str) -> Result<Self, String> {
        if text.trim().len() < SHORTEST_KEY {
            return Err(format!(
                "must be at least {SHORTEST_KEY} random characters; try `openssl rand -hex 32`"
            ));
        }
        let key = UnboundKey::new(&AES_256_GCM, &sha256(text.trim().as_bytes()))
            .map_err(|error| error.to_string())?;
        Ok(Self(LessSafeKey::new(key)))
    }

    /// A version byte, the nonce, and the ciphertext. It opens only with the same `place`, so rows cannot be swapped.
    pub fn seal(&self, place: &str, value: &str) -> Vec<u8> {
        let nonce = random_bytes::<NONCE_LEN>();
        let mut sealed = value.as_bytes().to_vec();
        self.0
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(place),
                &mut sealed,
            )
            .expect("a secret is far shorter than AES-GCM's limit");
        [&[VERSION], nonce.as_slice(), &sealed].concat()
    }

    pub fn open(&self, place: &str, sealed: &[u8]) -> Option<String> {
        let (nonce, ciphertext) = sealed
            .strip_prefix(&[VERSION])?
            .split_first_chunk::<NONCE_LEN>()?;
        let mut buffer = ciphertext.to_vec();
        let value = self
            .0
            .open_in_place(
                Nonce::assume_unique_for_key(*nonce),
                Aad::from(place),
                &mut buffer,
            )
            .ok()?;
        String::from_utf8(value.to_vec()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_in_its_place() {
        let [key, other] = [(); 2].map(|()| SecretKey::from_text(&SecretKey::generate()).unwrap());
        let sealed = key.seal("user/a/token", "value");
        assert_eq!(key.open("user/a/token", &sealed).as_deref(), Some("value"));
        assert_eq!(key.open("user/b/token", &sealed), None);
        assert_eq!(other.open("user/a/token", &sealed), None);
        assert_ne!(sealed, key.seal("user/a/token", "value"));
    }
}
