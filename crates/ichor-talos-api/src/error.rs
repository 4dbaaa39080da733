//! Why a handshake or a call failed, in the terms that decide what to do next.

use std::error::Error as _;
use std::fmt;
use std::time::SystemTime;

use crate::Fingerprint;

/// Why a stream did not result in a [`Peer`](crate::Peer). Only the handshake was sent to the node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    /// The stream broke, or what answered does not speak TLS.
    #[error("the TLS handshake failed: {0}")]
    Handshake(String),
    /// The stream is a tunnel, whose far end could not connect.
    #[error("the port is closed")]
    Refused,
    /// The TLS name is neither a DNS name nor an IP address.
    #[error("`{0}` is neither a host name nor an IP address")]
    InvalidName(String),
    /// The node is ours, and its clock is ahead of this machine's.
    #[error("the node's certificate is not valid yet: its clock is ahead of this machine's")]
    NotYetValid { not_before: SystemTime },
    /// The node is ours, and its clock is behind this machine's.
    #[error("the node's certificate has expired: its clock is behind this machine's")]
    Expired { not_after: SystemTime },
    /// The node is ours, but rejected the client certificate, often because it is not valid by the node's clock.
    #[error("the node refused the client certificate ({0}): check the node's clock and the certificate's dates")]
    CredentialsRefused(String),
    /// The node is in maintenance mode, with another key than the pinned one.
    #[error("the node's fingerprint is {found}, not {pinned}: it is another machine, or has generated a new key")]
    WrongFingerprint { pinned: Fingerprint, found: Fingerprint },
}

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The node answered with an error.
    #[error("the node refused ({code}): {message}")]
    Refused { code: Code, message: String },
    /// No answer came, so the call may or may not have taken effect.
    #[error("the connection was lost: {0}")]
    Lost(String),
    /// The resource, file or member does not exist.
    #[error("not found: {0}")]
    NotFound(String),
    /// This version of Talos, this role of node, or maintenance mode lacks the call or the resource type.
    #[error("not supported by the node: {0}")]
    NotSupported(String),
    /// The node answered with something that could not be read.
    #[error("the node's reply could not be read: {0}")]
    Malformed(String),
}

/// The gRPC status of a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// Also any plain error inside Talos.
    Unknown,
    InvalidArgument,
    DeadlineExceeded,
    AlreadyExists,
    PermissionDenied,
    FailedPrecondition,
    /// Any other status, by its number.
    Other(i32),
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Other(number) => write!(formatter, "{:?}", tonic::Code::from(number)),
            named => write!(formatter, "{named:?}"),
        }
    }
}

impl Error {
    /// The message on one line, without any secrets that it quotes or any config diff at its end.
    pub fn without_config(&self) -> String {
        let message = self.to_string();
        let mut kept = Vec::new();
        for line in message.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if line.contains("diff:") || line.starts_with("---") {
                break;
            }
            kept.push(line);
        }
        ichor_secrecy::scrub(&kept.join("\n")).replace('\n', " ")
    }

    pub(crate) fn from_status(status: tonic::Status) -> Self {
        // A status that the node sent has no source; one made from a transport error has.
        if let Some(mut cause) = status.source() {
            while let Some(deeper) = cause.source() {
                cause = deeper;
            }
            return Self::Lost(ichor_log::describe(cause));
        }
        // Errors that Talos has retried come as a list, even if there is only one.
        let message = status.message().replace(": 1 error(s) occurred:\n\t", ": ");
        let code = match status.code() {
            // apid relays calls to machined, and returns this status if that connection breaks during a call.
            tonic::Code::Unavailable | tonic::Code::Cancelled => return Self::Lost(message),
            _ if is_cut_short(&message) => return Self::Lost(message),
            tonic::Code::Internal if message.starts_with("failed to decode Protobuf") => {
                return Self::Malformed(message);
            }
            tonic::Code::NotFound => return Self::NotFound(message),
            tonic::Code::Unimplemented => return Self::NotSupported(message),
            tonic::Code::PermissionDenied if message.ends_with("is not supported") => {
                return Self::NotSupported(message);
            }
            tonic::Code::Unknown => Code::Unknown,
            tonic::Code::InvalidArgument => Code::InvalidArgument,
            tonic::Code::DeadlineExceeded => Code::DeadlineExceeded,
            tonic::Code::AlreadyExists => Code::AlreadyExists,
            tonic::Code::PermissionDenied => Code::PermissionDenied,
            tonic::Code::FailedPrecondition => Code::FailedPrecondition,
            other => Code::Other(other.into()),
        };
        Self::Refused { code, message }
    }
}

/// Recognises tonic's errors, which have no source, for a reply that ends early.
fn is_cut_short(message: &str) -> bool {
    ["protocol error: missing grpc-status", "Unexpected EOF decoding stream", "Missing response message"]
        .iter()
        .any(|start| message.starts_with(start))
}

/// Turns "it does not exist" into a value.
pub(crate) fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Error::NotFound(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::*;

    #[test]
    fn statuses_are_sorted_by_what_the_caller_can_conclude() {
        let refused = |code, message: &str| Error::Refused { code, message: message.into() };
        let unknown_type = "resource type \"X\" is not supported";
        for (status, expected) in [
            (Status::from_error(Box::new(std::io::Error::other("reset"))), Error::Lost("reset".into())),
            (Status::unavailable("EOF"), Error::Lost("EOF".into())),
            (Status::internal("Missing response message."), Error::Lost("Missing response message.".into())),
            (Status::not_found("gone"), Error::NotFound("gone".into())),
            (Status::not_found("pull: 1 error(s) occurred:\n\tgone"), Error::NotFound("pull: gone".into())),
            (Status::unimplemented("no"), Error::NotSupported("no".into())),
            (Status::permission_denied(unknown_type), Error::NotSupported(unknown_type.into())),
            (Status::permission_denied("not authorized"), refused(Code::PermissionDenied, "not authorized")),
            (Status::unknown("failed to parse config"), refused(Code::Unknown, "failed to parse config")),
            (Status::data_loss("x"), refused(Code::Other(15), "x")),
        ] {
            assert_eq!(Error::from_status(status), expected);
        }
    }

    #[test]
    fn a_refusal_names_its_status() {
        for (status, name) in
            [(Status::internal("no"), "Internal"), (Status::invalid_argument("no"), "InvalidArgument")]
        {
            assert_eq!(Error::from_status(status).to_string(), format!("the node refused ({name}): no"));
        }
    }
}
