//! Reading a log line by line, as it is written.

use crate::proto::common::{ContainerDriver, Data};
use crate::proto::machine as wire;
use crate::{Client, Error};

/// A line that is longer is split, so that a log without line ends cannot fill the memory.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LogSource {
    /// The kernel's log, which Talos also writes its own progress to.
    Kernel,
    /// One of Talos's services, such as `kubelet`.
    Service(String),
    /// The container with this [`PodContainer::id`](crate::PodContainer::id).
    Container(String),
}

#[derive(Debug)]
pub struct LogLines {
    stream: tonic::Streaming<Data>,
    unread: Vec<u8>,
    _keeps_open: Client,
}

impl LogLines {
    /// The next lines, of which there may be none. `None` at the end of the log. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Vec<String>>, Error> {
        let whole = match self.stream.message().await.map_err(Error::from_status)? {
            None if self.unread.is_empty() => return Ok(None),
            None => self.unread.len(),
            Some(data) => {
                self.unread.extend(data.bytes);
                let ended = self.unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                if self.unread.len() > LONGEST_LINE { self.unread.len() } else { ended }
            }
        };
        let bytes: Vec<u8> = self.unread.drain(..whole).collect();
        Ok(Some(String::from_utf8_lossy(&bytes).lines().map(str::to_owned).collect()))
    }
}

impl Client {
    /// `tail` is the number of lines to start with. The kernel's log always starts at its beginning.
    pub async fn log_lines(&self, source: &LogSource, tail: Option<u16>, follow: bool) -> Result<LogLines, Error> {
        let request = |namespace: &str, driver: ContainerDriver, id: &str| wire::LogsRequest {
            namespace: namespace.into(),
            id: id.into(),
            driver: driver.into(),
            follow,
            tail_lines: tail.map_or(-1, i32::from),
        };
        let logs = "/machine.MachineService/Logs";
        let stream = match source {
            LogSource::Kernel => {
                self.stream("/machine.MachineService/Dmesg", wire::DmesgRequest { follow, tail: false }).await?
            }
            LogSource::Service(id) => self.stream(logs, request("system", ContainerDriver::Containerd, id)).await?,
            LogSource::Container(id) => self.stream(logs, request("k8s.io", ContainerDriver::Cri, id)).await?,
        };
        Ok(LogLines { stream, unread: Vec::new(), _keeps_open: self.clone() })
    }
}
