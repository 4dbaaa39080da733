//! What a spec may read besides files.

use std::collections::HashMap;
use std::fmt;

use ichor_sops::Keys;
use ichor_yaml::{Node, Rule, Scalar, Value};

/// The variables behind `${{ env.X }}`, and the keys for encrypted files. The default has neither.
pub struct Environment {
    variables: HashMap<String, String>,
    keys: Keys,
    codes: Vec<&'static str>,
    is_for_template: bool,
}

impl Environment {
    pub fn new(variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>, keys: Keys) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { variables, keys, ..Self::default() }
    }

    /// This process's variables, and the keys that sops would find.
    pub fn from_process() -> Self {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Self::new(variables, Keys::discover())
    }

    /// Lets a spec waive these rules too, besides [`all_rules`](crate::all_rules): those about a live cluster.
    #[must_use]
    pub fn with_rules(mut self, rules: impl IntoIterator<Item = &'static Rule>) -> Self {
        self.codes.extend(rules.into_iter().map(|rule| rule.code));
        self
    }

    /// Has the cluster's name and namespace read as words that a clusterctl template's variables replace.
    pub(crate) fn for_template(self) -> Self {
        Self { is_for_template: true, ..self }
    }

    pub(crate) fn is_for_template(&self) -> bool {
        self.is_for_template
    }

    pub(crate) fn codes(&self) -> impl Iterator<Item = &'static str> {
        self.codes.iter().copied()
    }

    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    pub fn var(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// What `${{ env.NAME }}` gives.
    pub fn value(&self, name: &str) -> Option<Node> {
        let text = self.var(name)?;
        let mut value: Node = Value::Scalar(Scalar::from_environment(text)).into();
        if ichor_secrecy::variable_is_secret(name, text) {
            ichor_secrecy::hide(&mut value);
        }
        Some(value)
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self { variables: HashMap::new(), keys: Keys::only(""), codes: Vec::new(), is_for_template: false }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
