//! Why the host cluster did not do something.

use ichor_planner::Outcome;
use ichor_yaml::Diagnostic;

use crate::plan::Permission;

ichor_yaml::rules! {
    /// What can keep ichor from talking to a host cluster.
    pub static RULES;

    HOST_KUBECONFIG = Error "host-kubeconfig" "There is no way to log in to the host cluster",
        "The host is the provider's `context`, or the current one, in the provider's `kubeconfig`, or else in the \
         file that kubectl would read. Inside a pod with neither, it is that pod's own cluster.";

    HOST_UNREACHABLE = Error "host-unreachable" "The host cluster does not answer",
        "ichor acts only on a whole inventory: an object that it cannot see is not taken to be absent.";

    NOT_ON_HOST = Error "not-on-host" "The Cluster or VM to examine cannot be found",
        "The doctor looks in one namespace, `default` unless `-n` names another, of the cluster that kubectl would \
         talk to.";

    HOST_REFUSED = Error "host-refused" "The host cluster refused a request",
        "RBAC, a quota, a policy or a webhook stands in the way. Where it is RBAC, the finding names the permission.";
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the host cluster's kubeconfig cannot be used: {0}")]
    Kubeconfig(String),
    #[error("{}", if context.is_empty() { "the kubeconfig has no current context".to_owned() } else { format!("the kubeconfig has no context {context:?}") })]
    NoContext { context: String, known: Vec<String> },
    #[error("the host cluster of the context {context} does not answer ({reason})")]
    Unreachable { context: String, reason: String },
    #[error("this user lacks {permission} in {}", namespace.as_ref().map_or("the host cluster".to_owned(), |it| format!("the namespace {it}")))]
    Forbidden { permission: Permission, namespace: Option<String> },
    #[error("the host cluster says: {message}")]
    Refused { code: u16, message: String },
    #[error("the {0} is not ichor's")]
    NotOurs(String),
}

impl Failure {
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
            Self::Refused { code: 401, .. } => (&HOST_KUBECONFIG, format!("log in again, and {try_it}")),
            Self::Forbidden { .. } => {
                (&HOST_REFUSED, "have it granted; docs/kubevirt.md has a Role with all that ichor needs".to_owned())
            }
            Self::Refused { .. } | Self::NotOurs(_) => (&HOST_REFUSED, try_it.to_owned()),
        };
        rule.finding(self.to_string()).help(help)
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Unreachable { .. } => Outcome::Unknown(self.to_string()),
            // A webhook that does not answer gives 500, as does a field that the schema lacks.
            Self::Refused { code: 409 | 429 | 500.., .. } if !self.is_about_the_object() => {
                Outcome::Retryable(self.to_string())
            }
            _ => Outcome::Failed(self.to_string()),
        }
    }

    /// Whether the host read the object, and found fault with it.
    pub(super) fn is_about_the_object(&self) -> bool {
        matches!(self, Self::Refused { code, message }
            if matches!(code, 400 | 422) || message.contains("typed patch object") || message.contains("denied the request"))
    }
}
