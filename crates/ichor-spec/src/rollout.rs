//! Settings for rolling updates and etcd backups.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// The conditions for taking a node down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    /// How many nodes of its pool may be down at once. Always 1 for a control plane.
    pub max_unavailable: usize,
    pub gates: Vec<Gate>,
}

/// Something that must pass before a node is drained.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    /// A program and its arguments, which must exit with 0.
    Command(Vec<String>),
    Objects(ObjectGate),
}

/// Kubernetes objects, and the state that each must be in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectGate {
    pub api_version: String,
    pub kind: String,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// `None` for every object of the kind.
    pub name: Option<String>,
    pub test: GateTest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GateTest {
    /// The condition of this type is `True`.
    Condition(String),
    /// The value at a dotted path is one of these.
    Field { path: String, values: Vec<String> },
}

/// The `backup` key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backups {
    pub folder: PathBuf,
    /// Where `ichor backup` uploads to, instead of writing to the folder.
    pub to: Option<BucketPath>,
    /// How many snapshots `ichor backup` leaves. `None` for all.
    pub keep: Option<usize>,
    /// age public keys. If it is empty, the secrets file's recipients are used, or else the user's own key.
    pub recipients: Vec<String>,
}

/// A place in an S3 bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketPath {
    pub bucket: String,
    /// Without a slash at either end. Empty for the bucket itself.
    pub path: String,
}

impl FromStr for BucketPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text
            .strip_prefix("s3://")
            .ok_or("write `s3://BUCKET/PREFIX`; set AWS_ENDPOINT_URL for another server than AWS")?;
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(
                "write only the bucket's name after `s3://`; the server and the keys come from AWS_* variables",
            );
        }
        let path = path.trim_matches('/');
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(char::is_control);
        if !path.is_empty() && !path.split('/').all(is_plain) {
            return Err("write a prefix without `//`, `.` or `..`");
        }
        Ok(Self { bucket: bucket.to_owned(), path: path.to_owned() })
    }
}

impl fmt::Display for BucketPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.path)
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(words) => write!(f, "`{}`", words.join(" ")),
            Self::Objects(ObjectGate { kind, name, test, .. }) => {
                match name {
                    Some(name) => write!(f, "{kind} {name}")?,
                    None => write!(f, "every {kind}")?,
                }
                match test {
                    GateTest::Condition(condition) => write!(f, " is {condition}"),
                    GateTest::Field { path, values } => write!(f, " has {path} {}", values.join(" or ")),
                }
            }
        }
    }
}
