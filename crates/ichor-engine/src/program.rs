//! Running another program: helm, kubectl, virsh, ssh or a gate's command. Each run is logged with its stderr.

use std::error::Error;
use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use ichor_log::{Call, Peer};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::step_error::{StepError, StepErrorKind};

/// Feeds `input` to the program and waits for it to exit. It is killed when `limit` passes, or the future is dropped.
///
/// The error's kind is `NotFound` if there is no such program, and `TimedOut` after the limit.
pub async fn output(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    let call = Call::process(command.as_std());
    let finished = timeout(limit, feed_and_wait(command, input)).await.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("it did not finish within {} seconds", limit.as_secs())))
    });
    match &finished {
        Ok(output) => call.exited(output),
        Err(error) => call.end(error),
    }
    finished
}

async fn feed_and_wait(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let mut child = spawn_piped(command)?;
    let stdin = child.stdin.take();
    // A failed write is ignored: a program that exits without reading its input reports its own error.
    let feed = async move { stdin?.write_all(input).await.ok() };
    tokio::join!(feed, child.wait_with_output()).1
}

fn spawn_piped(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()
}

/// Like [`run_for_bytes`], for a program that prints text.
pub(crate) async fn run(command: &mut Command, input: &str, limit: Duration) -> Result<String, StepError> {
    let stdout = run_for_bytes(command, input, limit).await?;
    String::from_utf8(stdout).map_err(|_| StepError::retryable("its output is not UTF-8"))
}

/// Returns the program's stdout if it succeeds. Otherwise the error has its stderr, on one line and without secrets.
///
/// Every error is retryable, unless the program [is missing](is_missing).
pub(crate) async fn run_for_bytes(command: &mut Command, input: &str, limit: Duration) -> Result<Vec<u8>, StepError> {
    let output = output(command, input.as_bytes(), limit).await.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => StepError::from_source(StepErrorKind::Failed, error),
        _ => StepError::from_source(StepErrorKind::Retryable, error),
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = ichor_secrecy::scrub_untrusted(&String::from_utf8_lossy(&output.stderr));
    // Warnings come first, and the error last.
    let error = match stderr.split_once("Error: ").or_else(|| stderr.split_once("error: ")) {
        Some((_warnings, error)) => error,
        None => &stderr,
    };
    let lines: Vec<&str> = error.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() {
        return Err(StepError::retryable(format!("it ended with {}", output.status)));
    }
    Err(StepError::retryable(lines.join(" ")))
}

/// Whether a run failed because there is no such program.
pub(crate) fn is_missing(error: &StepError) -> bool {
    let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::NotFound)
}

/// A program that runs in the background. It is killed when `child` is dropped.
pub struct Background {
    pub child: Child,
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    /// Finishes when the program closes its stderr, with the last few lines joined into one.
    pub stderr: JoinHandle<String>,
}

/// Starts a program that may live as long as ichor does. Each line of its stderr is logged under `name` as it comes.
pub fn spawn(command: &mut Command, name: String) -> io::Result<Background> {
    let mut child = spawn_piped(command)?;
    let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    Ok(Background { child, stdin, stdout, stderr: tokio::spawn(log_stderr(name, stderr)) })
}

async fn log_stderr(name: String, stderr: ChildStderr) -> String {
    const KEPT_LINES: usize = 3;
    let mut lines = BufReader::new(stderr).split(b'\n');
    let mut last = Vec::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line).trim().to_owned();
        // Logged as a poll, so that repeats are only counted: ssh reports a closed port many times while a node boots.
        Call::poll(Peer::Process, name.clone()).end(format_args!("stderr: {line}"));
        if last.len() == KEPT_LINES {
            last.remove(0);
        }
        last.push(line);
    }
    last.join(" ")
}
