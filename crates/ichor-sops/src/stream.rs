//! Whole files in age's own format, of any size, which the `age` program opens too.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use age::stream::StreamWriter;
use age::{Decryptor, Encryptor};
use ichor_yaml::{Source, parse};

use crate::age_key::{Identity, MAGIC, recipient};
use crate::keys::Keys;
use crate::label::{Label, Labelled};
use crate::metadata::{self, Metadata};

/// Whether this is an age public key that needs no plugin.
pub fn is_recipient(text: &str) -> bool {
    recipient(text).is_some()
}

/// The age keys that a SOPS file is encrypted to, except those that need a plugin. None for any other file.
pub fn recipients_of(path: &Path) -> Vec<String> {
    let documents = Source::read(path).and_then(|source| parse(&source)).unwrap_or_default();
    let metadata = metadata::block(&documents).and_then(|block| Metadata::read("", block).ok());
    let named = metadata.iter().flat_map(Metadata::age).map(|(recipient, _)| recipient);
    named.filter(|text| is_recipient(text)).map(str::to_owned).collect()
}

/// Encrypts what is written to it. What it has written cannot be opened until [`Sealer::finish`].
pub struct Sealer<W: Write>(StreamWriter<W>);

impl<W: Write> Sealer<W> {
    /// Fails with no recipient, or with post-quantum ones mixed with others. Anybody can read `label`.
    pub fn new(recipients: &[String], label: Label, output: W) -> io::Result<Self> {
        let parsed: Option<Vec<_>> = recipients.iter().map(|text| recipient(text)).collect();
        let mut parsed = parsed.ok_or_else(|| io::Error::other("a recipient is not an age public key"))?;
        if let Some(last) = parsed.pop() {
            parsed.push(Box::new(Labelled { recipient: last, label }));
        }
        let encryptor = Encryptor::with_recipients(parsed.iter().map(|recipient| &**recipient));
        encryptor.map_err(|error| io::Error::other(error.to_string()))?.wrap_output(output).map(Self)
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.finish()
    }
}

/// Whether the input is an age file. Nothing of it is consumed.
pub fn is_sealed(mut input: impl BufRead) -> io::Result<bool> {
    Ok(input.fill_buf()?.starts_with(MAGIC))
}

/// The contents of `input`, decrypted if it is an age file. A key command is asked for the keys of `recipients`.
///
/// It fails with [`io::ErrorKind::PermissionDenied`] if no key fits. A file that was altered fails as it is read.
pub fn unseal<'a>(
    mut input: impl BufRead + Send + 'a,
    recipients: &[String],
    keys: &Keys,
) -> io::Result<Box<dyn Read + Send + 'a>> {
    if !is_sealed(&mut input)? {
        return Ok(Box::new(input));
    }
    let asked = recipients.iter().map(String::as_str).chain(recipients.is_empty().then_some(""));
    let places: Vec<_> = keys.stored().into_iter().chain(asked.map(|recipient| keys.commanded(recipient))).collect();
    let identities = places.iter().flat_map(|place| &place.identities).map(Identity::for_age);
    match Decryptor::new_buffered(input).and_then(|decryptor| decryptor.decrypt(identities)) {
        Ok(reader) => Ok(Box::new(reader)),
        Err(age::DecryptError::NoMatchingKeys) => {
            let mut tried: Vec<String> = places.iter().map(ToString::to_string).collect();
            tried.dedup();
            let message = format!("none of your keys opens it; tried {}", tried.join(", "));
            Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
        }
        Err(error) => Err(io::Error::other(error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn only_a_recipient_opens_it_and_only_if_it_is_whole() {
        let [(ours, key), (_, other_key)] = [(); 2].map(|()| Identity::generate());
        let text = vec![7; 100_000];
        let label = Label { name: "lab".to_owned(), owner: Some("0a1b".to_owned()) };
        let mut sealer = Sealer::new(&[ours], label.clone(), Vec::new()).unwrap();
        sealer.write_all(&text).unwrap();
        let sealed = sealer.finish().unwrap();
        let open = |bytes: &[u8], key: &secrecy::SecretString| {
            let mut clear = Vec::new();
            unseal(bytes, &[], &Keys::only(key.expose_secret()))?.read_to_end(&mut clear).map(|_| clear)
        };
        assert!(open(&sealed, &key).unwrap() == text && open(&text, &key).unwrap() == text);
        assert_eq!(open(&sealed, &other_key).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        assert_eq!((crate::label_of(&sealed[..]), crate::label_of(&text[..])), (Some(label), None));
        assert!(open(&sealed[..sealed.len() - 1], &key).is_err());
    }
}
