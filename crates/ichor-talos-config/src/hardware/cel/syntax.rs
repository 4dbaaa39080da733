//! An expression as a tree.

use std::iter::Peekable;
use std::vec;

use super::Fault;
use super::tokens::Token;

pub(super) enum Tree<'a> {
    Text(String),
    Int(u64),
    Uint(u64),
    Name(&'a str),
    List(Vec<Self>),
    Field(Box<Self>, &'a str),
    Function(&'a str, Vec<Self>),
    Method(Box<Self>, &'a str, Vec<Self>),
    Not(Box<Self>),
    Binary(Box<Self>, &'static str, Box<Self>),
}

/// Operators, from the lowest precedence to the highest.
const LEVELS: [&[&str]; 4] = [&["||"], &["&&"], &["==", "!=", "<", "<=", ">", ">=", "in"], &["*"]];

const DEEPEST: usize = 32;

const VALUE_MISSING: Fault = Fault::Broken("a value is missing");

struct Parser<'a> {
    tokens: Peekable<vec::IntoIter<Token<'a>>>,
    depth: usize,
}

pub(super) fn parse(tokens: Vec<Token<'_>>) -> Result<Tree<'_>, Fault> {
    let mut parser = Parser { tokens: tokens.into_iter().peekable(), depth: 0 };
    let tree = parser.binary(&LEVELS)?;
    match parser.tokens.next() {
        None => Ok(tree),
        Some(Token::Symbol(")" | "]")) => Err(Fault::Broken("a bracket is closed that was not opened")),
        Some(_) => Err(Fault::Broken("an operator such as `==`, `&&` or `||` is missing")),
    }
}

impl<'a> Parser<'a> {
    fn take(&mut self, spelling: &str) -> bool {
        self.tokens
            .next_if(|token| matches!(token, Token::Symbol(text) | Token::Word(text) if *text == spelling))
            .is_some()
    }

    fn close(&mut self, bracket: &str) -> Result<(), Fault> {
        if self.take(bracket) {
            Ok(())
        } else {
            Err(Fault::Broken("a bracket is not closed, or an operator is missing"))
        }
    }

    fn nested(&mut self) -> Result<Tree<'a>, Fault> {
        if self.depth == DEEPEST {
            return Err(Fault::Beyond);
        }
        self.depth += 1;
        let tree = self.binary(&LEVELS);
        self.depth -= 1;
        tree
    }

    fn binary(&mut self, levels: &[&[&'static str]]) -> Result<Tree<'a>, Fault> {
        let Some((operators, tighter)) = levels.split_first() else { return self.unary() };
        let mut tree = self.binary(tighter)?;
        while let Some(operator) = operators.iter().find(|operator| self.take(operator)) {
            tree = Tree::Binary(tree.into(), operator, self.binary(tighter)?.into());
        }
        Ok(tree)
    }

    fn unary(&mut self) -> Result<Tree<'a>, Fault> {
        let mut negated = false;
        while self.take("!") {
            negated = !negated;
        }
        let mut tree = self.primary()?;
        while self.take(".") {
            let Some(Token::Word(name)) = self.tokens.next() else {
                return Err(Fault::Broken("a name is missing after a dot"));
            };
            tree = if self.take("(") {
                Tree::Method(tree.into(), name, self.items(")")?)
            } else {
                Tree::Field(tree.into(), name)
            };
        }
        if self.take("[") {
            return Err(Fault::Beyond);
        }
        Ok(if negated { Tree::Not(tree.into()) } else { tree })
    }

    fn primary(&mut self) -> Result<Tree<'a>, Fault> {
        Ok(match self.tokens.next() {
            Some(Token::Text(text)) => Tree::Text(text),
            Some(Token::Int(number)) => Tree::Int(number),
            Some(Token::Uint(number)) => Tree::Uint(number),
            Some(Token::Word("in")) => return Err(VALUE_MISSING),
            Some(Token::Word(name)) if self.take("(") => Tree::Function(name, self.items(")")?),
            Some(Token::Word(name)) => Tree::Name(name),
            Some(Token::Symbol("[")) => Tree::List(self.items("]")?),
            Some(Token::Symbol("(")) => {
                let tree = self.nested()?;
                self.close(")")?;
                tree
            }
            Some(Token::Symbol("." | ",")) => return Err(Fault::Beyond),
            Some(Token::Symbol(_)) | None => return Err(VALUE_MISSING),
        })
    }

    fn items(&mut self, bracket: &str) -> Result<Vec<Tree<'a>>, Fault> {
        let mut items = Vec::new();
        while !self.take(bracket) {
            items.push(self.nested()?);
            if !self.take(",") {
                self.close(bracket)?;
                break;
            }
            // A list may end with a comma, but the arguments of a call may not.
            if bracket == ")" && self.take(")") {
                return Err(VALUE_MISSING);
            }
        }
        Ok(items)
    }
}
