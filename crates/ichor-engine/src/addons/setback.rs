//! Failures, and whether to try again.

use ichor_planner::Outcome;
use ichor_spec::Object;
use ichor_yaml::Node;

pub(super) fn outcome(result: Result<(), Setback>) -> Outcome {
    match result {
        Ok(()) => Outcome::Done,
        Err(Setback { message, may_pass: true }) => Outcome::Retryable(message),
        Err(Setback { message, .. }) => Outcome::Failed(message),
    }
}

/// Why something did not work.
#[derive(Debug)]
pub(super) struct Setback {
    pub(super) message: String,
    may_pass: bool,
}

impl Setback {
    pub(super) fn lasting(message: impl Into<String>) -> Self {
        Self { message: message.into(), may_pass: false }
    }

    pub(super) fn passing(message: impl Into<String>) -> Self {
        Self { message: message.into(), may_pass: true }
    }

    /// By its words, which is all that helm passes on of what the API server said.
    pub(super) fn judged(message: String) -> Self {
        const OF_A_YOUNG_CLUSTER: [&str; 11] = [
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
        Self { may_pass: OF_A_YOUNG_CLUSTER.iter().any(|words| message.contains(words)), message }
    }

    /// Names the object that it is about.
    pub(super) fn about(self, object: &Object) -> Self {
        let Self { message, may_pass } = self.without_secrets_of(&object.body);
        Self { message: format!("{object}: {message}"), may_pass }
    }

    pub(super) fn unserved(object: &Object) -> Self {
        Self::lasting(format!("the cluster does not serve this kind in {}", object.api_version))
    }

    /// A refusal may quote what it was given.
    pub(super) fn without_secrets_of(self, tree: &Node) -> Self {
        let mut tree = tree.clone();
        ichor_secrecy::mark(&mut tree);
        ichor_secrecy::remember(&tree);
        Self { message: ichor_secrecy::scrub(&self.message), ..self }
    }
}
