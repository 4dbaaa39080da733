//! One line for each request and each child process, with how it ended.

use std::fmt::Display;
use std::process::{Command, Output};
use std::time::Instant;

/// What a call goes to, which is its target in the log.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Talos,
    Kubernetes,
    Http,
    Process,
}

/// A call that is under way. One that is dropped before it ends is logged as abandoned, as after a timeout.
#[must_use]
pub struct Call {
    peer: Peer,
    what: String,
    is_polled: bool,
    started: Instant,
    has_ended: bool,
}

/// A target must be a constant where the event is written.
macro_rules! debug_for {
    ($peer:expr, $($event:tt)*) => {
        match $peer {
            Peer::Talos => tracing::debug!(target: "ichor::talos", $($event)*),
            Peer::Kubernetes => tracing::debug!(target: "ichor::kubernetes", $($event)*),
            Peer::Http => tracing::debug!(target: "ichor::http", $($event)*),
            Peer::Process => tracing::debug!(target: "ichor::process", $($event)*),
        }
    };
}

impl Call {
    /// A call that may change something. Its start is logged too, since the run may be killed before it ends.
    pub fn start(peer: Peer, what: String) -> Self {
        debug_for!(peer, "{what}: started");
        Self { peer, what, is_polled: false, started: Instant::now(), has_ended: false }
    }

    /// A read that is repeated many times a second. While its result stays the same, the log counts the repeats.
    pub fn poll(peer: Peer, what: String) -> Self {
        Self { peer, what, is_polled: true, started: Instant::now(), has_ended: false }
    }

    /// A child process, by its command line. Its environment and its input are never logged.
    pub fn process(command: &Command) -> Self {
        const LONGEST: usize = 1000;
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        // A secret that is cut in two would no longer be recognised.
        let mut line = ichor_secrecy::scrub(&line);
        if line.len() > LONGEST {
            line.truncate(line.floor_char_boundary(LONGEST));
            line.push_str("...");
        }
        Self::start(Peer::Process, line)
    }

    pub fn end(mut self, result: impl Display) {
        self.log(&result);
    }

    /// Ends with `ok`, or with the error.
    pub fn end_with<T, E: Display>(self, result: &Result<T, E>) {
        match result {
            Ok(_) => self.end("ok"),
            Err(error) => self.end(error),
        }
    }

    /// Ends with a process's status and its standard error. Its standard output is data, and may be secret.
    pub fn exited(self, output: &Output) {
        const MOST_LINES: usize = 200;
        let stderr = ichor_secrecy::scrub_untrusted(&String::from_utf8_lossy(&output.stderr));
        let lines: Vec<&str> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
        let skipped = lines.len().saturating_sub(MOST_LINES);
        let mut result = output.status.to_string();
        if skipped > 0 {
            result += &format!("\n({skipped} earlier lines of stderr are left out)");
        }
        for line in &lines[skipped..] {
            result += &format!("\nstderr: {line}");
        }
        self.end(result);
    }

    fn log(&mut self, result: &dyn Display) {
        self.has_ended = true;
        let milliseconds = u64::try_from(self.started.elapsed().as_millis()).unwrap_or(u64::MAX);
        debug_for!(self.peer, call = self.what, polled = self.is_polled, milliseconds, "{result}");
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.has_ended {
            self.log(&"abandoned without an answer");
        }
    }
}
