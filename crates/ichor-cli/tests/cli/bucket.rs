//! Backups to a real S3 server, and `keep`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;

use ichor_test_support::notice;
use ichor_testbed::{Testbed, isolated, wait_until};
use tempfile::TempDir;

use crate::project::{Project, Ran, binary, five_machines, one_node};
use crate::viewing::teammate;

const SERVER: &str = "127.0.0.1:8333";
const SECRET_KEY: &str = "planted-secret-key";

/// SeaweedFS, which checks each request's signature.
struct Server {
    process: Child,
    _data: TempDir,
}

impl Server {
    fn start() -> Option<Self> {
        let Some(weed) = std::env::var_os("ICHOR_S3_SERVER") else {
            notice("ICHOR_S3_SERVER does not name SeaweedFS's `weed`");
            return None;
        };
        let data = TempDir::new().unwrap();
        let mut server = Command::new(&weed);
        server.args(["server", "-s3", "-ip=127.0.0.1", "-dir=.", "-master.volumeSizeLimitMB=16", "-volume.max=32"]);
        server.env("AWS_ACCESS_KEY_ID", "backups").env("AWS_SECRET_ACCESS_KEY", SECRET_KEY).current_dir(&data);
        let process = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the S3 server", || TcpStream::connect(SERVER).is_ok());
        let mut shell = Command::new(weed);
        let mut shell =
            shell.args(["shell", "-master=127.0.0.1:9333"]).current_dir(&data).stdin(Stdio::piped()).spawn().unwrap();
        shell.stdin.take().unwrap().write_all(b"s3.bucket.create -name backups\n").unwrap();
        assert!(shell.wait().unwrap().success());
        Some(Self { process, _data: data })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// A proxy that cuts every connection in the middle of an upload's data.
fn cutting_proxy() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(SERVER).unwrap();
            let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut replies, &mut back));
            thread::spawn(move || {
                let mut buffer = [0; 2048];
                while let Ok(count @ 1..) = client.read(&mut buffer) {
                    let data = buffer[..count].windows(14).position(|it| it == b"age-encryption");
                    if server.write_all(&buffer[..data.map_or(count, |start| start + 14)]).is_err() || data.is_some() {
                        break;
                    }
                }
                let _ = (client.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
            });
        }
    });
    address
}

fn run_with(project: &Project, server: &str, key: &str, arguments: &str) -> Ran {
    let mut command = project.command(binary());
    command
        .env("AWS_ENDPOINT_URL", format!("http://{server}"))
        .env("AWS_ACCESS_KEY_ID", "backups")
        .env("AWS_SECRET_ACCESS_KEY", key);
    let ran = Ran::of(command.args(arguments.split(' ')).spawn().unwrap());
    assert!(!ran.stderr.contains(key), "{}", ran.stderr);
    ran
}

#[test]
fn snapshots_go_to_a_bucket_and_come_back_and_only_our_older_ones_are_deleted() {
    isolated(|| {
        let Some(_server) = Server::start() else { return };
        let testbed = Testbed::light(five_machines().into_iter().take(2));
        let spec = one_node("").replace("pools:", "backup: {to: 's3://backups/etcd', keep: 2}\npools:");
        // The other cluster has the same name, and uses the same prefix.
        let (project, other) =
            (Project::new(&spec), Project::new(&spec.replace("1.11", "1.12").replace("1.10", "1.9")));
        let run = |project: &Project, arguments: &str| run_with(project, SERVER, SECRET_KEY, arguments);
        let backup = |project: &Project| run(project, "backup --json").succeeds().json();
        let name = |report: &serde_json::Value| report["file"].as_str().unwrap().rsplit('/').next().unwrap().to_owned();
        [&project, &other].into_iter().for_each(|it| drop(it.run("up --yes").succeeds()));
        project.run("backup").fails("bucket-failed").says("AWS_ACCESS_KEY_ID");
        run_with(&project, SERVER, "planted-wrong-key", "backup").fails("bucket-failed").says("The log of this run");

        let (theirs, first, second) = (backup(&other), backup(&project), backup(&project));
        assert_eq!(second["deleted"], serde_json::json!([]));
        run_with(&project, &cutting_proxy(), SECRET_KEY, "backup").fails("bucket-failed").says("cannot upload");
        let written = testbed.keep_writing().stop();
        let third = backup(&project);
        assert_eq!(
            third["deleted"],
            serde_json::json!([name(&first)]),
            "a cut upload deletes nothing, and is no snapshot"
        );

        let log = std::fs::read_to_string(crate::log::logs(&project).pop().unwrap()).unwrap();
        assert!(log.contains(&format!("delete s3://backups/etcd/{}: ok", name(&first))), "{log}");
        assert!(!log.contains(SECRET_KEY));

        // A scheduled job has the least role, and no key that decrypts.
        let job = teammate(&project, "etcd:backup");
        job.write(
            "talosconfig",
            &job.read("talosconfig")
                .replace("context: lab", "context: etcd:backup@lab")
                .replace(" lab:", " etcd:backup@lab:"),
        );
        assert_eq!(job.read("talosconfig").matches("etcd:backup@lab").count(), 2);
        let command = "backup --talosconfig talosconfig -o s3://backups/etcd --keep 2 --json";
        run(&job, command).exits(1).says("--recipient");
        let keys = std::fs::read_to_string(project.home().join(".config/sops/age/keys.txt")).unwrap();
        let recipient = keys.split_whitespace().find(|word| word.starts_with("age1")).unwrap();
        let fourth = run(&job, &format!("{command} --recipient {recipient}")).succeeds().json();
        assert_eq!(fourth["deleted"], serde_json::json!([name(&second)]));

        backup(&other);
        run(&project, "restore --yes s3://backups/etcd").succeeds().says(&name(&fourth));
        assert_eq!(testbed.lost_writes(&written), [""; 0]);
        run(&other, &format!("restore --yes {}", theirs["file"].as_str().unwrap())).succeeds();
        run(&project, "restore --yes s3://backups/nothing").fails("bad-argument");
    });
}

#[test]
fn keep_leaves_every_file_that_is_not_provably_an_older_snapshot_of_ours() {
    isolated(|| {
        let (project, testbed) = (Project::new(&one_node("")), Testbed::light(five_machines().into_iter().take(1)));
        project.run("up --yes").succeeds();
        let first = project.run("backup").succeeds().stdout;
        let copy = |name: &str| std::fs::copy(project.path(first.trim()), project.path(name)).unwrap();
        let strangers = [
            "backups/lab-20990101T000000.000Z.snapshot.age",
            "backups/lab-2-20200101T000000.000Z.snapshot.age",
            "backups/before-upgrade.snapshot.age",
        ];
        for name in strangers {
            copy(name);
        }
        project.write("backups/lab-20200101T000000.000Z.snapshot.age", "not a snapshot");

        testbed.node(0).power_off();
        let job = teammate(&project, "etcd:backup").read("talosconfig");
        project.write("talosconfig", &job);
        project.edit("pools:", "backup: {keep: 1}\npools:");
        project.run("backup --talosconfig talosconfig").exits(1);
        assert!(project.path(first.trim()).exists());
        testbed.node(0).power_on();
        project.run("up --yes").succeeds();
        project.run("backup").succeeds().says("Deleted 1 older snapshot");
        assert!(!project.path(first.trim()).exists() && strangers.iter().all(|name| project.path(name).exists()));
        project.run("backup -o one.age --keep 3").fails("bad-argument");
    });
}
