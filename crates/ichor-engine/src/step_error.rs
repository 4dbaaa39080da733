//! Why a step did not succeed, and whether trying again can help.

use std::error::Error;
use std::fmt::Display;

use ichor_yaml::{Diagnostic, Node};

/// Whether the planner may try the step again. These are the failures of [`ichor_planner::Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepErrorKind {
    /// The step had no effect, and may work later.
    Retryable,
    /// No reply came, so the step may have taken effect.
    Unknown,
    /// The step had no effect, and trying again will not help.
    Failed,
}

/// The user sees the message. The source goes only to the log.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StepError {
    kind: StepErrorKind,
    message: String,
    #[source]
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl StepError {
    pub fn retryable(message: impl Into<String>) -> Self {
        Self { kind: StepErrorKind::Retryable, message: message.into(), source: None }
    }

    pub fn unknown(message: impl Into<String>) -> Self {
        Self { kind: StepErrorKind::Unknown, message: message.into(), source: None }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { kind: StepErrorKind::Failed, message: message.into(), source: None }
    }

    /// Uses the message of `source`.
    pub fn from_source(kind: StepErrorKind, source: impl Error + Send + Sync + 'static) -> Self {
        Self { kind, message: source.to_string(), source: Some(Box::new(source)) }
    }

    pub(crate) fn kind(&self) -> StepErrorKind {
        self.kind
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn with_kind(self, kind: StepErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// Starts the message with what it is about.
    pub(crate) fn context(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }

    /// Removes the secrets of `sent` from the message, since an error may quote its input.
    pub(crate) fn without_secrets_of(self, sent: &Node) -> Self {
        let mut sent = sent.clone();
        ichor_secrecy::mark(&mut sent);
        ichor_secrecy::remember(&sent);
        Self { message: ichor_secrecy::scrub(&self.message), ..self }
    }
}

impl From<Diagnostic> for StepError {
    fn from(finding: Diagnostic) -> Self {
        Self::failed(finding.message())
    }
}
