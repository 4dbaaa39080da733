//! Which libvirt to talk to.

use std::fmt;
use std::str::FromStr;

use url::Url;

const SYSTEM: &str = "qemu:///system";

/// Says how to write a [`Uri`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidUri(&'static str);

/// The URI of a system-wide QEMU driver. It holds no password, and displays as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uri {
    text: String,
    is_remote: bool,
    ssh: Option<Ssh>,
}

/// How to log in to the libvirt host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ssh {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key_file: Option<String>,
    pub known_hosts: Option<String>,
    /// False with `no_verify=1`, or `known_hosts_verify=ignore` as the libssh transports spell it.
    pub verifies_host: bool,
}

impl Uri {
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    pub fn ssh(&self) -> Option<&Ssh> {
        self.ssh.as_ref()
    }
}

impl Default for Uri {
    fn default() -> Self {
        Self { text: SYSTEM.to_owned(), is_remote: false, ssh: None }
    }
}

impl FromStr for Uri {
    type Err = InvalidUri;

    fn from_str(text: &str) -> Result<Self, InvalidUri> {
        let malformed = InvalidUri("write `qemu:///system`, or `qemu+ssh://user@host/system` for another host");
        let url = Url::parse(text).ok().filter(|_| text.bytes().all(|it| it.is_ascii_graphic())).ok_or(malformed)?;
        let (is_ssh, needs_host) = match url.scheme() {
            "qemu+ssh" | "qemu+libssh" | "qemu+libssh2" => (true, true),
            "qemu+tls" | "qemu+tcp" => (false, true),
            "qemu" | "qemu+unix" => (false, false),
            _ => return Err(malformed),
        };
        if url.password().is_some() {
            return Err(InvalidUri("leave the password out, and log in with an SSH key"));
        }
        if url.path() == "/session" {
            return Err(InvalidUri(
                "use `/system`: a `/session` connection cannot create networks, or reach its guests",
            ));
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        // The host and the user both become arguments of ssh.
        let is_word = |word: &str| !word.starts_with('-') && !word.contains('%');
        if url.path() != "/system" || (needs_host && host.is_empty()) || !is_word(host) || !is_word(url.username()) {
            return Err(malformed);
        }
        let parameter = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, it)| it.into_owned());
        let ssh = is_ssh.then(|| Ssh {
            host: host.to_owned(),
            user: Some(url.username().to_owned()).filter(|user| !user.is_empty()),
            port: url.port(),
            key_file: parameter("keyfile"),
            known_hosts: parameter("known_hosts"),
            verifies_host: parameter("no_verify").is_none_or(|value| value == "0")
                && parameter("known_hosts_verify").is_none_or(|value| value != "ignore"),
        });
        Ok(Self { text: text.to_owned(), is_remote: !host.is_empty(), ssh })
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
