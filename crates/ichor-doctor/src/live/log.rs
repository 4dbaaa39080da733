//! Reading Talos's kernel log, whose lines are like `user: warning: [TIME]: [talos] MESSAGE`.

use std::time::SystemTime;

/// More than this of a message is a dump, not a reason.
const LONGEST_QUOTE: usize = 400;

#[derive(Clone, Copy)]
pub struct Log<'a>(pub &'a str);

/// A task of Talos's boot or shutdown sequence.
pub(super) struct Task<'a> {
    pub(super) name: &'a str,
    pub(super) since: Option<SystemTime>,
}

impl<'a> Log<'a> {
    /// The last message that has one of these texts, and the log from there on.
    pub fn last(self, texts: &[&str]) -> Option<(&'a str, Self)> {
        let found = texts.iter().filter_map(|text| self.0.rfind(text)).max()?;
        let start = self.0[..found].rfind('\n').map_or(0, |end| end + 1);
        let (line, rest) = self.0[start..].split_once('\n').unwrap_or((&self.0[start..], ""));
        Some((message(line), Self(rest)))
    }

    pub(super) fn has(self, text: &str) -> bool {
        self.0.contains(text)
    }

    pub(super) fn messages(self) -> impl DoubleEndedIterator<Item = &'a str> {
        self.0.lines().map(message)
    }

    /// The task that began last of those that have not ended.
    pub(super) fn running_task(self) -> Option<Task<'a>> {
        let mut running: Vec<(&str, &str)> = Vec::new();
        for line in self.0.lines() {
            let Some((name, rest)) = message(line).strip_prefix("task ").and_then(|it| it.split_once(" (")) else {
                continue;
            };
            match rest.split_once("): ").map(|(_, news)| news) {
                Some("starting") => running.push((name, line)),
                Some(news) if news.starts_with("done") || news.starts_with("failed:") => {
                    running.retain(|(other, _)| *other != name);
                }
                _ => {}
            }
        }
        running.pop().map(|(name, line)| Task { name, since: time_of(line) })
    }
}

fn message(line: &str) -> &str {
    let text = line.split_once("Z]: ").map_or(line, |(_, text)| text);
    text.split_once("[talos] ").map_or(text, |(_, text)| text).trim()
}

fn time_of(line: &str) -> Option<SystemTime> {
    line.split_once('[')?.1.split_once(']')?.0.parse::<jiff::Timestamp>().ok().map(SystemTime::from)
}

/// On one line, and without the fields that say only which part of Talos logged the message.
pub fn quote(message: &str) -> String {
    let mut message = message.split_whitespace().collect::<Vec<_>>().join(" ");
    if let Some((text, fields)) = message.split_once(r#"{"component": "controller-runtime", "controller": ""#) {
        message = match fields.split_once("\", ") {
            Some((_, others)) => format!("{text}{{{others}"),
            None => text.trim_end().to_owned(),
        };
    }
    match message.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &message[..end]),
        None => message,
    }
}
