//! talhelper's variables: its `talenv` files, and `${NAME}` in text.

use std::collections::HashMap;
use std::path::PathBuf;

use ichor_secrecy::variable_is_secret;
use ichor_yaml::{Diagnostic, Map, Node, Scalar, Span, emit_inline, parse_str};

use crate::rules::{EVALUATED, IGNORED};
use crate::variables::{map_scalars, mark, references, same};
use crate::work::Work;

/// Later ones win.
const FILES: [&str; 4] = ["talenv.yaml", "talenv.sops.yaml", "talenv.yml", "talenv.sops.yml"];

/// The variables of the files, as text. A value that is not known is its own mark.
#[derive(Default)]
pub(super) struct Env(HashMap<String, Node>);

/// Text after talhelper's substitution.
#[derive(Default)]
pub(super) struct Substituted {
    /// With marks.
    pub(super) symbolic: String,
    /// With values, where they are known.
    pub(super) truth: String,
    pub(super) is_secret: bool,
}

impl Env {
    pub(super) fn read(work: &mut Work<'_>) -> Result<Self, Diagnostic> {
        let usual = FILES.iter().map(|name| work.dir.join(name)).filter(|path| path.exists());
        let paths: Vec<PathBuf> =
            if work.request.env_files.is_empty() { usual.collect() } else { work.request.env_files.clone() };
        let mut env = Self::default();
        for path in paths {
            let opened = work.take_vars(&path)?;
            let mut earlier = HashMap::new();
            for (key, value) in opened.documents.iter().filter_map(Node::as_map).flat_map(Map::entries) {
                let name = key.spelling().to_owned();
                let value = match (&opened.locked, value.as_scalar()) {
                    (Some(_), _) => mark(&format!("vars.{name}")).into(),
                    (None, Some(_)) => dotenv(value, opened.is_encrypted, &earlier),
                    (None, None) => {
                        let finding = IGNORED.finding(format!(
                            "talhelper reads this file line by line, and `{name}` is {}",
                            value.sort()
                        ));
                        work.note(
                            finding
                                .at(key, "")
                                .help("it may skip the whole file for that; compare with `ichor plan --against`"),
                        );
                        Node { secret: value.holds_secret(), ..emit_inline(value).into() }
                    }
                };
                earlier.insert(name, value);
            }
            env.0.extend(earlier);
        }
        Ok(env)
    }

    pub(super) fn value(&self, name: &str) -> Option<Node> {
        self.0.get(name).cloned()
    }

    /// Replaces `$NAME`, `${NAME}`, `${NAME:-default}` and its like, and `$$`.
    pub(super) fn substitute(&self, mut rest: &str, place: Option<&Span>, work: &mut Work<'_>) -> Substituted {
        let is_word = |letter: char| letter == '_' || letter.is_alphanumeric();
        let word = |text: &str| text.find(|letter| !is_word(letter)).unwrap_or(text.len());
        let mut out = Substituted::default();
        while let Some((before, after)) = rest.split_once('$') {
            out.push(before);
            let braced = after
                .strip_prefix('{')
                .and_then(|it| it.split_once('}'))
                .filter(|(inner, _)| word(inner) > 0 && !inner.contains('\n'));
            rest = if let Some((inner, after)) = braced {
                let (name, operation) = inner.split_at(word(inner));
                self.expansion(name, operation, place, &mut out, work);
                after
            } else if word(after) > 0 && &after[..word(after)] != "_" {
                self.variable(&after[..word(after)], &mut out, work);
                &after[word(after)..]
            } else {
                out.push("$");
                after.strip_prefix('$').unwrap_or(after)
            };
        }
        out.push(rest);
        out
    }

