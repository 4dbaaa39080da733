//! Why the host cluster did not do something.

use ichor_engine::{ApiError, StepError, StepErrorKind};
use ichor_yaml::Diagnostic;

use crate::plan::Permission;

ichor_yaml::rules! {
    /// What can keep ichor from talking to a host cluster.
    pub static RULES;

    HOST_KUBECONFIG = Error "host-kubeconfig" "Logging in to the host cluster failed",
        "The host is the provider's `context`, or the current one, in the provider's `kubeconfig`, or else in the \
         file that kubectl would read. Inside a pod with neither, it is that pod's own cluster.";

    HOST_UNREACHABLE = Error "host-unreachable" "The host cluster does not answer",
        "ichor changes nothing without a complete inventory, because an object that it cannot read may still exist.";

    NOT_ON_HOST = Error "not-on-host" "The Cluster or VM to examine cannot be found",
        "The doctor looks in one namespace, `default` unless `-n` names another, of the cluster that kubectl would \
         talk to.";

    HOST_REFUSED = Error "host-refused" "The host cluster refused a request",
        "RBAC, a quota, a policy or a webhook denied it. If it was RBAC, the message names the missing permission.";
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the host cluster's kubeconfig cannot be used: {0}")]
    Kubeconfig(String),
    #[error("{}", if context.is_empty() { "the kubeconfig has no current context".to_owned() } else { format!("the kubeconfig has no context {context:?}") })]
    NoContext { context: String, known: Vec<String> },
    #[error("the host cluster of the context {context} does not answer ({source})")]
    Unreachable { context: String, source: ApiError },
    #[error("this user lacks {permission} in {}", namespace.as_ref().map_or("the host cluster".to_owned(), |it| format!("the namespace {it}")))]
    Forbidden { permission: Permission, namespace: Option<String> },
    #[error("the host cluster says: {0}")]
    Refused(#[source] ApiError),
    #[error("the {0} is not ichor's")]
    NotOurs(String),
}

impl Failure {
    /// Whether the host answered 403.
    pub fn is_forbidden(&self) -> bool {
        match self {
            Self::Forbidden { .. } => true,
            Self::Refused(error) => error.status() == Some(403),
            _ => false,
        }
    }

    pub fn finding(&self) -> Diagnostic {
        let try_it = "see that `kubectl get vm` works there";
        let (rule, help) = match self {
            Self::Kubeconfig(_) => {
                (&HOST_KUBECONFIG, "name the host's under `provider`, as `kubeconfig: PATH`".to_owned())
            }
            Self::NoContext { known, .. } => {
                (&HOST_KUBECONFIG, format!("give the provider a `context`; there are: {}", known.join(", ")))
            }
            Self::Unreachable { .. } => {
                (&HOST_UNREACHABLE, format!("{try_it}, or give the provider another `context`"))
            }
            Self::Refused(error) if error.status() == Some(401) => {
                (&HOST_KUBECONFIG, format!("log in again, and {try_it}"))
            }
            Self::Forbidden { .. } => (
                &HOST_REFUSED,
                "ask for this permission; docs/kubevirt.md has a Role with everything that ichor needs".to_owned(),
            ),
            Self::Refused(_) | Self::NotOurs(_) => (&HOST_REFUSED, try_it.to_owned()),
        };
        rule.finding(self.to_string()).help(help)
    }
}

impl From<Failure> for StepError {
    fn from(failure: Failure) -> Self {
        let kind = match &failure {
            Failure::Unreachable { .. } => StepErrorKind::Unknown,
            Failure::Refused(error) if error.is_transient() => StepErrorKind::Retryable,
            _ => StepErrorKind::Failed,
        };
        Self::from_source(kind, failure)
    }
}
