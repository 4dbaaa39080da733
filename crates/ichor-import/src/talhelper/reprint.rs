//! Reproduces how talhelper reformats a file before it substitutes variables in it.
//!
//! talhelper reads the file as YAML and prints it again, without comments and with two-space indentation. The nodes
//! have the result, so this does the same: every scalar keeps its style, and text that is not YAML is joined into one
//! line.

use ichor_yaml::{Node, Source, Value, emit_inline, parse_keeping_merge_keys};

/// Text that is not YAML stays as it is, though talhelper would refuse it.
pub(super) fn reprinted(contents: &str) -> String {
    let Ok(documents) = parse_keeping_merge_keys(&Source::new("", contents)) else { return contents.to_owned() };
    let one = |document: &Node| {
        let mut out = String::new();
        print(document, 0, 2, &mut out);
        out
    };
    documents.iter().map(one).collect::<Vec<_>>().join("---\n")
}

/// Whether it may have anchors, which talhelper keeps and [`reprinted`] cannot.
pub(super) fn has_anchors(contents: &str) -> bool {
    [": &", "- &"].iter().any(|mark| contents.contains(mark))
}

/// Writes from the cursor, which stands at `column`, through the end of the value's last line.
fn print(node: &Node, column: usize, text_column: usize, out: &mut String) {
    let pad = |index: usize, out: &mut String| out.push_str(&" ".repeat(if index == 0 { 0 } else { column }));
    match &node.value {
        Value::List(items) if is_block(node) => {
            for (index, item) in items.iter().enumerate() {
                pad(index, out);
                out.push_str(if inline(item).is_empty() { "-" } else { "- " });
                print(item, column + 2, column + 2, out);
            }
        }
        Value::Map(map) if is_block(node) => {
            for (index, (key, value)) in map.entries().enumerate() {
                pad(index, out);
                out.push_str(&inline(key));
                match is_block(value) {
                    true => out.push_str(&format!(":\n{}", " ".repeat(column + 2))),
                    false => out.push_str(if inline(value).is_empty() { ":" } else { ": " }),
                }
                print(value, column + 2, column + 2, out);
            }
        }
        _ if block_style(node).is_some() => block_text(node, text_column, out),
        _ => out.push_str(&(inline(node) + "\n")),
    }
}

/// The text from where a value was written.
fn source(node: &Node) -> (&str, &str) {
    node.span.as_ref().map_or(("", ""), |span| span.source().text().split_at(span.range().start))
}

/// Whether a list or a map was written without brackets.
fn is_block(node: &Node) -> bool {
    let (first, opener) = match &node.value {
        Value::List(items) => (items.first(), '['),
        Value::Map(map) => (map.entries().next().map(|(key, _)| key), '{'),
        Value::Scalar(_) => return false,
    };
    // An item that is a collection itself has the place of its first scalar.
    first.is_some_and(|first| {
        let before = source(first).0.trim_end();
        let openers = &before[before.trim_end_matches(['[', '{', ' ']).len()..];
        let line = before.rsplit('\n').next().unwrap_or_default();
        !openers.contains(opener) || line.trim_start().starts_with('#')
    })
}

/// `|` or `>`, for a scalar that is printed as a block.
fn block_style(node: &Node) -> Option<char> {
    let (scalar, (before, written)) = (node.as_scalar()?, source(node));
    let is_quoted = written.starts_with(['"', '\'']) && !before.trim_end_matches(' ').ends_with('\n');
    let header = before.trim_end().rsplit('\n').next().unwrap_or_default();
    let header =
        header.split(" #").next().unwrap_or_default().trim_end().trim_end_matches(['-', '+', '1', '2', '3', '4']);
    let style = match header.chars().last().filter(|_| !scalar.is_plain() && !is_quoted) {
        Some(style @ ('|' | '>')) => style,
        _ if scalar.is_plain() && scalar.text().contains('\n') => '|',
        _ => return None,
    };
    (!scalar.text().is_empty() && !scalar.text().contains(" \n") && !scalar.text().ends_with(' ')).then_some(style)
}

fn block_text(node: &Node, column: usize, out: &mut String) {
    let (contents, style) = (node.spelling(), block_style(node).unwrap_or('|'));
    out.push(style);
    out.push_str(if contents.starts_with([' ', '\n']) { "2" } else { "" });
    out.push_str(match contents.strip_suffix('\n') {
        None => "-\n",
        Some(rest) if rest.ends_with('\n') || rest.is_empty() => "+\n",
        Some(_) => "\n",
    });
    for line in contents.split_inclusive('\n') {
        out.push_str(&" ".repeat(if line == "\n" { 0 } else { column }));
        out.push_str(line);
        // In a folded block, a line break is written as an empty line.
        let is_doubled = style == '>' && line != "\n" && !line.starts_with([' ', '\t']);
        out.push_str(if is_doubled || !line.ends_with('\n') { "\n" } else { "" });
    }
}

fn inline(node: &Node) -> String {
    let scalar = match &node.value {
        Value::List(items) => return format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Map(map) => {
            let entries: Vec<_> =
                map.entries().map(|(key, value)| format!("{}: {}", inline(key), inline(value))).collect();
            return format!("{{{}}}", entries.join(", "));
        }
        Value::Scalar(scalar) => scalar,
    };
    match source(node).1.chars().next() {
        _ if scalar.is_plain() => scalar.text().to_owned(),
        Some('\'') if !scalar.text().contains('\n') => format!("'{}'", scalar.text().replace('\'', "''")),
        // A line break is added to force double quotes, and is then removed.
        _ => emit_inline(&format!("\n{}", scalar.text()).into()).replacen("\\n", "", 1),
    }
}
