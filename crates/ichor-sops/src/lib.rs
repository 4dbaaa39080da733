//! SOPS files: reading plain or encrypted YAML and JSON, and encrypting new secrets.
//!
//! Age keys need no other program. Files and rules with any other kind of key are handed to an installed `sops`.

mod age_key;
mod cipher;
mod creation;
mod decrypt;
mod edit;
mod encrypt;
mod keys;
mod label;
mod metadata;
mod new_key;
mod program;
pub mod rules;
mod selector;
mod stream;

pub use decrypt::{has_ciphertext, is_encrypted, open, open_masked, read, read_secret};
pub use edit::{Reencrypted, Unlocked};
pub use encrypt::{Encrypted, encrypt, encrypt_like, encrypt_secret};
pub use keys::Keys;
pub use label::{Label, label_of};
pub use new_key::{OwnKey, ensure_key};
pub use rules::RULES;
pub use stream::{Sealer, is_recipient, is_sealed, recipients_of, unseal};
