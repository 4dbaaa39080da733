//! Finds `${{ ... }}` in text.

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Piece<'a> {
    Text(&'a str),
    /// A dotted name, such as `vars.zone`.
    Variable(&'a str),
    Malformed,
}

/// Also true of an escape, which needs rewriting as well.
pub(crate) fn has_variable(text: &str) -> bool {
    text.contains(OPEN)
}

/// Text that reads back as `text`, with no variable in it.
pub(super) fn escape(text: &str) -> String {
    text.replace(OPEN, "$${{")
}

pub(super) fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let is_name = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
    let mut pieces = Vec::new();
    while let Some((before, rest)) = text.split_once(OPEN) {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Text(OPEN)]);
            text = rest;
            continue;
        }
        match rest.split_once(CLOSE).filter(|(name, _)| name.trim().split('.').all(is_name)) {
            Some((name, after)) => {
                pieces.extend([Piece::Text(before), Piece::Variable(name.trim())]);
                text = after;
            }
            None => return vec![Piece::Malformed],
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| *piece != Piece::Text(""));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_reads_back_whatever_it_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        let parts = ["$", "{", "}", "${{", "}}", " ", "vars.a", "é", "$$"];
        for _ in 0..5_000 {
            let text: String = (0..random.usize(..8)).map(|_| parts[random.usize(..parts.len())]).collect();
            let escaped = escape(&text);
            let read = pieces(&escaped).into_iter().map(|piece| match piece {
                Piece::Text(text) => text,
                other => panic!("{other:?} in {escaped}"),
            });
            assert_eq!(read.collect::<String>(), text);
        }
    }
}
