//! A machine's serial log.

use ichor_spec::NodeSpec;
use ichor_yaml::Diagnostic;

use crate::driver::Driver;

/// How much of the log an error shows.
const TAIL: usize = 12;

/// The node's log without escape sequences, so that a guest cannot control the terminal. `None` if the provider has
/// none.
pub async fn console(provider: &dyn Driver, node: &NodeSpec) -> Result<Option<Vec<String>>, Diagnostic> {
    Ok(provider.console(node).await?.map(|log| log.lines().map(plain).collect()))
}

/// Sets the finding's help to the last lines of the node's console, if they are available.
pub(crate) async fn with_tail(finding: Diagnostic, provider: &dyn Driver, node: &NodeSpec) -> Diagnostic {
    let Ok(Some(mut lines)) = console(provider, node).await else { return finding };
    lines.retain(|line| !line.trim().is_empty());
    let tail: String = lines.iter().skip(lines.len().saturating_sub(TAIL)).map(|line| format!("\n  {line}")).collect();
    finding.help(match tail.is_empty() {
        true => "its VM has written nothing to its console: check that the image boots on this firmware".to_owned(),
        false => format!("`ichor console {}` shows the full console log, which ends with:{tail}", node.name),
    })
}

fn plain(line: &str) -> String {
    let (mut text, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            '\x1b' if characters.next() == Some('[') => drop(characters.find(|last| ('@'..='~').contains(last))),
            '\t' => text.push(' '),
            _ if character.is_control() => {}
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_loses_its_control_sequences() {
        for (line, expected) in
            [("\x1b[2J\x1b[1;32mok\x1b[0m\r", "ok"), ("a\x1bcb\x07\tc", "ab c"), ("cut \x1b[1", "cut ")]
        {
            assert_eq!(super::plain(line), expected);
        }
    }
}
