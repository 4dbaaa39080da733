//! The user's age keys, from the places where sops looks.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::{env, fmt};

use ichor_yaml::{Source, limits};

use crate::age_key::{Identity, MAGIC};

const KEY: &str = "SOPS_AGE_KEY";
const KEY_FILE: &str = "SOPS_AGE_KEY_FILE";
const KEY_COMMAND: &str = "SOPS_AGE_KEY_CMD";

/// Where to find keys and the `sops` program. Nothing is read or run until a file needs a key.
pub struct Keys {
    environment: HashMap<OsString, OsString>,
    /// Files are read once, as a key may come through a pipe.
    stored: Mutex<Option<Vec<Place>>>,
    /// What the key command gave for each recipient, as it may ask for a password every time.
    answers: Mutex<HashMap<String, Place>>,
}

/// One place that may hold keys, and what it did hold.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) name: String,
    pub(crate) identities: Vec<Identity>,
    pub(crate) state: State,
}

#[derive(Clone, PartialEq)]
pub(crate) enum State {
    Read,
    Absent(&'static str),
    /// Encrypted with a passphrase, which only the sops program asks for.
    Locked,
    Faulty(String),
}

impl Keys {
    /// The keys that sops would find if it were run now.
    pub fn discover() -> Self {
        Self::from_environment(env::vars_os())
    }

    /// The keys that sops would find with these variables and no others. Programs are run with them too.
    pub fn from_environment(variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>) -> Self {
        let environment = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { environment, stored: Mutex::default(), answers: Mutex::default() }
    }

    /// Just the `AGE-SECRET-KEY-...` keys in `text`. With these, [`open`](crate::open) reads no file and runs nothing.
    pub fn only(text: &str) -> Self {
        Self::from_environment([(KEY, text)])
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.environment.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment);
        command
    }

    /// The file in which to create a new key.
    pub(crate) fn preferred_file(&self) -> Option<PathBuf> {
        self.variable(KEY_FILE).map(PathBuf::from).or_else(|| self.default_file(env::consts::OS))
    }

    fn default_file(&self, system: &str) -> Option<PathBuf> {
        let under_home = if system == "macos" { "Library/Application Support" } else { ".config" };
        let folder = match self.variable("XDG_CONFIG_HOME").map(PathBuf::from) {
            Some(folder) => (system == "macos" || folder.is_absolute()).then_some(folder)?,
            None => PathBuf::from(self.variable("HOME")?).join(under_home),
        };
        Some(folder.join("sops/age/keys.txt"))
    }

    /// The places that can be looked at without running anything.
    pub(crate) fn stored(&self) -> Vec<Place> {
        self.stored.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_with(|| self.load()).clone()
    }

    /// Has the files read again when they are next needed.
    pub(crate) fn forget(&self) {
        *self.stored.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn load(&self) -> Vec<Place> {
        let given = match self.variable(KEY) {
            Some(text) => Place::decode(KEY, text.as_encoded_bytes()),
            None => Place::empty(KEY, State::Absent("not set")),
        };
        let named = match self.variable(KEY_FILE).map(PathBuf::from) {
            Some(path) => Place::read(&format!("{KEY_FILE}={}", path.display()), &path),
            None => Place::empty(KEY_FILE, State::Absent("not set")),
        };
        let default = self.default_file(env::consts::OS).map(|path| Place::read(&path.display().to_string(), &path));
        [given, named].into_iter().chain(default).collect()
    }

    /// What the key command prints when it is asked for the key of `recipient`.
    pub(crate) fn commanded(&self, recipient: &str) -> Place {
        let Some(line) = self.variable(KEY_COMMAND) else { return Place::empty(KEY_COMMAND, State::Absent("not set")) };
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = answers.entry(recipient.to_owned()).or_insert_with(|| match self.run(line, recipient) {
            Ok(text) => Place::parse(KEY_COMMAND, &text),
            Err(fault) => Place::empty(KEY_COMMAND, State::Faulty(fault)),
        });
        answer.clone()
    }

    /// Neither the command nor what it printed is repeated in an error: either may hold the key.
    fn run(&self, line: &OsStr, recipient: &str) -> Result<String, String> {
        let words = line.to_str().and_then(shlex::split).unwrap_or_default();
        let (program, arguments) = words.split_first().ok_or("it is not a command line")?;
        let mut command = self.command(program);
        command.args(arguments).env("SOPS_AGE_RECIPIENT", recipient).stdin(Stdio::null());
        let call = ichor_log::Call::start(ichor_log::Peer::Process, "the command in SOPS_AGE_KEY_CMD".to_owned());
        let output = command.output().map_err(|error| format!("it does not start: {error}"));
        call.end(output.as_ref().map_or_else(String::clone, |output| output.status.to_string()));
        let output = output?;
        if !output.status.success() {
            return Err(format!("it ended with {}", output.status));
        }
        String::from_utf8(output.stdout).map_err(|_| "it printed bytes that are not UTF-8".to_owned())
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keys").finish_non_exhaustive()
    }
}

impl Place {
    fn empty(name: &str, state: State) -> Self {
        Self { name: name.to_owned(), identities: Vec::new(), state }
    }

    fn read(name: &str, path: &Path) -> Self {
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(limits::FILE_BYTES as u64).read_to_end(&mut bytes)) {
            Ok(_) => Self::decode(name, &bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::empty(name, State::Absent("no such file")),
            Err(error) => Self::empty(name, State::Faulty(error.to_string())),
        }
    }

    pub(crate) fn decode(name: &str, bytes: &[u8]) -> Self {
        match Source::decode(name, bytes) {
            _ if bytes.starts_with(MAGIC) => Self::empty(name, State::Locked),
            Ok(source) => Self::parse(name, source.text()),
            Err(_) => Self::empty(name, State::Faulty("it is not text".to_owned())),
        }
    }

    fn parse(name: &str, text: &str) -> Self {
        if text.trim_start().starts_with("-----BEGIN AGE ENCRYPTED FILE-----") {
            return Self::empty(name, State::Locked);
        }
        let mut place = Self::empty(name, State::Read);
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.starts_with('#')) {
            for word in line.split_whitespace().filter(|word| !word.starts_with("AGE-PLUGIN-")) {
                match Identity::parse(word) {
                    Some(identity) => place.identities.push(identity),
                    None if place.state == State::Read => {
                        place.state = State::Faulty(format!("line {} is not an age private key", index + 1));
                    }
                    None => {}
                }
            }
        }
        place
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match (&self.state, self.identities.len()) {
            (State::Absent(why), _) => write!(f, "{name} ({why})"),
            (State::Faulty(fault), _) => write!(f, "{name} ({fault})"),
            (State::Locked, _) => write!(f, "{name} (has a passphrase)"),
            (State::Read, 0) => write!(f, "{name} (no key)"),
            (State::Read, 1) => write!(f, "{name} (another key)"),
            (State::Read, count) => write!(f, "{name} ({count} other keys)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_file_is_where_sops_looks() {
        for (system, xdg, expected) in [
            ("linux", "", Some("/h/.config/sops/age/keys.txt")),
            ("linux", "/x", Some("/x/sops/age/keys.txt")),
            ("linux", "relative", None),
            ("macos", "", Some("/h/Library/Application Support/sops/age/keys.txt")),
            ("macos", "/x", Some("/x/sops/age/keys.txt")),
        ] {
            let keys = Keys::from_environment([("HOME", "/h"), ("XDG_CONFIG_HOME", xdg)]);
            assert_eq!(keys.default_file(system), expected.map(PathBuf::from), "{system} {xdg}");
        }
    }
}
