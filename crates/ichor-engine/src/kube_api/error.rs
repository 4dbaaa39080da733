//! A failed Kubernetes API request, and whether to retry it.

use std::error::Error;

use ichor_log::describe;

use crate::step_error::{StepError, StepErrorKind};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    status: Option<u16>,
    message: String,
    #[source]
    source: Option<Box<dyn Error + Send + Sync>>,
}

impl ApiError {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status: Some(status), message: message.into(), source: None }
    }

    pub fn timed_out() -> Self {
        Self { status: None, message: "the Kubernetes API request timed out".to_owned(), source: None }
    }

    /// The HTTP status, or `None` if no reply came. A request that is too malformed to send has 400.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the schema or an admission webhook rejected the object that was sent.
    pub fn is_object_rejected(&self) -> bool {
        // Server-side apply reports the first two with status 500, and a webhook chooses its own status.
        const REJECTIONS: [&str; 3] = ["typed patch object", "unable to convert unstructured", "denied the request"];
        match self.status {
            None => false,
            Some(400 | 422) => true,
            Some(_) => REJECTIONS.iter().any(|words| self.message.contains(words)),
        }
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self.status {
            None | Some(409 | 429 | 502..=504) => true,
            Some(500..) if !self.is_object_rejected() => true,
            Some(_) => is_transient_message(&self.message),
        }
    }
}

/// Whether an error message is one that a cluster gives while it is starting. helm reports no HTTP status.
pub(crate) fn is_transient_message(message: &str) -> bool {
    const TRANSIENT: [&str; 11] = [
        "failed calling webhook",
        "ensure CRDs are installed first",
        "error looking up service account",
        "unable to handle the request",
        "cluster unreachable",
        "connection refused",
        "connection reset",
        "connection lost",
        "broken pipe",
        ": EOF",
        "etcdserver:",
    ];
    TRANSIENT.iter().any(|words| message.contains(words))
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                // When an eviction is refused, only the causes name the PodDisruptionBudget.
                let mut causes = status.details.iter().flat_map(|details| &details.causes);
                let budget = causes.find(|cause| cause.reason == "DisruptionBudget");
                let message = budget.map_or(&status.message, |cause| &cause.message).clone();
                // kube's own error prints the status with `Debug`, whose escapes could hide a secret from the scrubber.
                Self { status: Some(status.code), message, source: Some(status) }
            }
            kube::Error::BuildRequest(error) => {
                Self { status: Some(400), message: describe(&error), source: Some(Box::new(error)) }
            }
            other => Self { status: None, message: describe(&other), source: Some(Box::new(other)) },
        }
    }
}

impl From<ApiError> for StepError {
    fn from(error: ApiError) -> Self {
        let kind = if error.is_transient() { StepErrorKind::Retryable } else { StepErrorKind::Failed };
        Self::from_source(kind, error)
    }
}

/// An observation records why a read failed as text.
impl From<ApiError> for String {
    fn from(error: ApiError) -> Self {
        error.message
    }
}

#[cfg(test)]
mod tests {
    use super::ApiError;

    #[test]
    fn a_busy_server_is_retried_and_a_bad_object_is_not() {
        for (status, message, expected) in [
            (409, "the object has been modified", true),
            (429, "too many requests", true),
            (503, "service unavailable", true),
            (500, "Internal error occurred: failed calling webhook", true),
            (500, "context deadline exceeded", true),
            (403, "error looking up service account shop/default", true),
            (403, "exceeded quota", false),
            (422, "spec.replicas: Invalid value", false),
            (500, "failed to create typed patch object: .date: field not declared in schema", false),
            (500, "unable to convert unstructured object to /v1, Kind=Pod: quantities must match", false),
            (500, "admission webhook \"policy\" denied the request", false),
        ] {
            assert_eq!(ApiError::new(status, message).is_transient(), expected, "{status} {message}");
        }
    }
}
