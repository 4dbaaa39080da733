//! An expression as words, literals and symbols.

use std::str::Chars;

use super::{Fault, NEEDS_U};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Word(&'a str),
    Symbol(&'static str),
    Text(String),
    Int(u64),
    Uint(u64),
}

/// This also limits the depth of a tree, and so the stack needed to parse, evaluate and drop it.
const MOST_TOKENS: usize = 512;

const SYMBOLS: [&str; 16] = ["&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "*", "(", ")", "[", "]", ",", "."];

const UNCLOSED: Fault = Fault::Broken("a quote is not closed");

pub(super) fn split(expression: &str) -> Result<Vec<Token<'_>>, Fault> {
    let mut tokens = Vec::new();
    let mut rest = expression;
    loop {
        rest = rest.trim_ascii_start();
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, rest)| rest);
        } else if rest.is_empty() {
            return Ok(tokens);
        } else if tokens.len() == MOST_TOKENS {
            return Err(Fault::Beyond);
        } else {
            let token;
            (token, rest) = first(rest)?;
            tokens.push(token);
        }
    }
}

fn first(text: &str) -> Result<(Token<'_>, &str), Fault> {
    if text.starts_with("'''") || text.starts_with(r#"""""#) {
        return Err(Fault::Beyond);
    }
    if let Some(found) = SYMBOLS.iter().find_map(|symbol| Some((Token::Symbol(symbol), text.strip_prefix(symbol)?))) {
        let is_fraction = found.0 == Token::Symbol(".") && found.1.starts_with(|c: char| c.is_ascii_digit());
        return if is_fraction { Err(Fault::Beyond) } else { Ok(found) };
    }
    let (word, rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()));
    let mut chars = text.chars();
    match chars.next() {
        Some(quote @ ('"' | '\'')) => Ok((Token::Text(string(&mut chars, quote)?), chars.as_str())),
        Some('0'..='9') if rest.starts_with('.') => Err(Fault::Beyond),
        Some('0'..='9') => Ok((number(word)?, rest)),
        // Raw strings and bytes.
        Some('r' | 'R' | 'b' | 'B') if word.len() <= 2 && rest.starts_with(['"', '\'']) => Err(Fault::Beyond),
        _ if !word.is_empty() => Ok((Token::Word(word), rest)),
        Some('=') => Err(Fault::Broken("`=` does not compare: write `==`, `>=` or `<=`")),
        Some('&' | '|') => Err(Fault::Broken("conditions are joined by `&&` and `||`")),
        Some('+' | '-' | '/' | '%' | '?' | ':' | '{' | '}' | '`') => Err(Fault::Beyond),
        _ => Err(Fault::Broken("it has a character that is valid only inside straight quotes")),
    }
}

fn number(word: &str) -> Result<Token<'static>, Fault> {
    let unit = word.trim_start_matches(|c: char| c.is_ascii_digit());
    let count = word.strip_suffix(unit).and_then(|digits| digits.parse().ok()).ok_or(Fault::Beyond)?;
    match unit {
        // Without a `u` a number is signed, and CEL refuses one that does not fit.
        "" if i64::try_from(count).is_err() => Err(NEEDS_U),
        "" => Ok(Token::Int(count)),
        "u" | "U" => Ok(Token::Uint(count)),
        _ if unit.ends_with('B') && !unit.starts_with('x') => Err(Fault::Broken("a size is written like `100u * GB`")),
        _ => Err(Fault::Beyond),
    }
}

/// Reads up to and including the closing quote.
fn string(chars: &mut Chars<'_>, quote: char) -> Result<String, Fault> {
    let mut text = String::new();
    loop {
        text.push(match chars.next().ok_or(UNCLOSED)? {
            '\n' | '\r' => return Err(UNCLOSED),
            '\\' => escape(chars)?,
            c if c == quote => return Ok(text),
            c => c,
        });
    }
}

fn escape(chars: &mut Chars<'_>) -> Result<char, Fault> {
    match chars.next().ok_or(UNCLOSED)? {
        c @ ('\\' | '"' | '\'' | '`' | '?') => Ok(c),
        'n' => Ok('\n'),
        'r' => Ok('\r'),
        't' => Ok('\t'),
        'u' => {
            let code = (0..4).try_fold(0, |code, _| Some(code * 16 + chars.next()?.to_digit(16)?));
            code.and_then(char::from_u32).ok_or(Fault::Beyond)
        }
        'a' | 'b' | 'f' | 'v' | 'x' | 'X' | 'U' | '0'..='3' => Err(Fault::Beyond),
        _ => Err(Fault::Broken("a backslash in text is written twice")),
    }
}
