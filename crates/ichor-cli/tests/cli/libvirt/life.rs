//! One cluster from nothing to nothing, with real etcd and kube-apiserver, and with `up` killed on the way.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use ichor_test_support::tool;
use ichor_testbed::{Factory, GuestImages, Guests, LibvirtHost, Mode, isolated, wait_until};

use super::{define, everything, foreign_domain, project, up_as_planned, with_wrapper};

#[test]
fn the_smallest_spec_gives_a_cluster_even_if_up_is_killed_on_the_way() {
    isolated(|| {
        let (Some(host), Some(images), Some(_)) = (LibvirtHost::start(), GuestImages::build(), tool("kubectl")) else {
            return;
        };
        let Some(guests) = Guests::expect(2, Mode::Full) else { return };
        let (factory, image, project) = (Factory::start(), fs::read(images.qcow2()).unwrap(), project(&[]));
        factory.serve_image(image.clone());
        define(&host, "define", &foreign_domain("lab-wk-9", ""));
        host.virsh("start lab-wk-9");
        let files = |folder: PathBuf, ending: &str| -> Vec<PathBuf> {
            let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
            paths.filter(|path| path.to_str().unwrap().ends_with(ending)).collect()
        };
        let in_pool = |ending| files("/var/lib/libvirt/images/ichor".into(), ending);

        project.edit("v1.13.9", "v1.13.99");
        project.run("up").fails("provider-failed").says("version 1.13.99 is not available");
        project.edit("v1.13.99", "v1.13.9");

        factory.stall_next_download();
        let (mut up, half) = (project.start("up"), image.len() / 2);
        let has_half = |part: &PathBuf| part.metadata().unwrap().len() == half as u64;
        wait_until("half the image", || {
            files(project.home().join(".cache/ichor/images"), ".part").iter().any(has_half)
        });
        up.kill().and_then(|()| up.wait()).unwrap();

        // Each lets virsh do some of its work, and then kills ichor, which is its parent.
        for (command, work) in [
            ("*vol-upload*--sparse*", r#""$real" "$@" --length 1048576"#),
            ("*vol-upload*cidata*", r#"head -c 45000 | "$real" "$@""#),
            ("*' define '*", r#""$real" "$@""#),
        ] {
            let script = format!(r#"case "$*" in {command}) {work}; kill -9 $PPID; exit 1;; esac; exec "$real" "$@""#);
            let killed = with_wrapper(&project, "virsh", &script, "ichor up");
            assert_eq!(killed.code, None, "{command}: {}", killed.stderr);
        }
        assert_eq!(factory.downloads(), [0, half]);
        assert!(fs::read(&in_pool(".img")[0]).unwrap() == image, "the image in the pool is not the factory's");
        let has_keys = |cidata: &PathBuf| String::from_utf8_lossy(&fs::read(cidata).unwrap()).contains("token:");
        assert!(in_pool(".cidata.iso").iter().any(has_keys));
        assert!(in_pool(".cidata.iso").iter().all(|it| it.metadata().unwrap().permissions().mode() & 0o077 == 0));

        project.run("up").succeeds();
        let mut boots: Vec<_> =
            guests.boots().iter().map(|it| format!("{} {} {:?}", it.domain, it.lease, it.cidata)).collect();
        boots.sort();
        let cidata = r#"["meta-data", "network-config", "user-data"]"#;
        assert_eq!(
            boots,
            [format!("lab-cp-1 10.166.250.11/24 {cidata}"), format!("lab-wk-1 10.166.250.21/24 {cidata}")]
        );
        assert!(guests.testbed.nodes().iter().all(|node| node.inspect().applies == 0 && node.inspect().boots == 1));
        assert!(!in_pool(".cidata.iso").iter().any(has_keys));
        let nodes = project.shell("eval \"$(ichor env)\"; kubectl get nodes -v6 --no-headers").succeeds();
        nodes.says("https://10.166.250.10:6443/api/v1/nodes");
        assert_eq!(nodes.stdout.lines().filter(|line| line.contains(" Ready ")).count(), 2, "{}", nodes.stdout);

        let before = everything(&host);
        assert_eq!(up_as_planned(&project, ""), [""; 0]);
        project.run("console lab-wk-1").succeeds().says("guest: booted");
        assert_eq!(everything(&host), before);
        assert!(!host.virsh("pool-list --all --name").contains("ichor-logs"));

        project.run("rotate talos-ca --yes").succeeds();
        project.run("shutdown --yes").succeeds();
        ichor_testbed::wait_until("the VMs to stop", || host.virsh("list --name") == "lab-wk-9");
        project.run("up").succeeds().says("start");

        fs::remove_file(project.path("secrets.yaml")).unwrap();
        project.forget();
        project.run("up").fails("secrets-lost");
        project.run("down").fails("not-confirmed");
        project.run("down --yes").succeeds();
        assert_eq!(everything(&host), ["lab-wk-9"]);
        assert_eq!(host.virsh("domstate lab-wk-9"), "running");
    });
}
