//! A plan as a comment on a pull request.

use ichor_yaml::Diagnostic;

use super::{findings, printable};

/// GitHub refuses a comment of more than 65,536 characters.
const LONGEST_BLOCK: usize = 28_000;
/// A longer block is folded.
const MOST_OPEN_LINES: usize = 40;

/// Everything that a user or a node wrote is inside a code block, so it can neither add markup nor mention anyone.
pub(crate) fn plan(cluster: &str, text: &str, found: &[Diagnostic]) -> String {
    let mut page = format!("### ichor plan: `{cluster}`\n");
    let mut problems = String::new();
    for finding in findings::distinct(found) {
        let help = finding.help_text().map(|help| format!("\n  help: {}", printable(help))).unwrap_or_default();
        problems += &format!("{}[{}]: {}{help}\n", finding.severity(), finding.code(), findings::message(finding));
    }
    let steps: String = anstream::adapter::strip_str(text).to_string().lines().map(with_sign_first).collect();
    for (title, language, body) in [("Findings", "text", problems), ("Changes", "diff", steps)] {
        match body.lines().count() {
            0 => {}
            1..=MOST_OPEN_LINES => page += &format!("\n{}", block(language, &body)),
            lines => {
                let block = block(language, &body);
                page += &format!("\n<details><summary>{title} ({lines} lines)</summary>\n\n{block}\n</details>\n");
            }
        }
    }
    page
}

/// A diff is coloured by its first column.
fn with_sign_first(line: &str) -> String {
    let indent = line.len() - line.trim_start_matches(' ').len();
    match line[indent..].split_at_checked(2) {
        Some((sign @ ("+ " | "- " | "! "), rest)) => format!("{sign}{:indent$}{rest}\n", ""),
        _ => format!("{line}\n"),
    }
}

fn block(language: &str, body: &str) -> String {
    let longest_run = body.split(|character| character != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    if body.len() <= LONGEST_BLOCK {
        return format!("{fence}{language}\n{body}{fence}\n");
    }
    let shown = &body[..body.floor_char_boundary(LONGEST_BLOCK)];
    format!("{fence}{language}\n{shown}\n{fence}\n\n**This is cut short.** Run `ichor plan` to see all of it.\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_close_its_block_or_outgrow_a_comment() {
        let page = plan("lab", &format!("  + a: ````\n@someone\n{}", "  - é\n".repeat(50_000)), &[]);
        assert!(page.contains("`````diff\n+   a: ````\n@someone\n"), "{page}");
        assert!(page.len() < 65_536 && page.contains("\n`````\n\n**This is cut short.**"));
    }
}
