//! The only place that decides what is a secret, and that removes secrets from text.
//!
//! A value is secret because of its origin (an encrypted file, or a Talos field that holds keys), in which case its
//! reader marks it, or because of its name and form, which this crate checks. Every marked value is remembered for the
//! life of the process, so [`scrub`] also removes a secret that appears in another program's output.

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
