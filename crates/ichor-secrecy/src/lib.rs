//! The one judge of what is a secret, and the one scrubber.
//!
//! A value is secret by its origin (an encrypted file, or a field of Talos's that holds keys), which its reader marks,
//! or by its name and form, which is judged here. Whatever is marked is remembered for the life of the process, so
//! [`scrub`] also removes a secret that comes back in another program's words.

mod names;
mod scrubber;
mod text;
mod tree;
mod values;

#[cfg(test)]
mod tests;

pub use names::{mentions_secret, names_secret, variable_is_secret};
pub use scrubber::{Scrubber, remember, scrub, scrub_untrusted};
pub use text::{holds_secret, may_hold_secret};
pub use tree::{
    hide, is_sensitive, mark, mark_entry, mark_secret_file, mark_typed, mark_variables, never_quote,
    visit_secret_places,
};
pub use values::{is_ordinary, is_reference};
