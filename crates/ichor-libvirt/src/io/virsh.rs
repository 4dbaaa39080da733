//! Running `virsh`. There is no shell, and XML and volumes' contents go through its input.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Output;
use std::time::Duration;

use ichor_engine::program;
use ichor_yaml::Diagnostic;
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::rules::{LIBVIRT_DENIED, LIBVIRT_FAILED, LIBVIRT_UNREACHABLE, VIRSH_MISSING};
use crate::config::Uri;

const TIMEOUT: Duration = Duration::from_secs(180);
/// sshd drops logins when ten are under way.
const AT_ONCE: usize = 6;
/// Keeps a script within the limit on one argument.
const LONGEST_SCRIPT: usize = 200;
/// No XML from libvirt has this, and no volume's name can.
const SEPARATOR: &str = "</ichor-output>";
pub(super) const INPUT: &str = "/dev/stdin";

pub(super) struct Virsh {
    uri: String,
    slots: Semaphore,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("`virsh` is not on PATH")]
    Missing,
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Refused(String),
}

impl Virsh {
    pub(super) fn new(uri: &Uri) -> Self {
        let mut text = uri.to_string();
        // Several logins run at once, so the user could not answer their prompts.
        if text.starts_with("qemu+ssh:") && !text.contains("no_tty=") {
            text += if text.contains('?') { "&no_tty=1" } else { "?no_tty=1" };
        }
        Self { uri: text, slots: Semaphore::new(AT_ONCE) }
    }

    pub(super) async fn run(&self, arguments: &[&str]) -> Result<String, Failure> {
        self.feed(arguments, &[]).await
    }

    /// `input` is read where an argument is [`INPUT`].
    pub(super) async fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<String, Failure> {
        self.run_within(TIMEOUT, arguments, input).await
    }

    pub(super) async fn run_within(
        &self,
        timeout: Duration,
        arguments: &[impl AsRef<OsStr>],
        input: &[u8],
    ) -> Result<String, Failure> {
        let output = self.output(timeout, arguments, input).await?;
        if !output.status.success() {
            return Err(Failure::of(&output));
        }
        String::from_utf8(output.stdout).map_err(|_| Failure::Refused("virsh printed bytes that are not UTF-8".into()))
    }

    /// For output that is only shown or searched, and may hold any bytes: a console log, or other people's file names.
    pub(super) async fn run_lossy(&self, arguments: &[&str]) -> Result<String, Failure> {
        let output = self.output(TIMEOUT, arguments, &[]).await?;
        if !output.status.success() {
            return Err(Failure::of(&output));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// What each of several queries printed, from one login. It fails if any does.
    pub(super) async fn ask(&self, queries: &[Vec<&str>]) -> Result<Vec<String>, Failure> {
        let (answers, failure) = self.ask_each(queries).await?;
        failure.map_or(Ok(answers), Err)
    }

    /// Like [`Self::ask`], but a query that fails only has an empty answer.
    pub(super) async fn ask_each(&self, queries: &[Vec<&str>]) -> Result<(Vec<String>, Option<Failure>), Failure> {
        let (mut answers, mut failure) = (Vec::new(), None);
        for queries in queries.chunks(LONGEST_SCRIPT) {
            let line = |query: &Vec<&str>| query.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
            let script: String = queries.iter().map(|query| format!("{}; echo '{SEPARATOR}'; ", line(query))).collect();
            let output = self.output(TIMEOUT, &[script], &[]).await?;
            // A pool may list other people's files, whose names need not be UTF-8. Nothing here is written back.
            let text = String::from_utf8_lossy(&output.stdout);
            // The status is only the last command's.
            let has_failed = String::from_utf8_lossy(&output.stderr).lines().any(|line| line.starts_with("error:"));
            if text.matches(SEPARATOR).count() != queries.len() {
                return Err(Failure::of(&output));
            }
            match has_failed.then(|| Failure::of(&output)) {
                Some(lost @ Failure::Unreachable(_)) => return Err(lost),
                refused => failure = failure.or(refused),
            }
            answers.extend(text.split(SEPARATOR).take(queries.len()).map(|answer| answer.trim().to_owned()));
        }
        Ok((answers, failure))
    }

    async fn output(
        &self,
        timeout: Duration,
        arguments: &[impl AsRef<OsStr>],
        input: &[u8],
    ) -> Result<Output, Failure> {
        let _slot = self.slots.acquire().await;
        let mut command = Command::new("virsh");
        command.args(["--quiet", "--connect", &self.uri]).args(arguments).env("LC_ALL", "C");
        // These would have it log to its output, or to a file.
        for name in ["VIRSH_DEBUG", "VIRSH_LOG_FILE", "LIBVIRT_DEBUG", "LIBVIRT_LOG_FILTERS", "LIBVIRT_LOG_OUTPUTS"] {
            command.env_remove(name);
        }
        program::output(&mut command, input, timeout).await.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Failure::Missing,
            io::ErrorKind::TimedOut => Failure::Unreachable(format!("no answer came in {} seconds", timeout.as_secs())),
            _ => Failure::Refused(format!("cannot run virsh: {error}")),
        })
    }
}

