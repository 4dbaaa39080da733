//! Describes how a state has changed since it was last seen.
//!
//! It reads the state's `Debug` form, so a new field is logged without an edit here. In the multi-line form, a YAML
//! tree prints a digest and no value, so configs and helm values show only that they changed.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;

/// The last state of each subject, as the values at its paths.
#[derive(Default)]
pub struct Changes {
    last: HashMap<String, BTreeMap<String, String>>,
}

impl Changes {
    /// A line for each part of `state` that is new, different or gone, such as `member.stage: Booting -> Running`.
    pub fn of(&mut self, subject: &str, state: &dyn Debug) -> Vec<String> {
        let mut now = BTreeMap::new();
        flatten(&parse(&mut format!("{state:#?}").lines()), "", &mut now);
        let before = self.last.remove(subject).unwrap_or_default();
        let labelled = |path: &str, text: String| if path.is_empty() { text } else { format!("{path}: {text}") };
        let mut lines = Vec::new();
        for (path, value) in &now {
            match before.get(path) {
                None => lines.push(labelled(path, value.clone())),
                Some(old) if old != value => lines.push(labelled(path, format!("{old} -> {value}"))),
                Some(_) => {}
            }
        }
        // When a machine goes silent or comes back, the new values say so, and a list of all the old ones adds nothing.
        if lines.is_empty() || before.keys().filter(|path| !now.contains_key(*path)).count() <= 3 {
            let gone = before.iter().filter(|(path, _)| !now.contains_key(*path));
            lines.extend(gone.map(|(path, old)| labelled(path, format!("no longer {old}"))));
        }
        self.last.insert(subject.to_owned(), now);
        lines
    }
}

/// One line of the `Debug` form, with the lines that are indented under it.
struct Entry {
    /// The name of a field, or the key in a map.
    key: Option<String>,
    /// A whole value, or its start, such as `Some(`, `Member {` or `[`.
    head: String,
    children: Vec<Entry>,
}

fn parse<'a>(lines: &mut impl Iterator<Item = &'a str>) -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    while let Some(line) = lines.next() {
        let line = line.trim().trim_end_matches(',');
        if line.starts_with([')', ']', '}']) {
            // A key that takes several lines ends in a line such as `): Value {`.
            if line.ends_with(['(', '[', '{']) {
                entries.extend(parse(lines));
            } else if let Some((_, value)) = line.split_once(": ") {
                entries.push(Entry { key: None, head: value.to_owned(), children: Vec::new() });
            }
            break;
        }
        let (key, head) = match line.split_once(": ") {
            Some((key, head)) if !key.starts_with('"') || key.ends_with('"') => (Some(key.trim_matches('"')), head),
            _ => (None, line),
        };
        let children = if head.ends_with(['(', '[', '{']) { parse(lines) } else { Vec::new() };
        // A timestamp differs at every observation, so it does not count as a change.
        if !is_duration(head) {
            entries.push(Entry { key: key.map(str::to_owned), head: head.to_owned(), children });
        }
    }
    entries
}

fn is_duration(value: &str) -> bool {
    let unit = value.trim_start_matches(|character: char| character.is_ascii_digit() || character == '.');
    unit.len() < value.len() && ["s", "ms", "µs", "ns"].contains(&unit)
}

fn flatten(entries: &[Entry], parent: &str, values: &mut BTreeMap<String, String>) {
    for (index, entry) in entries.iter().enumerate() {
        let path = match &entry.key {
            Some(key) if parent.is_empty() => key.clone(),
            Some(key) => format!("{parent}.{key}"),
            None if entries.len() == 1 => parent.to_owned(),
            None => format!("{parent}[{index}]"),
        };
        if !entry.has_fields() {
            values.insert(path, entry.on_one_line());
        } else if entry.head == "[" {
            for (index, item) in entry.children.iter().enumerate() {
                values.insert(format!("{path}[{index}]"), item.on_one_line());
            }
        } else {
            // The name of an enum's variant is a fact of its own.
            let is_variant = entry.head.ends_with('(') && !["Some(", "("].contains(&entry.head.as_str());
            let path = if is_variant { format!("{path}({})", entry.head.trim_end_matches('(')) } else { path };
            flatten(&entry.children, &path, values);
        }
    }
}

impl Entry {
    fn has_fields(&self) -> bool {
        self.children.iter().any(|child| child.key.is_some() || child.has_fields())
    }

    fn on_one_line(&self) -> String {
        let children = self.children.iter().map(|child| match &child.key {
            Some(key) => format!("{key}: {}", child.on_one_line()),
            None => child.on_one_line(),
        });
        let inside = children.collect::<Vec<_>>().join(", ");
        match self.head.chars().last() {
            Some('(') if self.head == "Some(" => inside,
            Some('(') => format!("{}{inside})", self.head),
            Some('[') => format!("[{inside}]"),
            Some('{') => format!("{{{inside}}}"),
            _ => self.head.clone(),
        }
    }
}

#[cfg(test)]
#[expect(dead_code, reason = "the fields are read through Debug")]
mod tests {
    use std::time::Duration;

    use ichor_yaml::{Node, map};

    use super::Changes;

    #[derive(Debug)]
    struct Machine {
        at: Duration,
        member: Option<Member>,
    }

    #[derive(Debug)]
    struct Member {
        stage: &'static str,
        services: Vec<Service>,
        config: Node,
    }

    #[derive(Debug)]
    struct Service {
        id: &'static str,
        healthy: Option<bool>,
    }

    fn machine(seconds: u64, stage: &'static str, healthy: Option<bool>, content: &str) -> Machine {
        let member = Member { stage, services: vec![Service { id: "etcd", healthy }], config: map! { "a" => content } };
        Machine { at: Duration::from_secs(seconds), member: Some(member) }
    }

    #[test]
    fn only_what_changed_is_told_and_a_tree_shows_no_value() {
        let mut changes = Changes::default();
        assert_eq!(changes.of("a", &machine(1, "a: booting", None, "hush")).len(), 3);
        assert_eq!(changes.of("a", &machine(2, "a: booting", None, "hush")), [""; 0]);
        assert_eq!(
            changes.of("a", &machine(3, "running", Some(true), "hush")),
            [
                r#"member.services[0]: {id: "etcd", healthy: None} -> {id: "etcd", healthy: true}"#,
                r#"member.stage: "a: booting" -> "running""#
            ]
        );
        let [config] = &changes.of("a", &machine(4, "running", Some(true), "hush2"))[..] else { panic!() };
        assert!(config.starts_with("member.config: ") && !config.contains("hush"), "{config}");
    }
}
