//! Trees as text that is easy to read, with the comments that Renovate uses.

use std::ops::Range;

use ichor_yaml::{Indent, Node, Source, Value, emit, emit_inline, map};

use crate::variables::{all_same, any_scalar, same, written};

const WIDEST: usize = 100;
/// Keys whose values are always blocks, since people add to them.
const BLOCKS: [&str; 3] = ["patches", "finalPatches", "nodes"];

/// A file of patches, or a schematic.
pub(crate) fn to_text(documents: &[Node]) -> String {
    let one = |document: &Node| {
        let mut writer = Writer { out: String::new(), is_compact: false };
        writer.block(&written(document), 0);
        writer.out
    };
    documents.iter().map(one).collect::<Vec<_>>().join("---\n")
}

/// The text that a person wrote, with a variable wherever `sealed` has one in place of a secret.
///
/// `None` if that cannot be done value by value, or if a comment has a secret too.
pub(crate) fn sealed_text(text: &str, sealed: &[Node]) -> Option<String> {
    let wanted: Vec<Node> = sealed.iter().map(written).collect();
    let read = |text: &str| {
        let mut documents = ichor_yaml::parse(&Source::new("", text)).ok()?;
        documents.retain(|document| !document.is_null());
        Some(documents)
    };
    let mut edits = Vec::new();
    for (old, new) in read(text)?.iter().zip(&wanted) {
        find_edits(old, new, &mut edits);
    }
    // An alias has the place of its anchor.
    edits.sort_by_key(|(range, _)| range.start);
    edits.dedup_by_key(|(range, _)| range.start);
    let mut edited = String::new();
    let mut copied = 0;
    for (range, variable) in edits {
        let before = text.get(copied..range.start)?;
        // The span of a block of text starts after its `|`, and takes in its last line break.
        let head = before.trim_end().trim_end_matches(['-', '+']).strip_suffix(['|', '>']);
        edited += head.unwrap_or(before);
        edited += &variable;
        copied = range.start + text.get(range)?.trim_end().len();
    }
    edited += text.get(copied..)?;
    let mut comments = edited.lines().filter_map(|line| line.split_once('#'));
    let is_clean = !comments.any(|(_, comment)| ichor_secrecy::scrub(comment) != comment);
    (is_clean && all_same(&read(&edited)?, &wanted)).then_some(edited)
}

fn find_edits(old: &Node, new: &Node, edits: &mut Vec<(Range<usize>, String)>) {
    match (&old.value, &new.value) {
        (Value::List(old), Value::List(new)) => old.iter().zip(new.iter()).for_each(|(a, b)| find_edits(a, b, edits)),
        (Value::Map(old), Value::Map(_)) => {
            for (key, value) in old.iter() {
                find_edits(value, new.get(key).unwrap_or(value), edits);
            }
        }
        _ if same(old, new) => {}
        _ => edits.extend(old.span.as_ref().map(|span| (span.range(), format!("\"{}\"", new.spelling())))),
    }
}

pub(super) fn spec_text(spec: &Node) -> String {
    let mut writer = Writer { out: String::new(), is_compact: true };
    writer.block(&written(spec), 0);
    writer.out
}

struct Writer {
    out: String,
    /// Whether short lists and maps go on one line.
    is_compact: bool,
}

impl Writer {
    fn block(&mut self, node: &Node, column: usize) {
        match &node.value {
            Value::Map(entries) if !entries.is_empty() => {
                for (key, value) in entries.entries() {
                    self.entry(key, value, column);
                }
            }
            Value::List(items) if !items.is_empty() => items.iter().for_each(|item| self.item(item, column)),
            _ => self.lines(node, node, column),
        }
    }

    fn entry(&mut self, key: &Node, value: &Node, column: usize) {
        let whole = map! { key => value };
        let head = emit([&map! { key => map! {} }], Indent::Two);
        let Some(head) = head.strip_suffix(" {}\n").filter(|head| has_children(value) && !head.contains('\n')) else {
            return self.lines(&whole, value, column);
        };
        let flow = emit_inline(value);
        let children = value.as_map().into_iter().flat_map(|map| map.iter().map(|(_, child)| child));
        let is_flat = !children.chain(value.as_list().unwrap_or_default()).any(has_children);
        let is_plain = !any_scalar(value, &|node| node.spelling().contains('\n') || comments(node) != (None, None));
        let is_section = column == 0 && value.as_map().is_some();
        let fits = column + head.len() + flow.len() < WIDEST;
        if self.is_compact && is_flat && is_plain && fits && !is_section && !BLOCKS.contains(&key.spelling()) {
            self.out += &format!("{:column$}{head} {flow}\n", "");
        } else {
            self.out += &format!("{:column$}{head}\n", "");
            self.block(value, column + 2);
        }
    }

    fn item(&mut self, item: &Node, column: usize) {
        if !has_children(item) {
            return self.lines(&Node::list([item]), item, column);
        }
        let mut inner = Writer { out: String::new(), is_compact: self.is_compact };
        inner.block(item, column + 2);
        // The dash goes on the first line that is no comment.
        let comments: usize =
            inner.out.split_inclusive('\n').take_while(|it| it.trim_start().starts_with('#')).map(str::len).sum();
        inner.out.replace_range(comments + column..=comments + column, "-");
        self.out += &inner.out;
    }

    /// Writes `tree`, whose one value is `value`, with that value's comments.
    fn lines(&mut self, tree: &Node, value: &Node, column: usize) {
        let (above, beside) = comments(value);
        let text = emit([tree], Indent::Two);
        let text = match beside.filter(|_| text.lines().count() == 1) {
            Some(comment) => format!("{} {comment}", text.trim_end()),
            None => text,
        };
        for line in above.into_iter().chain(text.lines()) {
            self.out += &format!("{:width$}{line}\n", "", width = if line.is_empty() { 0 } else { column });
        }
    }
}

fn has_children(node: &Node) -> bool {
    node.as_map().is_some_and(|map| !map.is_empty()) || node.as_list().is_some_and(|items| !items.is_empty())
}

/// Renovate's comments on the line above the place where a scalar was written, and on that line.
fn comments(node: &Node) -> (Option<&str>, Option<&str>) {
    let Some(span) = node.span.as_ref().filter(|_| node.as_str().is_some()) else { return (None, None) };
    let is_renovates = |comment: &&str| comment.starts_with('#') && comment.to_ascii_lowercase().contains("renovate");
    let (before, after) = (&span.source().text()[..span.range().start], &span.source().text()[span.range().end..]);
    let above = before.rsplit('\n').nth(1).map(str::trim).filter(is_renovates);
    (above, after.lines().next().map(str::trim).filter(is_renovates))
}
