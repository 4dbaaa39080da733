//! Child processes. Each starts in the network namespace of the thread that starts it.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// Runs a short command to its end, and returns what it printed.
pub(crate) fn run(command: &mut Command, input: &str) -> Result<String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().with_context(|| format!("starting {:?}", command.get_program()))?;
    child.stdin.take().context("no stdin")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?} failed on {input:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A server, killed when dropped.
pub(crate) struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Starts `program` in `folder`, with its log there.
    pub(crate) fn start(program: &Path, folder: &Path, arguments: &[String]) -> Result<Self> {
        Self::start_as(&program.file_name().unwrap_or_default().to_string_lossy(), program, folder, arguments)
    }

    /// The same for a program that only starts another, after which the log is named.
    pub(crate) fn start_as(name: &str, program: &Path, folder: &Path, arguments: &[String]) -> Result<Self> {
        let log = folder.join(name).with_extension("log");
        let file = fs::File::create(&log)?;
        let mut command = Command::new(program);
        // etcd takes any variable that starts with ETCD_ for a flag.
        command.args(arguments).current_dir(folder).env_clear().envs(etcd_on_arm());
        // Its own process group keeps a Ctrl-C in a shell beside the cluster from reaching it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?;
        Ok(Self { child, log })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for it to exit, and returns the end of its log.
    pub(crate) async fn exited(&mut self) -> String {
        while matches!(self.child.try_wait(), Ok(None)) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(5)..].join("\n")
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// etcd 3.4 starts on arm64 only when told to.
fn etcd_on_arm() -> Option<(&'static str, &'static str)> {
    cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64"))
}
