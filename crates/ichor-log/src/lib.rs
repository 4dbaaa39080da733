//! The log of what ichor sees, decides and sends.
//!
//! Other crates write to it with `tracing`'s macros, with [`Call`] for a request or a child process, and with
//! [`Changes`] for a state. Every line is scrubbed of secrets on its way out.

mod call;
mod cause;
mod changes;
mod file;
mod sink;

pub use call::{Call, Peer};
pub use cause::describe;
pub use changes::Changes;
pub use sink::{Filter, Log};
