//! `name: value`, `NAME=value` and `<name>value</name>`, in YAML, JSON, TOML, INI, XML, environments and arguments.

use super::{Spans, last_name, quoted, span_of, tail, until};
use crate::names::{Hint, hint, is_secret_pair};
use crate::values::could_be_secret;

const PADDING: [char; 2] = [' ', '\t'];

pub(super) fn find(text: &str, spans: &mut Spans) {
    for document in text.split("\n---") {
        let mut found = Spans::new();
        find_in_document(document, &mut found);
        let offset = span_of(text, document).start;
        spans.extend(found.into_iter().map(|span| span.start + offset..span.end + offset));
    }
}

fn find_in_document(text: &str, spans: &mut Spans) {
    // A container's environment and a JSON patch give the name in one entry, and its value in the next.
    let mut announced: Option<&str> = None;
    let mut unnamed_value: Option<&str> = None;
    let mut is_kubernetes_secret = false;
    let mut data = Spans::new();
    let mut covered_until = 0;
    for (index, sign) in text.match_indices([':', '=', '>']) {
        if index < covered_until {
            continue;
        }
        let Some(assignment) = Assignment::at(text, index, sign) else { continue };
        let mut name = assignment.name;
        match name {
            "kind" => is_kubernetes_secret |= assignment.word() == "Secret",
            "data" | "stringData" if data.last().is_none_or(|last| last.end <= index) => {
                let is_block = until(assignment.rest, |character| character == '\n').trim().is_empty();
                let entries = match assignment.column.filter(|_| is_block) {
                    Some(column) => block_below(assignment.rest, column),
                    None => assignment.rest.trim_end(),
                };
                data.push(span_of(text, entries));
            }
            "name" | "path" | "key" => {
                announced = Some(assignment.word());
                // The value may also come first.
                if let Some(value) = unnamed_value.take().filter(|value| is_secret_pair(assignment.word(), value)) {
                    spans.push(span_of(text, value));
                }
            }
            "value" => match announced.take() {
                Some(announced) => name = announced,
                None => unnamed_value = Some(assignment.word()),
            },
            _ => {}
        }
        let value = match hint(name) {
            Hint::None => continue,
            Hint::Weak => assignment.word(),
            Hint::Strong => assignment.value(),
        };
        // A value is skipped once it has been read. Otherwise a long line would be read again for each of its names.
        if value.len() > LONGEST_WORD || is_secret_pair(name, value) {
            covered_until = span_of(text, value).end;
            spans.extend(could_be_secret(value).then(|| span_of(text, value)));
        }
    }
    if is_kubernetes_secret {
        spans.extend(data.into_iter().filter(|entries| !entries.is_empty()));
    }
}

const LONGEST_WORD: usize = 256;

struct Assignment<'a> {
    name: &'a str,
    /// The rest of the text, from the value on.
    rest: &'a str,
    /// The column of the name, if nothing but indentation and dashes comes before it on its line.
    column: Option<usize>,
    is_element: bool,
}

impl<'a> Assignment<'a> {
    /// The assignment whose sign is at `index`, unless that is the punctuation of a sentence, an image or a URL.
    fn at(text: &'a str, index: usize, sign: &str) -> Option<Self> {
        let (before, after) = (tail(&text[..index]), &text[index + 1..]);
        let padded = before.trim_end_matches(PADDING);
        let unquoted = padded.trim_end_matches(['"', '\'', '\\']);
        let name = last_name(unquoted);
        if name.is_empty() {
            return None;
        }
        let lead = &unquoted[..unquoted.len() - name.len()];
        let line = lead.rsplit('\n').next().unwrap_or(lead);
        let is_first = ["", "export"].contains(&line.trim_matches([' ', '\t', '-', '#']));
        let is_quoted = unquoted.len() < padded.len() && lead.ends_with(['"', '\'']);
        let is_assignment = match sign {
            ">" => lead.ends_with('<'),
            "=" => !after.starts_with('='),
            _ if is_quoted => true,
            _ if after.starts_with(PADDING) => {
                is_first
                    || lead.trim_end().ends_with(['{', ','])
                    || lead.ends_with(['"', '\''])
                    || name.starts_with('n') && lead.ends_with('\\')
            }
            // Go prints a struct as `{User:me Password:x}`.
            _ => !after.starts_with("//") && (is_first || lead.ends_with([' ', '{', '[', '`'])),
        };
        // After `NAME=`, a space starts the next word of a command line.
        let rest = if sign == "=" && padded.len() == before.len() { after } else { after.trim_start_matches(PADDING) };
        let owns_line = is_first && !name.starts_with('-');
        is_assignment.then_some(Self { name, rest, column: owns_line.then_some(line.len()), is_element: sign == ">" })
    }

    /// The first word of the value, or the start of it if it is very long.
    fn word(&self) -> &'a str {
        let start = &self.rest[..self.rest.floor_char_boundary(LONGEST_WORD)];
        let start = start.trim_start_matches(['\\', '"', '\'']);
        until(start, |character| character.is_whitespace() || "\"'\\,;&}]<".contains(character))
    }

    /// All of the value.
    fn value(&self) -> &'a str {
        let nothing = &self.rest[..0];
        if let Some(inside) = quoted(self.rest) {
            return inside;
        }
        if self.is_element {
            return until(self.rest, |character| character == '<' || character == '\n');
        }
        // The entries of a map are judged by their own names.
        if self.rest.starts_with('{') && !self.rest.starts_with("{SHA") {
            return nothing;
        }
        let Some(column) = self.column else {
            let is_variable = self.rest.starts_with("${") || self.rest.starts_with("$(");
            let word = until(self.rest, |character| character.is_whitespace() || "\"'`&".contains(character));
            let word = word.split("\\n").next().unwrap_or(word).trim_end_matches([',', ';', '}', ']', '\\']);
            return if is_variable { nothing } else { word };
        };
        let line = until(self.rest, |character| character == '\n');
        let value = line.split(" #").next().unwrap_or(line).trim_end();
        if ["|", "|-", "|+", ">", ">-", ">+"].contains(&value) {
            return block_below(&self.rest[line.len()..], column);
        }
        if value.is_empty() {
            // A plain value may stand alone on the next line.
            let below = self.rest[line.len()..].lines().nth(1).unwrap_or(nothing);
            let is_value = below.len() - below.trim_start().len() > column && !below.contains([':', '=', '#', '{']);
            return if is_value && !below.trim_start().starts_with("- ") { below.trim() } else { nothing };
        }
        if value.starts_with('#') { nothing } else { value }
    }
}

/// The lines at the start of `text` that are indented further than `column`.
fn block_below(text: &str, column: usize) -> &str {
    let is_inside = |line: &&str| line.trim().is_empty() || line.len() - line.trim_start().len() > column;
    let length = text.split_inclusive('\n').take_while(is_inside).map(str::len).sum();
    text[..length].trim()
}
