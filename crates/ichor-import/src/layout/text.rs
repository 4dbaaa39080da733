//! Trees as text that is easy to read, with the comments that Renovate goes by.

use ichor_yaml::{Indent, Node, Value, emit, emit_inline, map};

use crate::variables::{any_scalar, written};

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