/// For virsh's own parser, which reads a script as a shell would.
fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// With modular daemons, the one that is not running although virtqemud is.
fn silent_daemon(reason: &str) -> Option<&'static str> {
    let daemons = ["virtnetworkd", "virtstoraged"];
    daemons.into_iter().find(|daemon| reason.contains(&format!("/{daemon}-sock'")))
}

impl Failure {
    fn of(output: &Output) -> Self {
        const UNCONNECTED: &str = "failed to connect to the hypervisor";
        const SIGPIPE: i32 = 13;
        // If ssh gives up before virsh has written to it, virsh is killed and prints nothing.
        if output.status.signal() == Some(SIGPIPE) {
            return Self::Unreachable("the connection closed at once".to_owned());
        }
        let text = String::from_utf8_lossy(&output.stderr);
        let mut lines: Vec<&str> = Vec::new();
        for line in text.lines().map(|line| line.trim_start_matches("error:").trim()) {
            if !line.is_empty() && line != UNCONNECTED && !lines.contains(&line) {
                lines.push(line);
            }
        }
        let reason = if lines.is_empty() { format!("virsh ended with {}", output.status) } else { lines.join(": ") };
        let is_unreachable = text.contains(UNCONNECTED) || silent_daemon(&text).is_some();
        if is_unreachable { Self::Unreachable(reason) } else { Self::Refused(reason) }
    }

    pub(super) fn finding(&self, uri: &Uri) -> Diagnostic {
        let is_denied = |reason: &str| {
            let words = ["Permission denied", "authentication", "access denied"];
            !reason.contains("(publickey") && words.iter().any(|word| reason.contains(word))
        };
        let try_it = format!("`virsh -c '{uri}' list`");
        match self {
            Self::Missing => VIRSH_MISSING.finding(self.to_string()).help(
                "install `libvirt-clients` (Debian, Ubuntu), `libvirt-client` (Fedora) or `libvirt` (Arch, Homebrew)",
            ),
            Self::Unreachable(reason) | Self::Refused(reason) if is_denied(reason) => LIBVIRT_DENIED
                .finding(format!("this user may not use {uri}: {reason}"))
                .help("on the libvirt host, run `sudo usermod -aG libvirt $USER`, and log in again"),
            Self::Unreachable(reason) => {
                let help = match silent_daemon(reason) {
                    Some(daemon) => {
                        format!("on the libvirt host, run `sudo systemctl enable --now {daemon}.socket`")
                    }
                    _ if uri.is_remote() => {
                        format!("check that you can log in there without a prompt, and that {try_it} works")
                    }
                    _ => "install `libvirt-daemon-system` (Debian, Ubuntu) or `libvirt` (Fedora, Arch), and run \
                          `sudo systemctl enable --now libvirtd`"
                        .to_owned(),
                };
                LIBVIRT_UNREACHABLE.finding(format!("{uri} does not answer: {reason}")).help(help)
            }
            Self::Refused(reason) => LIBVIRT_FAILED
                .finding(format!("a query to {uri} failed: {reason}"))
                .help(format!("run the command again; if it fails again, start with {try_it} and libvirt's log")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_failure_has_its_own_remedy() {
        let socket = |name, why| format!("error: Failed to connect socket to '/var/run/libvirt/{name}-sock': {why}");
        let unconnected = |rest| format!("error: failed to connect to the hypervisor\n{rest}");
        let absent = "No such file or directory";
        for (said, code, help) in [
            (unconnected(socket("virtqemud", absent)), "libvirt-unreachable", "--now libvirtd"),
            (unconnected(socket("libvirt", "Permission denied")), "libvirt-denied", "usermod"),
            (socket("virtstoraged", absent), "libvirt-unreachable", "--now virtstoraged.socket"),
            ("error: failed to get domain 'a'".to_owned(), "libvirt-failed", "again"),
        ] {
            let output = Output { status: ExitStatusExt::from_raw(1 << 8), stdout: Vec::new(), stderr: said.into() };
            let finding = Failure::of(&output).finding(&Uri::default());
            assert!(finding.code() == code && finding.help_text().unwrap().contains(help), "{finding:?}");
        }
    }
}
