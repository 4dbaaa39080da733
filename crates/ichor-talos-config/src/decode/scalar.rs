//! Reads a scalar as its field's type, and formats it the way Talos writes that type.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ichor_yaml::{Node, Resolved, Scalar, closest};

use super::duration;
use crate::fields::Type;
use crate::hardware::{ByteSize, SizeCondition};
use crate::url::is_scheme;

/// What Talos writes in place of a key that it hides.
const REDACTED_KEY: &str = "******";

pub(super) fn decode(value_type: Type, node: &Node) -> Option<Node> {
    if let (Type::Argument, Some(items)) = (value_type, node.as_list()) {
        let items = items.iter().filter(|item| !item.is_null()).map(|item| decode(Type::Text, item));
        return Some(Node::list(items.collect::<Option<Vec<_>>>()?).derived_from(node));
    }
    let text = node.as_str()?;
    let decoded: Node = match value_type {
        Type::Section | Type::Any => return None,
        Type::Text | Type::Argument | Type::Cel if !node.as_scalar()?.is_plain() => return Some(node.clone()),
        Type::Text | Type::Argument | Type::Cel => text.into(),
        Type::Manifest => text.trim_start_matches(['\t', '\n', '\x0b', '\x0c', '\r']).into(),
        Type::Bool => node.as_bool()?.into(),
        Type::Int { min, max } => integer(node).filter(|value| (min.into()..=max.into()).contains(value))?.into(),
        Type::Mode => Node::plain(format!("0o{:o}", u32::try_from(mode(node)?).ok()?)),
        Type::OneOf(names) => choose(names, text)?.into(),
        Type::RoutingTable => routing_table(text)?.into(),
        Type::Duration => duration::normalised(text)?.into(),
        Type::Ports => ports(node, text)?,
        Type::DiskSize => disk_size(text.parse::<ByteSize>().ok()?.bytes()),
        Type::SizeCondition => text.parse::<SizeCondition>().ok().map(|_| text.trim())?.into(),
        _ if text.is_empty() => text.into(),
        Type::Base64 if text == REDACTED_KEY => text.into(),
        Type::Base64 => STANDARD.encode(decode_base64(text)?).into(),
        Type::Hex => {
            let bytes = hex::decode(text.replace(':', "")).ok()?;
            bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":").into()
        }
        Type::Ip => ip(text)?.into(),
        Type::Cidr => cidr(text)?.into(),
        Type::IpPort => text.parse::<SocketAddr>().ok()?.to_string().into(),
        Type::Size => is_size(text).then_some(text)?.into(),
        Type::SizeOrPercent => (is_size(text) || is_percentage(text)).then_some(text)?.into(),
        Type::Url => url(text)?.into(),
    };
    Some(decoded.derived_from(node))
}

/// The value of an unset field.
pub(super) fn zero(value_type: Type) -> Node {
    match value_type {
        Type::Bool => false.into(),
        Type::Int { .. } | Type::DiskSize | Type::Ports => 0.into(),
        Type::Mode => Node::plain("0o0"),
        Type::Duration => "0s".into(),
        Type::OneOf(names) => names.split(['|', '/']).next().unwrap_or_default().into(),
        Type::RoutingTable => "unspec".into(),
        _ => "".into(),
    }
}

fn choices(names: &str) -> impl Iterator<Item = &str> {
    names.split('|').filter_map(|spellings| spellings.split('/').next()).filter(|name| !name.is_empty())
}

fn choose<'a>(names: &'a str, text: &str) -> Option<&'a str> {
    let spells = |spellings: &&str| spellings.split('/').any(|spelling| spelling.eq_ignore_ascii_case(text));
    names.split('|').find(spells).and_then(|spellings| choices(spellings).next())
}

/// Completes "it must be ...".
pub(super) fn expected(value_type: Type) -> String {
    match value_type {
        Type::Int { min: i64::MIN, .. } => "a whole number",
        Type::Int { min, max } => return format!("a whole number from {min} to {max}"),
        Type::OneOf(names) => return format!("one of {}", choices(names).collect::<Vec<_>>().join(", ")),
        Type::Section | Type::Any => "a map",
        Type::Text | Type::Manifest => "text",
        Type::Argument => "a string, or a list of strings",
        Type::Bool => "true or false",
        Type::Base64 => "base64",
        Type::Cel => "a CEL expression, as a string",
        Type::Cidr => "an address with a prefix length, such as 192.0.2.5/24",
        Type::DiskSize | Type::Size => "a size such as 10GiB",
        Type::Duration => "a duration such as 90s or 24h",
        Type::Hex => "hexadecimal bytes such as 52:54:00:aa:bb:01",
        Type::Ip => "an IP address",
        Type::IpPort => "an IP address and a port, such as 192.0.2.5:51820",
        Type::Mode => "a file mode such as 0o644",
        Type::Ports => "a port, or a range such as 8000-8080",
        Type::RoutingTable => "main, local, default, or a table from 1 to 252",
        Type::SizeCondition => "a size, or a comparison such as \">= 100GB\"",
        Type::SizeOrPercent => "a size such as 10GiB, or a percentage such as 50%",
        Type::Url => "a URL such as https://example.net:6443",
    }
    .to_owned()
}

