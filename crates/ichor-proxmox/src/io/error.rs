//! Why a call to Proxmox failed, and whether trying again can help.

use ichor_engine::StepError;
use ichor_yaml::Diagnostic;

use crate::rules::{TOKEN, UNREACHABLE};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("{}", .0.message())]
    Untrusted(Diagnostic),
    /// The request was not sent.
    #[error("{0}")]
    Unreachable(String),
    /// The request may have taken effect.
    #[error("{0}")]
    NoReply(String),
    #[error("Proxmox refused the API token")]
    Unauthorized,
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error("the reply is not from Proxmox's API: {0}")]
    Unreadable(String),
    /// A task failed, or ichor found that it must not go on.
    #[error("{0}")]
    Failed(String),
}

/// What Proxmox says when another task has just used the VM or its storage, or has just migrated it.
const PASSING: [&str; 4] =
    ["can't lock file", "got lock request timeout", "checksum mismatch", ".conf' does not exist"];

impl Error {
    pub(super) fn says(&self, text: &str) -> bool {
        self.to_string().contains(text)
    }

    /// Whether the server, or the host that it forwards to, did not answer. Proxmox reports the latter as 595 to 599.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::NoReply(_) | Self::Refused { status: 502..=504 | 595..=599, .. })
    }

    pub(super) fn finding(self, url: &str) -> Diagnostic {
        match self {
            Self::Untrusted(finding) => finding,
            Self::Unauthorized => TOKEN.finding(format!("{url} refused the API token")).help(
                "check its ID and its expiry with `pveum user token list USER`; if its secret is lost, create a new token",
            ),
            error => UNREACHABLE.finding(format!("cannot query Proxmox at {url}: {error}")).help(
                "check `url` and its port, which is usually 8006; if that host is down, name another of its cluster",
            ),
        }
    }
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        let message = ichor_secrecy::scrub(&error.to_string());
        if matches!(error, Error::Unreachable(_)) || PASSING.iter().any(|text| message.contains(text)) {
            Self::retryable(message)
        } else if error.is_outage() {
            Self::unknown(message)
        } else {
            Self::failed(message)
        }
    }
}
