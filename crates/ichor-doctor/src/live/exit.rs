//! Why a program exited, read from the end of its log.

use std::time::SystemTime;

use super::evidence::ServiceExit;
use super::log::quote;

/// What the last message of a Go program contains when it gives up.
const FATAL_MARKS: [&str; 4] = ["\"command failed\"", "Error: ", "panic: ", "\"level\":\"fatal\""];
/// What Kubernetes's programs log when they are told to stop.
const SHUTDOWN_MARKS: [&str; 4] =
    ["Shutting down", "Stopped listening", "graceful-termination", "Requested to terminate"];

/// One run of a container that has ended.
#[derive(Clone, Debug, Default)]
pub struct Exit {
    /// What `talosctl logs -k` takes.
    pub container_id: String,
    /// The last lines, each as the container runtime stores it: `TIME STREAM TAG TEXT`.
    pub log: String,
}

impl Exit {
    /// When it wrote its last line.
    pub fn time(&self) -> Option<SystemTime> {
        let (time, _) = self.log.lines().next_back()?.split_once(' ')?;
        time.parse::<jiff::Timestamp>().ok().map(SystemTime::from)
    }

    /// The error that it ended with. A program that was killed leaves none.
    pub(super) fn reason(&self) -> Option<String> {
        reason_in(&self.log)
    }

    /// Whether it was told to stop, as it is when its pod is replaced.
    pub(super) fn was_stopped(&self) -> bool {
        let lines = self.log.lines().map(Line::parse);
        let is_shutdown = |line: Line<'_>| SHUTDOWN_MARKS.iter().any(|mark| line.text.contains(mark));
        lines.clone().any(is_shutdown) && !lines.clone().any(|line| line.is_fatal())
    }
}

impl ServiceExit {
    /// One exit may be transient. Talos restarts a service after five seconds, so a second exit soon follows a real
    /// fault.
    pub(super) fn is_crash_loop(&self) -> bool {
        self.count >= 2
    }

    /// The service's own error if it left one, and otherwise Talos's event.
    pub(super) fn reason(&self) -> String {
        // Recent releases of Talos quote the last line. The log itself may have gone on into the next run.
        if let Some((_, quoted)) = self.message.split_once("(last log \"") {
            let last_line = unescape(quoted.strip_suffix("\")").unwrap_or(quoted));
            if let Some(reason) = reason_in(&last_line) {
                return reason;
            }
        }
        match self.log.lines().rev().map(Line::parse).find(Line::is_fatal) {
            Some(line) => quote(line.text),
            None => quote(self.message.split_once("going to restart forever: ").map_or(&self.message, |(_, it)| it)),
        }
    }
}

fn reason_in(log: &str) -> Option<String> {
    let mut lines = log.lines().rev().map(Line::parse).filter(|line| !line.text.is_empty());
    let last = lines.clone().next()?;
    if let Some(fatal) = lines.find(Line::is_fatal) {
        return Some(quote(fatal.text));
    }
    let is_routine = matches!(last.level, Some('I' | 'W'));
    (!is_routine).then(|| quote(last.text))
}

/// Undoes one level of Go's `%q`.
pub(super) fn unescape(quoted: &str) -> String {
    let mut text = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
            continue;
        }
        match characters.next() {
            Some('n' | 't') => text.push(' '),
            Some(escaped) => text.push(escaped),
            None => {}
        }
    }
    text
}

#[derive(Clone, Copy)]
struct Line<'a> {
    /// klog's `I`, `W`, `E` or `F`.
    level: Option<char>,
    text: &'a str,
}

impl<'a> Line<'a> {
    /// Drops the container runtime's prefix and klog's header, where the line has them.
    fn parse(line: &'a str) -> Self {
        let mut fields = line.splitn(4, ' ');
        let has_prefix = matches!(fields.nth(1), Some("stdout" | "stderr"));
        let text = if has_prefix { fields.nth(1).unwrap_or_default() } else { line };
        match text.split_once("] ") {
            Some((header, message)) if header.contains(".go:") => {
                Self { level: header.chars().next(), text: message.trim() }
            }
            _ => Self { level: None, text: text.trim() },
        }
    }

    fn is_fatal(&self) -> bool {
        match self.level {
            Some('F') => true,
            Some('E') => self.text.starts_with("\"command failed\""),
            Some(_) => false,
            None => FATAL_MARKS.iter().any(|mark| self.text.contains(mark)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reason_is_the_error_that_ended_the_program() {
        let info = "I0101 00:00:00.000000       1 leaderelection.go:257] attempting to acquire leader lease";
        let error = "E0101 00:00:00.000000       1 reflector.go:205] \"Failed to watch\" err=\"EOF\"";
        for (lines, expected) in [
            (vec!["Usage:", "", "Error: unknown flag: --x", ""], Some("Error: unknown flag: --x")),
            (vec!["exec /bin/kube-apiserver: exec format error"], Some("exec /bin/kube-apiserver: exec format error")),
            (vec!["F0101 00:00:00.0 1 instance.go:226] no leases", error, info], Some("no leases")),
            (vec![error, "panic: nil map", "goroutine 1 [running]:", "\tmain.go:3"], Some("panic: nil map")),
            (vec![info, "E0101 00:00:00.0 1 server.go:309] \"Leaderelection lost\""], Some("\"Leaderelection lost\"")),
            (vec![error, info], None),
            (vec![], None),
        ] {
            let log = lines.iter().map(|line| format!("2026-01-01T00:00:00.1Z stderr F {line}\n")).collect();
            assert_eq!(Exit { log, ..Exit::default() }.reason().as_deref(), expected, "{lines:?}");
        }
    }

    #[test]
    fn a_service_is_quoted_from_its_event_or_else_from_its_log() {
        let event = "Error running Containerd(kubelet), going to restart forever: task \"kubelet\" failed: exit code 1";
        let failure = r#"E0101 00:00:00.0 9 run.go:72] "command failed" err="unknown flag: --x""#;
        let restarted = format!("{failure}\nI0101 00:00:05.0 9 server.go:530] \"Kubelet version\"\n");
        for (message, log, expected) in [
            (format!("{event} (last log {failure:?})"), "", r#""command failed" err="unknown flag: --x""#),
            (event.to_owned(), restarted.as_str(), r#""command failed" err="unknown flag: --x""#),
            (event.to_owned(), "", "task \"kubelet\" failed: exit code 1"),
        ] {
            assert_eq!(ServiceExit { message, log: log.into(), ..ServiceExit::default() }.reason(), expected);
        }
    }
}
