//! The log: what a run leaves in it, and what `-v`, `-q` and `ICHOR_LOG` show.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use ichor_testbed::{Fault, Machine, Point, Rpc, Testbed, isolated};

use crate::project::{Project, one_node};

/// The oldest first.
pub(crate) fn logs(project: &Project) -> Vec<PathBuf> {
    let entries = fs::read_dir(project.path(".ichor/lab/logs")).into_iter().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "log"));
    paths.sort();
    paths
}

#[track_caller]
fn assert_has_line(log: &str, parts: &[&str]) {
    assert!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no line with {parts:?} in\n{log}");
}

#[test]
fn a_run_leaves_its_calls_observations_decisions_and_child_processes() {
    isolated(|| {
        let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        testbed.inject(Point::After(Rpc::Bootstrap), Fault::Disconnect);
        let project = Project::new(&one_node("gates: [{command: [sh, gate.sh]}]"));
        let quiet = project.run("up --yes -q").succeeds();
        assert_eq!((quiet.stdout.as_str(), quiet.stderr.as_str()), ("", ""));

        let [path] = &logs(&project)[..] else { panic!("{:?}", logs(&project)) };
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let log = fs::read_to_string(path).unwrap();
        project.watch.search("the log", &log);
        assert_has_line(&log, &["ichor::talos", "192.168.1.11 MachineService/ApplyConfiguration: ok"]);
        assert_has_line(&log, &["ichor::talos", "MachineService/Bootstrap: the connection was lost"]);
        assert_has_line(&log, &["ichor::kubernetes", "cluster at 192.168.1.10:6443 GET /readyz: 200 OK"]);
        assert_has_line(&log, &["ichor::observe", "192.168.1.11: member.etcd:", "-> Healthy"]);
        assert_has_line(&log, &["ichor::observe", "cluster: api", "ready: true"]);
        assert_has_line(&log, &["ichor::decide", "cp1 waits for"]);
        assert_has_line(&log, &["ichor::decide", "cp1 ends `bootstrap`: Unknown"]);

        // A run that finds nothing to do leaves no file, and a damaged record is not passed over in silence.
        project.write(".ichor/lab/record.json", "{");
        project.run("up").succeeds().says("No changes").says("warning: cannot read").says("record.json");
        assert_eq!(logs(&project).len(), 1);

        project.write("gate.sh", "echo 'ceph is not healthy, see https://bot:hunter22@ceph.test' >&2; exit 7");
        let failed = project.run("reboot --yes --timeout 5s --json").exits(1);
        let named = failed.json()["log"].as_str().unwrap().to_owned();
        failed.says(&format!("The log of this run is in {named}")).never_says("hunter22");
        let log = project.read(&named);
        assert_has_line(&log, &["ichor::process", "sh gate.sh: exit status: 7"]);
        assert_has_line(&log, &["stderr: ceph is not healthy, see https://(secret)@ceph.test"]);
        assert_has_line(&log, &["error[", "cp1"]);

        let verbose = project.run("status -v").succeeds();
        assert_has_line(&verbose.stderr, &["DEBUG ichor::talos", "State/Get", "MachineStatuses"]);
        let filtered = project.shell("ICHOR_LOG=ichor::kubernetes=debug ichor status").succeeds();
        filtered.says("GET /readyz").never_says("ichor::talos");
        project.shell("ICHOR_LOG=verbose ichor status").exits(2).says("ICHOR_LOG");
        assert_eq!(logs(&project).len(), 2);
    });
}

#[test]
fn a_failed_handshake_is_not_called_a_closed_port() {
    isolated(|| {
        // It brings the loopback link up.
        let _testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
        let listener = TcpListener::bind("127.0.0.1:50000").unwrap();
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
                open.push(stream);
            }
        });
        let project = Project::new(&one_node(""));
        project.edit("network: {subnet: 192.168.1.0/24, vip: 192.168.1.10}\n", "");
        project.edit("192.168.1.11", "localhost");
        project.run("status").succeeds().says("the TLS handshake failed").never_says("the port is closed");
    });
}
