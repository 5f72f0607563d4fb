//! Encryption of stored values with AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use crate::app::shared::crypto::{random_bytes, random_secret, sha256};

const VERSION: u8 = 1;
const SHORTEST_KEY: usize = 32;

/// The key with which secrets, kubeconfigs and the like are encrypted before they are stored.
pub struct SecretKey(LessSafeKey);

impl SecretKey {
    /// Makes up the text of a new key.
    pub fn generate() -> String {
        random_secret()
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

    /// Encrypts a value, and gives a version byte, the nonce and the ciphertext.
    ///
    /// `label` names where the value is kept. The value opens only with the same label, so the
    /// contents of two rows cannot be swapped.
    pub fn seal(&self, label: &str, value: &str) -> Vec<u8> {
        let nonce_bytes = random_bytes::<NONCE_LEN>();
        let nonce = Nonce::assume_unique_for_key(nonce_bytes);
        let mut ciphertext = value.as_bytes().to_vec();
        self.0
            .seal_in_place_append_tag(nonce, Aad::from(label), &mut ciphertext)
            .expect("a secret is far shorter than AES-GCM's limit");
        [&[VERSION], nonce_bytes.as_slice(), &ciphertext].concat()
    }

    /// Decrypts a value. It gives `None` if the key or the label is not the one that sealed it.
    pub fn open(&self, label: &str, sealed: &[u8]) -> Option<String> {
        let rest = sealed.strip_prefix(&[VERSION])?;
        let (nonce_bytes, ciphertext) = rest.split_first_chunk::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce_bytes);
        let mut buffer = ciphertext.to_vec();
        let value = self
            .0
            .open_in_place(nonce, Aad::from(label), &mut buffer)
            .ok()?;
        String::from_utf8(value.to_vec()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_with_its_key_and_its_label() {
        let key = SecretKey::from_text(&SecretKey::generate()).unwrap();
        let other = SecretKey::from_text(&SecretKey::generate()).unwrap();
        let sealed = key.seal("user/a/token", "value");
        assert_eq!(key.open("user/a/token", &sealed).as_deref(), Some("value"));
        assert_eq!(key.open("user/b/token", &sealed), None);
        assert_eq!(other.open("user/a/token", &sealed), None);
        assert_ne!(sealed, key.seal("user/a/token", "value"));
    }
}
