//! The limit on open files. Each node takes a connection, and a shell's soft limit may be as low as 256.

use ichor_yaml::Diagnostic;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::rules::TOO_FEW_FILES;

/// The most that macOS grants, whatever its hard limit says.
const WANTED: u64 = 10_240;
/// For the runtime, the lock, the Kubernetes API and the programs that are started.
const RESERVED: usize = 24;
/// A whole /24 at once.
const MOST_AT_ONCE: usize = 512;

/// Raises the soft limit towards the hard one, which takes no privilege.
pub fn raise_open_file_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < WANTED.min(hard)
    {
        // If this fails, `require` reports the limit when it is too low.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, WANTED.min(hard), hard);
    }
}

fn limit() -> usize {
    let soft = getrlimit(Resource::RLIMIT_NOFILE).map_or(WANTED, |(soft, _)| soft);
    soft.try_into().unwrap_or(usize::MAX)
}

/// How many more addresses may be tried at once, beside `in_use` connections.
pub(crate) fn spare_connections(in_use: usize) -> usize {
    limit().saturating_sub(RESERVED + in_use).clamp(1, MOST_AT_ONCE)
}

/// Fails unless each address can have one connection for observing it, and one for a step.
pub(crate) fn require(addresses: usize) -> Result<(), Diagnostic> {
    let (needed, limit) = (2 * addresses + RESERVED, limit());
    if needed <= limit {
        return Ok(());
    }
    Err(TOO_FEW_FILES
        .finding(format!("this cluster needs up to {needed} open files, but this process is limited to {limit}"))
        .help(format!("raise the hard limit, which `ulimit -Hn` shows, to {needed} or more")))
}
