//! What a spec may read besides files.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use ichor_sops::Keys;
use ichor_yaml::{Diagnostic, Node, Rule, Scalar, Source, Value};

use crate::command::{CommandRunner, SourceCommand};
use crate::provider::Providers;
use crate::rules::{COMMAND_FAILED, COMMAND_NOT_RUN};

/// The environment variables for `${{ env.X }}`, and the keys for encrypted files. The default value has neither.
pub struct Environment {
    variables: HashMap<String, String>,
    keys: Keys,
    codes: Vec<&'static str>,
    providers: &'static Providers,
    name_placeholder: Option<&'static str>,
    /// Texts that are read in place of the files at these canonical paths.
    replaced: HashMap<PathBuf, Arc<Source>>,
    /// If unset, no command is run.
    runner: Option<CommandRunner>,
    /// Whether encrypted files are read without their keys.
    is_masked: bool,
    /// A command runs only once, since it may ask for a password.
    outputs: Mutex<Outputs>,
    borrowed_outputs: Option<Outputs>,
}

type Outputs = HashMap<SourceCommand, Result<Vec<Node>, Diagnostic>>;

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

    /// Lets a spec waive these rules in addition to [`all_rules`](crate::all_rules), such as the live cluster rules.
    #[must_use]
    pub fn with_rules(mut self, rules: impl IntoIterator<Item = &'static Rule>) -> Self {
        self.codes.extend(rules.into_iter().map(|rule| rule.code));
        self
    }

    #[must_use]
    pub fn with_providers(self, providers: &'static Providers) -> Self {
        Self { providers, ..self }
    }

    /// Allows the commands that a spec names under `secrets` and `varsFrom` to run.
    #[must_use]
    pub fn running_commands(self, runner: CommandRunner) -> Self {
        Self { runner: Some(runner), ..self }
    }

    /// Runs no command, and answers one that `other` has run with its output there, in whichever folder it is named.
    #[must_use]
    pub fn with_outputs_of(self, other: &Self) -> Self {
        let outputs = other.outputs.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Self { runner: None, borrowed_outputs: Some(outputs), ..self }
    }

    /// Reads encrypted files without a key, with a placeholder for each encrypted value.
    #[must_use]
    pub fn masking_encrypted_values(self) -> Self {
        Self { is_masked: true, ..self }
    }

    /// Replaces the cluster's name with this word, so that a template can later substitute a variable for the word.
    #[must_use]
    pub fn for_template(self, name_placeholder: &'static str) -> Self {
        Self { name_placeholder: Some(name_placeholder), ..self }
    }

    /// Makes every later load read `source` in place of the file at `path`, which is not changed.
    pub fn replace_file(&mut self, path: &Path, source: Arc<Source>) {
        self.replaced.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()), source);
    }

    fn replacement(&self, path: &Path) -> Option<&Arc<Source>> {
        if self.replaced.is_empty() { None } else { self.replaced.get(&path.canonicalize().ok()?) }
    }

    pub(crate) fn is_replaced(&self, path: &Path) -> bool {
        self.replacement(path).is_some()
    }

    /// The documents of a plain or encrypted file.
    pub(crate) fn read(&self, path: &Path) -> Result<Vec<Node>, Diagnostic> {
        match self.replacement(path) {
            Some(source) => ichor_sops::open(source, &self.keys),
            None if self.is_masked => ichor_sops::open_masked(&Source::read(path)?),
            None => ichor_sops::read(path, &self.keys),
        }
    }

    /// The documents that a command prints. No finding quotes them.
    pub(crate) fn output_of(&self, command: &SourceCommand) -> Result<Vec<Node>, Diagnostic> {
        let mut outputs = self.outputs.lock().unwrap_or_else(PoisonError::into_inner);
        outputs.entry(command.clone()).or_insert_with(|| self.run(command)).clone()
    }

    fn run(&self, command: &SourceCommand) -> Result<Vec<Node>, Diagnostic> {
        if let Some(outputs) = &self.borrowed_outputs {
            let is_same = |it: &SourceCommand| (&it.program, &it.arguments) == (&command.program, &command.arguments);
            let same = outputs.iter().find(|(it, _)| is_same(it));
            return same.map(|(_, output)| output.clone()).unwrap_or_else(|| {
                let finding =
                    COMMAND_NOT_RUN.finding(format!("{command} is not run, since your own spec does not name it"));
                Err(finding.help("compare with a revision that has the same commands"))
            });
        }
        let Some(runner) = self.runner else {
            let finding = COMMAND_NOT_RUN.finding(format!("this needs the output of {command}, and runs no commands"));
            return Err(finding.help("run `ichor talosconfig -o FILE`, and then `ichor doctor --talosconfig FILE`"));
        };
        let failed = |why: &str| {
            let help = format!("run it yourself in {}, to see what it needs, such as a login", command.dir.display());
            COMMAND_FAILED.finding(format!("{command} {why}")).help(help)
        };
        let output = runner(command).map_err(|why| failed(&why))?;
        let source = Source::decode(format!("the output of {command}"), &output)?;
        source.mark_sensitive();
        let mut documents = ichor_sops::open(&source, &self.keys)?;
        documents.retain(|document| !document.is_null());
        if documents.is_empty() { Err(failed("printed nothing")) } else { Ok(documents) }
    }

    pub fn is_for_template(&self) -> bool {
        self.name_placeholder.is_some()
    }

    pub(crate) fn name_placeholder(&self) -> Option<&'static str> {
        self.name_placeholder
    }

    pub fn providers(&self) -> &'static Providers {
        self.providers
    }

    pub(crate) fn codes(&self) -> impl Iterator<Item = &'static str> {
        self.codes.iter().copied().chain(self.providers.rules().map(|rule| rule.code))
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
        Self {
            variables: HashMap::new(),
            keys: Keys::only(""),
            codes: Vec::new(),
            providers: Providers::only_metal(),
            name_placeholder: None,
            replaced: HashMap::new(),
            runner: None,
            is_masked: false,
            outputs: Mutex::default(),
            borrowed_outputs: None,
        }
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}
