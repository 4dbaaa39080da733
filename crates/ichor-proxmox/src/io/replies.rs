//! Proxmox's replies. A number may come as a string and a string as a number, whatever the API's schema says.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::Error;
use crate::vm::Options;

/// The `data` of a reply. An error's text is in `message`, in the status line alone, or in a plain body.
pub(super) fn parse<T: DeserializeOwned>(status: u16, reason: &str, body: &[u8]) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Success<T> {
        data: T,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Failure {
        message: Option<String>,
        errors: BTreeMap<String, Scalar>,
    }
    match status {
        200 => serde_json::from_slice(body)
            .map(|Success { data }| data)
            .map_err(|error| Error::Unreadable(error.to_string())),
        401 => Err(Error::Unauthorized),
        _ => {
            let Failure { message, errors } = serde_json::from_slice(body).unwrap_or_default();
            let fields = errors.iter().map(|(field, problem)| format!(" {field}: {problem}"));
            let text =
                fields.fold(message.unwrap_or_else(|| format!("{reason} ({status})")), |text, field| text + &field);
            Err(Error::Refused { status, message: text.split_whitespace().collect::<Vec<_>>().join(" ") })
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Scalar(Value);

impl Scalar {
    pub(super) fn number<T: std::str::FromStr>(&self) -> Option<T> {
        self.to_string().parse().ok()
    }

    pub(super) fn is_on(&self) -> bool {
        crate::vm::is_on(&self.to_string())
    }

    pub(super) fn text(&self) -> Option<String> {
        (!self.0.is_null()).then(|| self.to_string())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Value::Null => Ok(()),
            Value::String(text) => f.write_str(text),
            other => other.fmt(f),
        }
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Version {
    /// Such as `8.4.1`.
    pub(super) version: Scalar,
}

/// The privileges at each path, and whether each is inherited by the paths below.
pub(super) type Permissions = BTreeMap<String, BTreeMap<String, Scalar>>;

#[derive(Debug, Deserialize)]
pub(super) struct Pool {
    pub(super) poolid: Scalar,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Node {
    pub(super) node: Scalar,
    pub(super) status: Scalar,
    pub(super) maxcpu: Scalar,
    pub(super) maxmem: Scalar,
    pub(super) mem: Scalar,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Storage {
    pub(super) storage: Scalar,
    pub(super) r#type: Scalar,
    pub(super) content: Scalar,
    pub(super) active: Scalar,
    pub(super) shared: Scalar,
    pub(super) avail: Scalar,
}

#[derive(Debug, Deserialize)]
pub(super) struct Volume {
    pub(super) volid: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct Interface {
    pub(super) iface: Scalar,
    pub(super) r#type: Scalar,
}

/// A VM or a container. `name` and `status` come from statistics, and may be missing or stale.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Resource {
    pub(super) r#type: Scalar,
    pub(super) vmid: Scalar,
    pub(super) node: Scalar,
    pub(super) name: Scalar,
    pub(super) status: Scalar,
    pub(super) pool: Scalar,
    pub(super) tags: Scalar,
}

#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub(super) struct Config(BTreeMap<String, Scalar>);

impl From<Config> for Options {
    fn from(Config(values): Config) -> Self {
        values.into_iter().map(|(key, value)| (key, value.to_string())).collect()
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Status {
    pub(super) status: String,
    /// QEMU's own state, such as `paused` or `io-error`.
    pub(super) qmpstatus: Option<String>,
    #[serde(default)]
    pub(super) ha: BTreeMap<String, Scalar>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Task {
    pub(super) upid: String,
    pub(super) r#type: String,
    #[serde(default)]
    pub(super) id: Scalar,
    /// Set once the task has ended, in a list of tasks.
    pub(super) endtime: Option<Scalar>,
    /// Set once the task has ended, in its own status.
    pub(super) exitstatus: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct LogLine {
    pub(super) t: Scalar,
}
