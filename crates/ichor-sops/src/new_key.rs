//! Creating the user's first age key.

use std::fs::{DirBuilder, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ichor_yaml::Diagnostic;
use secrecy::ExposeSecret;

use crate::age_key::Identity;
use crate::encrypt::timestamp;
use crate::keys::{Keys, Place, State};
use crate::rules::KEY_UNUSABLE;

/// The key that new files are encrypted to when nothing names other recipients.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnKey {
    /// The public key.
    pub recipient: String,
    /// The file in which the key was just created. The user has to be told to back it up.
    pub created_in: Option<PathBuf>,
}

/// The user's first age key. If there is none, one is added to the file where sops looks.
pub fn ensure_key(keys: &Keys) -> Result<OwnKey, Diagnostic> {
    let mut places = keys.stored();
    if places.iter().all(|place| place.identities.is_empty()) {
        places.push(keys.commanded(""));
    }
    if let Some(identity) = places.iter().find_map(|place| place.identities.first()) {
        return Ok(OwnKey { recipient: identity.recipient(), created_in: None });
    }
    if let Some(place) = places.iter().find(|place| matches!(place.state, State::Locked | State::Faulty(_))) {
        return Err(KEY_UNUSABLE.finding(format!("cannot read an age key from {place}")).help(
            "fix it or move it away, or name your public key as `age` in a `creation_rules` entry of `.sops.yaml`",
        ));
    }
    let elsewhere = "set SOPS_AGE_KEY_FILE to a file that you can write, and ichor creates a key there";
    let path = keys.preferred_file().ok_or_else(|| {
        KEY_UNUSABLE.finding("there is no age key, and no configuration folder to create one in").help(elsewhere)
    })?;
    let key = append_key(&path).map_err(|error| {
        KEY_UNUSABLE.finding(format!("cannot create an age key in {}: {error}", path.display())).help(elsewhere)
    })?;
    keys.forget();
    Ok(key)
}

fn append_key(path: &Path) -> io::Result<OwnKey> {
    if let Some(folder) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file, so the key would be lost"));
    }
    // Another ichor may be making a key at this moment, and both must end up with the same one.
    file.lock()?;
    let mut present = Vec::new();
    file.read_to_end(&mut present)?;
    if let Some(identity) = Place::decode("", &present).identities.first() {
        return Ok(OwnKey { recipient: identity.recipient(), created_in: None });
    }
    if str::from_utf8(&present).is_ok_and(|text| text.starts_with('\u{feff}')) || present.contains(&0) {
        return Err(io::Error::other("sops reads only UTF-8 without a byte order mark"));
    }
    file.set_permissions(Permissions::from_mode(0o600))?;
    let (recipient, private) = Identity::generate();
    let gap = if present.last().is_some_and(|last| *last != b'\n') { "\n" } else { "" };
    let entry = format!("{gap}# created: {}\n# public key: {recipient}\n{}\n", timestamp(), private.expose_secret());
    if let Err(error) = file.write_all(entry.as_bytes()).and_then(|()| file.sync_all()) {
        // A partly written key would make sops ignore the whole file.
        file.set_len(present.len() as u64)?;
        return Err(error);
    }
    Ok(OwnKey { recipient, created_in: Some(path.to_owned()) })
}
