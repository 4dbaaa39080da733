//! Running another program: helm, kubectl, virsh, ssh or a gate's command. Each run is logged with its stderr.

use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use ichor_log::Call;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

/// Feeds `input` to the program and waits for its end. It is killed when `limit` passes, or the future is dropped.
///
/// The error's kind is `NotFound` if there is no such program, and `TimedOut` after the limit.
pub async fn output(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<Output> {
    let call = Call::process(command.as_std());
    let finished = timeout(limit, converse(command, input)).await.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("it did not finish within {} seconds", limit.as_secs())))
    });
    match &finished {
        Ok(output) => call.exited(output),
        Err(error) => call.end(error),
    }
    finished
}

async fn converse(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn()?;
    let stdin = child.stdin.take();
    // A program that ends without reading says why itself.
    let feed = async move { stdin?.write_all(input).await.ok() };
    tokio::join!(feed, child.wait_with_output()).1
}

pub(crate) enum Failure {
    Missing,
    /// What it said, on one line and without secrets.
    Refused(String),
}

/// Gives the text that the program printed, if it succeeds.
pub(crate) async fn run(command: &mut Command, input: &str, limit: Duration) -> Result<String, Failure> {
    let printed = succeed(command, input, limit).await?;
    String::from_utf8(printed).map_err(|_| Failure::Refused("its output is not UTF-8".to_owned()))
}

/// Gives the bytes that the program printed, if it succeeds.
pub(crate) async fn succeed(command: &mut Command, input: &str, limit: Duration) -> Result<Vec<u8>, Failure> {
    let output = output(command, input.as_bytes(), limit).await.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure::Missing,
        _ => Failure::Refused(error.to_string()),
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    // Warnings come first, and the error last.
    let said = ichor_secrecy::scrub_untrusted(&String::from_utf8_lossy(&output.stderr));
    let error = ["Error: ", "error: "].into_iter().find_map(|mark| Some(said.split_once(mark)?.1)).unwrap_or(&said);
    let error = error.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    Err(Failure::Refused(if error.is_empty() { format!("it ended with {}", output.status) } else { error }))
}