/// Help for a rejected value, if the likely cause can be recognised.
pub(super) fn advice(value_type: Type, node: &Node) -> Option<String> {
    let Some(text) = node.as_str() else {
        let is_text = matches!(value_type, Type::Text | Type::Manifest | Type::Argument | Type::Cel);
        return is_text.then(|| "put the value in quotes, or after `|` if it has several lines".to_owned());
    };
    match value_type {
        Type::Int { .. } if node.as_scalar().is_some_and(Scalar::is_from_environment) => {
            Some("set the environment variable to decimal digits alone, with no leading zero".to_owned())
        }
        _ if decode(value_type, &Node::plain(text)).is_some() => Some("remove the quotes".to_owned()),
        Type::OneOf(names) if text == "false" && choices(names).any(|name| name == "off") => {
            Some("write \"off\", in quotes so that no YAML tool turns it into false".to_owned())
        }
        Type::OneOf(names) => closest(text, choices(names)).map(|near| format!("did you mean `{near}`?")),
        Type::Duration => Some("give a unit: h, m, s or ms; a day is 24h".to_owned()),
        Type::Base64 if text.contains("-----") => Some("encode the PEM text once more: `base64 -w0 FILE`".to_owned()),
        _ => None,
    }
}

/// Whether a decimal file mode was almost certainly meant as octal. Some tools really do write 420 for 0o644.
pub(super) fn is_octal_in_disguise(node: &Node) -> bool {
    let looks_octal = |text: &str| !text.starts_with('0') && text.bytes().all(|digit| matches!(digit, b'0'..=b'7'));
    node.as_str().is_some_and(looks_octal) && matches!(node.as_int(), Some(400 | 440 | 444 | 500 | 512..=7777))
}

fn integer(node: &Node) -> Option<i128> {
    match node.as_scalar()?.resolve() {
        Resolved::Int(value) => Some(value),
        Resolved::Float(value) if value.fract() == 0.0 => Some(value as i128),
        _ => None,
    }
}

/// A leading zero in an environment variable means octal only in a file mode.
fn mode(node: &Node) -> Option<i128> {
    match node.as_scalar()?.resolve_in_typed_field() {
        Resolved::Int(value) => Some(value),
        _ => integer(node),
    }
}

fn routing_table(text: &str) -> Option<&str> {
    let is_number = text.parse::<u8>().is_ok_and(|table| table <= 252) && !text.starts_with(['0', '+']);
    choose("unspec|default|main|local", text).or(is_number.then_some(text))
}

fn ports(node: &Node, text: &str) -> Option<Node> {
    if let Some(port) = integer(node) {
        return u16::try_from(port).ok().map(Node::from);
    }
    let (low, high) = text.split_once('-').filter(|_| !text.contains('+'))?;
    let (low, high): (u16, u16) = (low.parse().ok()?, high.parse().ok()?);
    Some(if low == high { low.into() } else { format!("{low}-{high}").into() })
}

/// Uses a decimal unit if two or three digits are exact, and bytes otherwise.
fn disk_size(bytes: u64) -> Node {
    let units = (1..).map(|power| 1000_u64.pow(power));
    let fitting = ["kB", "MB", "GB", "TB", "PB", "EB"].into_iter().zip(units).filter(|(_, unit)| *unit <= bytes).last();
    match fitting {
        Some((name, unit)) if bytes / unit >= 10 && bytes.is_multiple_of(unit) => {
            format!("{} {name}", bytes / unit).into()
        }
        Some((name, unit)) if bytes / unit < 10 && bytes.is_multiple_of((unit / 10).max(1000)) => {
            format!("{}.{} {name}", bytes / unit, bytes % unit / (unit / 10)).into()
        }
        _ => bytes.into(),
    }
}

fn ip(text: &str) -> Option<String> {
    match text.split_once('%') {
        Some((address, zone)) if !zone.is_empty() => Some(format!("{}%{zone}", address.parse::<Ipv6Addr>().ok()?)),
        _ => Some(text.parse::<IpAddr>().ok()?.to_string()),
    }
}

fn cidr(text: &str) -> Option<String> {
    let (address, spelled) = text.split_once('/')?;
    let (address, length): (IpAddr, u8) = (address.parse().ok()?, spelled.parse().ok()?);
    let fits = length <= if address.is_ipv4() { 32 } else { 128 };
    (fits && length.to_string() == spelled).then(|| format!("{address}/{length}"))
}

/// A leading `-` means "all but".
fn is_size(text: &str) -> bool {
    text.strip_prefix('-').unwrap_or(text).parse::<ByteSize>().is_ok()
}

fn is_percentage(text: &str) -> bool {
    let number = text.strip_prefix('-').unwrap_or(text).strip_suffix('%').and_then(|number| number.parse().ok());
    number.is_some_and(|number: f64| (0.0..=100.0).contains(&number))
}

/// Go parses nearly anything as a URL. The rules check whether it is a usable one.
fn url(text: &str) -> Option<String> {
    if text.contains(|character: char| character.is_ascii_control()) {
        return None;
    }
    let first_segment = text.split(['/', '?', '#']).next().unwrap_or_default();
    let Some((scheme, _)) = first_segment.split_once(':') else { return Some(text.to_owned()) };

    let rest = text.strip_prefix(scheme).filter(|_| is_scheme(scheme))?;
    Some(format!("{}{rest}", scheme.to_ascii_lowercase()))
}

/// Like Go, this ignores line breaks.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text.replace(['\r', '\n'], "")).ok()
}
