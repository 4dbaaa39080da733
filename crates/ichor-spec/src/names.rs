//! Names and addresses, checked once.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

/// Why some text is not a host name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error("a name has only lower-case letters, digits, `-` and `.`")]
    Character,
    #[error("a name has at most 253 characters, and 1 to 63 between its dots")]
    Length,
    #[error("no part of a name starts or ends with `-`")]
    EdgeHyphen,
    #[error("it is neither an IP address nor a name")]
    Numeric,
}

/// A cluster's or a pool's name, as it appears in the names of hosts and of Kubernetes objects.
pub fn dns_form(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}

pub fn check_dns_name(name: &str) -> Result<(), InvalidName> {
    if !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.')) {
        Err(InvalidName::Character)
    } else if name.len() > 253 || name.split('.').any(|label| !(1..=63).contains(&label.len())) {
        Err(InvalidName::Length)
    } else if name.split('.').any(|label| label.starts_with('-') || label.ends_with('-')) {
        Err(InvalidName::EdgeHyphen)
    } else if name.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(|first: char| first.is_ascii_digit()))
        && name.split('.').take(3).all(|label| label.bytes().all(|byte| byte.is_ascii_digit()))
    {
        Err(InvalidName::Numeric)
    } else {
        Ok(())
    }
}

/// A lower-case host name or FQDN, so it serves unchanged as a file's name too. Clones are cheap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeName(Arc<str>);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for NodeName {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        check_dns_name(name).map(|()| Self(name.into()))
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An IP address or DNS name to connect to. It is displayed without brackets.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    Ip(IpAddr),
    /// In lower case, without a final dot.
    Name(String),
}

impl Host {
    pub fn ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(ip) => Some(*ip),
            Self::Name(_) => None,
        }
    }

    /// `host:port`, with an IPv6 address in brackets.
    pub fn with_port(&self, port: u16) -> String {
        match self {
            Self::Ip(IpAddr::V6(ip)) => format!("[{ip}]:{port}"),
            _ => format!("{self}:{port}"),
        }
    }
}

impl FromStr for Host {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Ok(ip) = bare.parse() {
            return Ok(Self::Ip(ip));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        check_dns_name(&name)?;
        if name.bytes().all(|byte| byte.is_ascii_digit()) { Err(InvalidName::Numeric) } else { Ok(Self::Name(name)) }
    }
}

impl From<IpAddr> for Host {
    fn from(ip: IpAddr) -> Self {
        Self::Ip(ip)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => f.pad(name),
        }
    }
}

/// The URL of the Kubernetes API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// As the configs have it.
    pub url: String,
    pub host: Host,
    pub port: u16,
}

impl Endpoint {
    pub fn parse(text: &str) -> Option<Self> {
        let url = url::Url::parse(text).ok().filter(|url| url.scheme() == "https" && text.starts_with("https://"))?;
        Some(Self { url: text.to_owned(), host: url.host_str()?.parse().ok()?, port: url.port_or_known_default()? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.url)
    }
}