    fn expansion(&self, name: &str, operation: &str, place: Option<&Span>, out: &mut Substituted, work: &mut Work<'_>) {
        let value = self.0.get(name).map(Node::spelling).or(work.env.var(name));
        let (operator, other) = operation.trim_start_matches(':').split_at_checked(1).unwrap_or_default();
        let takes_other = match operator {
            _ if other.is_empty() => false,
            "-" | "=" => value.is_none_or(|value| value.is_empty() && operation.starts_with(':')),
            "+" => true,
            _ => false,
        };
        if !takes_other {
            return self.variable(name, out, work);
        }
        let state = if value.is_some() { "set" } else { "not set" };
        let finding = EVALUATED.finding(format!(
            "`{name}` is {state} here, and the spec has what `${{{name}{}…}}` gives then",
            &operation[..operation.len() - other.len()]
        ));
        work.note(
            finding
                .at(place.cloned(), "")
                .help("if the nodes' configs were generated with a different value, set that value and import again"),
        );
        match other.strip_prefix('$') {
            _ if operator == "+" && value.is_none() => {}
            Some(name) => self.variable(name, out, work),
            None => out.push(other),
        }
    }

    fn variable(&self, name: &str, out: &mut Substituted, work: &mut Work<'_>) {
        let own = self.0.get(name);
        let mark = if own.is_some() { mark(&format!("vars.{name}")) } else { work.env_mark(name) };
        out.truth += own.map(Node::spelling).or(work.env.var(name)).unwrap_or(&mark);
        out.is_secret |=
            own.map_or_else(|| variable_is_secret(name, work.env.var(name).unwrap_or_default()), |value| value.secret);
        out.symbolic += &mark;
    }

    /// The tree with variables in place of talhelper's.
    pub(super) fn convert(&self, tree: &Node, work: &mut Work<'_>) -> Node {
        map_scalars(tree, &mut |site| {
            if !site.spelling().contains('$') {
                return site.clone();
            }
            let done = self.substitute(site.spelling(), site.span.as_ref(), work);
            // talhelper substitutes into the text of the file, so a bare variable may be a number or a list.
            let is_bare = site.as_scalar().is_some_and(Scalar::is_plain);
            let read = parse_str("", &done.truth)
                .ok()
                .filter(|it| is_bare && (it.spelling() == done.truth || it.as_scalar().is_none()));
            let mut truth = read.unwrap_or_else(|| done.truth.as_str().into());
            truth.visit_mut(&mut |node| node.span.clone_from(&site.span));
            let symbolic = Node::from(&done.symbolic).derived_from(site);
            let value = work.variables.reconcile(&symbolic, &truth, done.is_secret || site.secret);
            note_written_out(&symbolic, &value, site.span.as_ref(), work);
            value
        })
    }
}

impl Substituted {
    fn push(&mut self, text: &str) {
        self.symbolic += text;
        self.truth += text;
    }
}

/// Says so if a variable of `symbolic` is gone from `kept`.
pub(super) fn note_written_out(symbolic: &Node, kept: &Node, place: Option<&Span>, work: &mut Work<'_>) {
    let (before, after) = (emit_inline(symbolic), emit_inline(kept));
    for lost in references(&before).filter(|it| !same(symbolic, kept) && !references(&after).any(|kept| kept == *it)) {
        let finding = EVALUATED.finding(format!(
            "the value of `{lost}` is written out here, as it would be read differently as a variable"
        ));
        work.note(finding.at(place.cloned(), "").help("to use the variable, give it the type that this place needs"));
    }
}

/// The file is read as dotenv, which puts its earlier variables into any value that has no single quotes.
fn dotenv(value: &Node, was_encrypted: bool, earlier: &HashMap<String, Node>) -> Node {
    let spelled =
        value.span.as_ref().filter(|_| !was_encrypted).map(|span| span.source().text()[span.range()].to_owned());
    let mut pieces = value.spelling().split('$');
    let mut secret = value.secret;
    if spelled.unwrap_or_else(|| emit_inline(value)).starts_with('\'') {
        return Node { secret: value.secret, ..value.spelling().into() };
    }
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let inner = piece.strip_prefix('{').unwrap_or(piece);
        let (name, rest) =
            inner.split_at(inner.find(|it: char| !matches!(it, 'A'..='Z' | '0'..='9' | '_')).unwrap_or(inner.len()));
        if out.ends_with('\\') || name.is_empty() {
            out = format!("{}${piece}", out.strip_suffix('\\').unwrap_or(&out));
        } else {
            secret |= earlier.get(name).is_some_and(|value| value.secret);
            out.extend([earlier.get(name).map_or("", Node::spelling), rest.strip_prefix('}').unwrap_or(rest)]);
        }
    }
    Node { secret, ..out.into() }
}
