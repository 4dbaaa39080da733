//! Private network, process and mount namespaces, so that nothing dials out and every child dies with the test.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

use crate::{process, wire};

/// Set for a process that was started in fresh namespaces.
const INSIDE: &str = "ICHOR_TESTBED_INSIDE";
const NAMESPACES: [&str; 6] = ["--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"];

/// Memory that goes with the namespaces, so that even a killed testbed leaves no etcd data or keys behind.
pub(crate) const SCRATCH: &str = "/dev/shm";

/// The file mounted over `/etc/hosts`, once the namespaces are set up.
static HOSTS: OnceLock<fs::File> = OnceLock::new();

/// Runs `test` in private namespaces with no route out, by running the calling test again in a process of its own.
///
/// Call it once, as the whole body of a `#[test]`. Where namespaces cannot be had, the test is skipped.
pub fn isolated(test: impl FnOnce()) {
    if env::var_os("ICHOR_TEST_QUICK").is_some() {
        return ichor_test_support::skip("a quick run starts no cluster").unwrap_or_default();
    }
    if enter_isolation().expect("setting up the private network") {
        return test();
    }
    let name = thread::current().name().expect("`isolated` is called on a test's own thread").to_owned();
    let mut command = match isolation_command(&env::current_exe().expect("the test's own path")) {
        Ok(command) => command,
        Err(error) => return ichor_test_support::skip(&format!("{error:#}")).unwrap_or_default(),
    };
    command.args([&name, "--exact", "--nocapture"]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().expect("running `unshare`");
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let stderr = thread::spawn(|| relay(stderr));
    let (stdout, stderr) = (relay(stdout), stderr.join().expect("relaying"));
    for notice in stderr.iter().filter(|line| line.starts_with("skipped ")) {
        let _ = writeln!(std::io::stderr(), "{notice}");
    }
    assert!(
        child.wait().is_ok_and(|status| status.success()) && stdout.iter().any(|line| line.contains(" 1 passed;")),
        "{name} failed in its namespaces, as shown above"
    );
}

/// Prints each line as it comes, so that a long test can be followed, and returns them all.
#[expect(clippy::print_stdout, reason = "the harness captures only what is printed")]
fn relay(output: impl Read) -> Vec<String> {
    let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
    lines.map(|line| String::from_utf8_lossy(&line).into_owned()).inspect(|line| println!("{line}")).collect()
}

/// A command that runs `program` in fresh namespaces, where it must call [`enter_isolation`].
pub fn isolation_command(program: &Path) -> Result<Command> {
    system_tool("ip").context("`ip` is missing: install iproute2")?;
    let unshare = system_tool("unshare").context("`unshare` is missing: the testbed needs Linux with util-linux")?;
    let works = |user: &&[&str]| {
        let probe = Command::new(&unshare).args(*user).args(NAMESPACES).arg("true").stderr(Stdio::null()).status();
        probe.is_ok_and(|status| status.success())
    };
    let user = [&[][..], &["--user", "--map-root-user"]].into_iter().find(works);
    let user = user.context("namespaces cannot be made here: run as root, or allow unprivileged user namespaces")?;

    let mut command = Command::new(&unshare);
    if let Some(setpriv) = system_tool("setpriv") {
        // So that the namespaces go even when the caller is killed.
        command = Command::new(setpriv);
        command.args(["--pdeathsig", "KILL"]).arg(&unshare);
    }
    command.args(user).args(NAMESPACES).arg(program).env(INSIDE, "1");
    for proxy in ["http_proxy", "https_proxy", "all_proxy"] {
        command.env_remove(proxy).env_remove(proxy.to_uppercase());
    }
    Ok(command)
}

/// Sets up the bridge and name resolution, if this process came of an [`isolation_command`], and says whether it did.
pub fn enter_isolation() -> Result<bool> {
    // A child of such a process inherits the variable, but is not the first process of its namespace.
    if env::var_os(INSIDE).is_none() || std::process::id() != 1 {
        return Ok(false);
    }
    if HOSTS.get().is_none() {
        wire::create_bridge()?;
        mount(&["-t", "tmpfs", "scratch", SCRATCH].map(OsStr::new))?;
        // Nothing listens there, so an outside name fails at once.
        cover("/etc/resolv.conf", "nameserver 127.0.0.1\n")?;
        let hosts = cover("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n")?;
        HOSTS.get_or_init(|| hosts);
    }
    Ok(true)
}

/// Makes `name` resolve to `address`, for the test, its children and the nodes.
pub fn add_host(name: &str, address: IpAddr) {
    let mut hosts = HOSTS.get().expect("`add_host` is called inside `isolated`");
    hosts.write_all(format!("{address} {name}\n").as_bytes()).expect("writing the private /etc/hosts");
}

pub(crate) fn is_isolated() -> bool {
    HOSTS.get().is_some()
}

/// Hides a file of the host, in this mount namespace only.
fn cover(path: &str, text: &str) -> Result<fs::File> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(text.as_bytes())?;
    if Path::new(path).exists() {
        mount(&[OsStr::new("--bind"), file.path().as_os_str(), OsStr::new(path)])?;
        ensure!(fs::read_to_string(path)? == text, "{path} could not be covered");
    }
    Ok(file.into_file())
}

pub(crate) fn mount(arguments: &[&OsStr]) -> Result<()> {
    process::run(Command::new(system_tool("mount").context("`mount` is missing")?).args(arguments), "").map(drop)
}

/// A program on `PATH` or in the folders that an ordinary user's `PATH` leaves out.
pub(crate) fn system_tool(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|candidate| candidate.is_file())
}
