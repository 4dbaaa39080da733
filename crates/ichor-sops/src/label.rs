//! A label in an age file's header. The header's MAC covers it, and age ignores a stanza that it does not know.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::BufRead;

use age::{DecryptError, Decryptor, EncryptError, Identity, Recipient};
use age_core::format::{FileKey, Stanza};

const TAG: &str = "ichor-label";

/// A recipient that adds the label's stanza to its own. As a separate recipient, the label could not be combined with
/// every key type.
pub(crate) struct Labelled {
    pub(crate) recipient: Box<dyn Recipient>,
    pub(crate) label: String,
}

impl Recipient for Labelled {
    fn wrap_file_key(&self, file_key: &FileKey) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let (mut stanzas, kinds) = self.recipient.wrap_file_key(file_key)?;
        stanzas.push(Stanza { tag: TAG.to_owned(), args: Vec::new(), body: self.label.clone().into_bytes() });
        Ok((stanzas, kinds))
    }
}

/// The label of an age file. Reading it needs no key, so it is authenticated only once the file has been decrypted.
pub fn label_of(input: impl BufRead) -> Option<String> {
    let reader = LabelReader::default();
    // age shows the header only to identities. This one opens nothing.
    let _ = Decryptor::new_buffered(input).ok()?.decrypt([&reader as &dyn Identity].into_iter());
    reader.label.into_inner()
}

#[derive(Default)]
struct LabelReader {
    label: RefCell<Option<String>>,
}

impl Identity for LabelReader {
    fn unwrap_stanza(&self, stanza: &Stanza) -> Option<Result<FileKey, DecryptError>> {
        if stanza.tag == TAG {
            self.label.replace(String::from_utf8(stanza.body.clone()).ok());
        }
        None
    }
}
