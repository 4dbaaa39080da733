//! Running helm, kubectl or a gate's command to its end.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

pub(crate) enum Failure {
    Missing,
    /// What it said, on one line.
    Refused(String),
}

/// Gives what it printed. It is killed when `limit` passes, or the future is dropped.
pub(crate) async fn run(command: &mut Command, input: &str, limit: Duration) -> Result<String, Failure> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure::Missing,
        _ => Failure::Refused(error.to_string()),
    })?;
    let stdin = child.stdin.take();
    // A program that ends without reading says why itself.
    let feed = async move { stdin?.write_all(input.as_bytes()).await.ok() };
    let (_, output) = timeout(limit, async { tokio::join!(feed, child.wait_with_output()) })
        .await
        .map_err(|_| Failure::Refused(format!("it did not finish within {} seconds", limit.as_secs())))?;
    let output = output.map_err(|error| Failure::Refused(error.to_string()))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    // Warnings come first, and the error last.
    let said = String::from_utf8_lossy(&output.stderr);
    let error = ["Error: ", "error: "].into_iter().find_map(|mark| Some(said.split_once(mark)?.1)).unwrap_or(&said);
    let error = error.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    Err(Failure::Refused(if error.is_empty() { format!("it ended with {}", output.status) } else { error }))
}
