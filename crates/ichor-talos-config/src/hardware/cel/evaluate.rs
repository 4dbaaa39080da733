//! The value of an expression for one disk or link.
//!
//! Both sides of `&&` and `||` are always evaluated, so that a type error is found whatever the hardware.

use std::mem::discriminant;

use super::syntax::Tree;
use super::{Fault, NEEDS_U};
use crate::hardware::link::address_text;
use crate::hardware::size::UNITS;
use crate::hardware::{Comparison, Disk, Link, Mac, glob};

#[derive(Clone, Copy)]
pub(in crate::hardware) enum Subject<'a> {
    Disk(&'a Disk),
    Link(&'a Link),
}

#[derive(PartialEq)]
pub(super) enum Value {
    Unknown,
    Bool(bool),
    Int(u64),
    Uint(u64),
    Text(String),
    Address(Option<Mac>),
    List(Vec<Value>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl Subject<'_> {
    pub(super) fn evaluate(self, tree: &Tree<'_>) -> Result<Value, Fault> {
        let all = |trees: &[Tree<'_>]| trees.iter().map(|tree| self.evaluate(tree)).collect::<Result<Vec<_>, _>>();
        Ok(match tree {
            Tree::Text(text) => text.as_str().into(),
            Tree::Int(number) => Value::Int(*number),
            Tree::Uint(number) => Value::Uint(*number),
            Tree::Name(name) => self.variable(name),
            Tree::List(items) => Value::List(all(items)?),
            Tree::Field(owner, field) => match (self, &**owner) {
                (Self::Disk(disk), Tree::Name("disk")) => disk_field(disk, field),
                (Self::Link(link), Tree::Name("link")) => link_field(link, field),
                _ => Value::Unknown,
            },
            Tree::Function(name @ ("glob" | "mac"), arguments) => match (*name, all(arguments)?.as_slice()) {
                ("glob", [Value::Text(pattern), Value::Text(text)]) => Value::Bool(glob(pattern, text)),
                ("mac", [Value::Address(mac)]) => Value::Text(address_text(*mac)),
                _ => Value::Unknown,
            },
            Tree::Method(owner, name @ ("startsWith" | "endsWith" | "contains"), arguments) => {
                match (self.evaluate(owner)?, all(arguments)?.as_slice()) {
                    (Value::Text(text), [Value::Text(part)]) => Value::Bool(match *name {
                        "startsWith" => text.starts_with(part),
                        "endsWith" => text.ends_with(part),
                        _ => text.contains(part),
                    }),
                    _ => Value::Unknown,
                }
            }
            Tree::Function(..) | Tree::Method(..) => Value::Unknown,
            Tree::Not(inner) => truth(&self.evaluate(inner)?)?.map_or(Value::Unknown, |value| Value::Bool(!value)),
            Tree::Binary(left, operator, right) => match (self.evaluate(left)?, &**right, self.evaluate(right)?) {
                (Value::Text(_), Tree::Name(name), Value::Unknown) if *operator != "in" && *name != "null" => {
                    return Err(Fault::Broken("text needs quotes around it"));
                }
                (left, _, right) => binary(&left, operator, &right)?,
            },
        })
    }

    fn variable(self, name: &str) -> Value {
        match (self, name) {
            (_, "true") => Value::Bool(true),
            (_, "false") => Value::Bool(false),
            // Nothing is the system disk while the install disk is being chosen.
            (Self::Disk(_), "system_disk") => Value::Bool(false),
            (Self::Disk(_), _) => {
                UNITS.iter().find(|(unit, _)| *unit == name).map_or(Value::Unknown, |&(_, factor)| Value::Uint(factor))
            }
            (Self::Link(_), _) => Value::Unknown,
        }
    }
}

fn disk_field(disk: &Disk, field: &str) -> Value {
    match field {
        "size" => Value::Uint(disk.size.0),
        "rotational" => Value::Bool(disk.rotational),
        "readonly" => Value::Bool(disk.readonly),
        "cdrom" => Value::Bool(disk.cdrom),
        "symlinks" => Value::List(disk.symlinks.iter().map(|path| path.as_str().into()).collect()),
        _ => disk.text(field).map_or(Value::Unknown, Value::from),
    }
}

fn link_field(link: &Link, field: &str) -> Value {
    match field {
        "hardware_addr" => Value::Address(link.mac),
        "permanent_addr" => Value::Address(link.permanent_mac),
        "driver" => link.driver.as_str().into(),
        "bus_path" => link.bus_path.as_str().into(),
        "pciid" => link.pci_id.as_str().into(),
        // Only physical links are offered to an expression, and they have no kind.
        "kind" => "".into(),
        _ => Value::Unknown,
    }
}

fn truth(value: &Value) -> Result<Option<bool>, Fault> {
    match value {
        Value::Bool(value) => Ok(Some(*value)),
        Value::Unknown => Ok(None),
        _ => Err(Fault::Broken("`&&`, `||` and `!` work only on conditions")),
    }
}

fn binary(left: &Value, operator: &str, right: &Value) -> Result<Value, Fault> {
    use Value::{Address, Bool, Int, List, Text, Uint, Unknown};
    Ok(match (left, operator, right) {
        (_, "&&" | "||", _) => {
            let decisive = operator == "||";
            match [truth(left)?, truth(right)?] {
                sides if sides.contains(&Some(decisive)) => Bool(decisive),
                [Some(_), Some(_)] => Bool(!decisive),
                _ => Unknown,
            }
        }
        (Unknown | List(_), _, _) | (_, _, Unknown) => Unknown,
        (_, "in", List(items)) if items.iter().all(|item| discriminant(item) == discriminant(left)) => {
            Bool(items.contains(left))
        }
        (_, "in", List(_)) => Unknown,
        (_, "in", _) => return Err(Fault::Broken("`in` needs a list after it; for text, use `contains`")),
        (Int(_), _, Uint(_)) | (Uint(_), _, Int(_)) => return Err(NEEDS_U),
        (Address(_), _, Text(_)) | (Text(_), _, Address(_)) => {
            return Err(Fault::Broken("an address is compared with text as `mac(link.permanent_addr)`"));
        }
        _ if discriminant(left) != discriminant(right) => {
            return Err(Fault::Broken("the two sides of an operator are of different types"));
        }
        (Uint(left), "*", Uint(right)) => left.checked_mul(*right).map_or(Unknown, Uint),
        (_, "==", _) => Bool(left == right),
        (_, "!=", _) => Bool(left != right),
        (Int(left), _, Int(right)) | (Uint(left), _, Uint(right)) => ordered(left, operator, right),
        (Text(left), _, Text(right)) => ordered(left, operator, right),
        _ => Unknown,
    })
}

fn ordered<T: Ord>(left: &T, operator: &str, right: &T) -> Value {
    let comparison = Comparison::ALL.into_iter().find(|comparison| comparison.symbol() == operator);
    comparison.map_or(Value::Unknown, |comparison| Value::Bool(comparison.holds(left.cmp(right))))
}
