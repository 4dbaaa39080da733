//! Reaching the machines behind another host's NAT, through the user's own `ssh`.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ichor_engine::Stream;
use ichor_engine::program::{self, Background};
use ichor_log::Call;
use ichor_spec::Host;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::config::Ssh;

/// One login, which every connection shares.
pub(super) struct Tunnel {
    login: Ssh,
    master: Mutex<Option<Master>>,
}

struct Master {
    child: Child,
    /// The remote command is `cat`, which exits when this closes. So ssh exits with ichor, even if that is killed.
    _input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// Finishes when ssh exits, with its last lines of stderr.
    stderr: JoinHandle<String>,
    is_up: bool,
    /// Holds the control socket, where no other user can reach it.
    folder: TempDir,
}

impl Tunnel {
    pub(super) fn new(login: Ssh) -> Self {
        Self { login, master: Mutex::default() }
    }

    pub(super) async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
        let target = address.with_port(port);
        let mut command = self.shared(&["-W", &target]).await?;
        let Background { child, stdin, stdout, .. } = program::spawn(&mut command, format!("ssh -W {target}"))?;
        Ok(Box::new(Forwarded { input: stdin, output: stdout, has_answered: false, _child: child }))
    }

    /// A command that runs `line` in the host's shell.
    pub(super) async fn shell(&self, line: &'static str) -> io::Result<Command> {
        let mut command = self.shared(&[]).await?;
        command.arg(line);
        Ok(command)
    }

    async fn shared(&self, options: &[&str]) -> io::Result<Command> {
        let mut slot = self.master.lock().await;
        let is_alive = |master: &mut Master| matches!(master.child.try_wait(), Ok(None));
        let master = match slot.take().and_then(|mut master| is_alive(&mut master).then_some(master)) {
            Some(master) => slot.insert(master),
            None => slot.insert(self.log_in()?),
        };
        // If the caller times out here, the login continues for the next caller.
        if !master.is_up && master.output.fill_buf().await?.is_empty() {
            let mut message = format!("cannot log in to {} with ssh", self.login.host);
            // A ProxyCommand that outlives ssh may keep its stderr open.
            if let Some(failed) = slot.take()
                && let Ok(Ok(stderr)) = tokio::time::timeout(Duration::from_secs(1), failed.stderr).await
                && !stderr.is_empty()
            {
                message = format!("{message}: {stderr}");
            }
            return Err(io::Error::other(message));
        }
        master.is_up = true;
        Ok(self.command(&master.folder, "no", options))
    }

    fn log_in(&self) -> io::Result<Master> {
        let folder = tempfile::Builder::new().prefix("ichor-").permissions(private()).tempdir()?;
        let mut command = self.command(&folder, "yes", &["-o", "ControlPersist=no", "-o", "ServerAliveInterval=15"]);
        let call = Call::process(command.arg("echo up; exec cat").as_std());
        let spawned = program::spawn(&mut command, format!("ssh {}", self.login.host));
        match &spawned {
            Ok(_) => call.end("running"),
            Err(error) => call.end(error),
        }
        let Background { child, stdin, stdout, stderr } = spawned?;
        Ok(Master { child, _input: stdin, output: BufReader::new(stdout), stderr, is_up: false, folder })
    }

    fn command(&self, folder: &TempDir, is_master: &str, options: &[&str]) -> Command {
        let Ssh { host, user, port, key_file, known_hosts, verifies_host, .. } = &self.login;
        let mut command = Command::new("ssh");
        command.args(["-T", "-o", "BatchMode=yes", "-o", "ClearAllForwardings=yes", "-o"]);
        command.arg(format!("ControlMaster={is_master}")).arg("-S").arg(folder.path().join("ssh")).args(options);
        let known_hosts = known_hosts.as_ref().map(|file| format!("UserKnownHostsFile=\"{}\"", file.replace('"', "")));
        let trusting = (!verifies_host).then(|| "StrictHostKeyChecking=no".to_owned());
        let port = port.map(|port| port.to_string());
        for (flag, value) in [("-l", user), ("-p", &port), ("-i", key_file), ("-o", &known_hosts), ("-o", &trusting)] {
            command.args(value.iter().flat_map(|value| [flag, value]));
        }
        command.args(["--", host]);
        // Ctrl-C in a program that uses the tunnel must not close the tunnel.
        command.process_group(0);
        command
    }
}

fn private() -> std::fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}

/// The pipes of `ssh -W`. If ssh exits before the first byte arrives, reads and writes fail as for a closed port.
struct Forwarded {
    input: ChildStdin,
    output: ChildStdout,
    has_answered: bool,
    _child: Child,
}

impl AsyncRead for Forwarded {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.output).poll_read(cx, buffer))?;
        self.has_answered |= buffer.remaining() < room;
        // If the host cannot connect, ssh just ends.
        Poll::Ready(if self.has_answered || room == 0 { Ok(()) } else { Err(io::ErrorKind::ConnectionRefused.into()) })
    }
}

impl AsyncWrite for Forwarded {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.input).poll_write(cx, data));
        Poll::Ready(
            written.map_err(|error| if self.has_answered { error } else { io::ErrorKind::ConnectionRefused.into() }),
        )
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.input).poll_shutdown(cx)
    }
}
