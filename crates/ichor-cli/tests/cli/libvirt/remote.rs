//! A libvirt host that is reached only over SSH.

use std::process::Command;

use ichor_test_support::{skip, tool};
use ichor_testbed::{GuestImages, Guests, LibvirtHost, Mode, isolated, wait_until};

use super::{boot_from, everything, project, with_wrapper};

const LOOPBACK: &str = "PATH=$PATH:/sbin ip link set lo up";
const SSHD: &str = "/usr/sbin/sshd";

#[test]
fn an_iso_installs_behind_the_nat_of_another_host() {
    isolated(|| {
        let (Some(host), Some(images), Some(_)) = (LibvirtHost::start(), GuestImages::build(), tool("ssh")) else {
            return;
        };
        if !std::path::Path::new(SSHD).exists() {
            return skip("sshd is not installed").unwrap_or_default();
        }
        let keys = tempfile::tempdir().unwrap();
        let folder = keys.path().display();
        let uri = format!("qemu+ssh://root@127.0.0.1:2222/system?keyfile={folder}/user&no_verify=1");
        let project = project(&[
            ("libvirt", &format!("{{libvirt: {{uri: '{uri}'}}}}")),
            ("worker, count: 1", "worker, count: 0"),
        ]);
        boot_from(&project, &images.iso());
        // ichor gets a network namespace with only loopback in it, and only ssh is let back into the test's.
        let ssh = r#"exec nsenter --net=/proc/1/ns/net "$real" -F none -o UserKnownHostsFile=/dev/null "$@""#;
        let ichor = |arguments: &str| {
            with_wrapper(&project, "ssh", ssh, &format!("unshare --net sh -c '{LOOPBACK}; ichor {arguments}'"))
        };
        ichor("plan").fails("libvirt-unreachable");

        project
            .shell(&format!(
                "mkdir /run/sshd; cd {folder}; for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done"
            ))
            .succeeds();
        let options = [
            format!("AuthorizedKeysFile={folder}/user.pub"),
            format!("HostKey={folder}/host"),
            "ListenAddress=127.0.0.1:2222".to_owned(),
            // Otherwise each login runs this user's own shell profile, which may be slow or hang.
            format!("SetEnv=HOME={folder}"),
            "StrictModes=no".to_owned(),
            "KexAlgorithms=curve25519-sha256".to_owned(),
        ];
        let options = options.iter().flat_map(|option| ["-o", option]);
        let mut sshd = Command::new(SSHD).args(["-D", "-f", "/dev/null"]).args(options).spawn().unwrap();
        wait_until("sshd", || std::net::TcpStream::connect("127.0.0.1:2222").is_ok());

        let guests = Guests::expect(1, Mode::Light).unwrap();
        ichor("up --yes").succeeds().says("erasing /dev/vda").never_says("not in the plan");
        let node = guests.testbed.node(0).inspect();
        assert_eq!((node.applies, node.installed_to.as_deref(), node.etcd_healthy), (1, Some("/dev/vda"), true));
        if tool("talosctl").is_some() {
            ichor("exec -- talosctl version").succeeds().says("NODE:");
        }
        ichor("console lab-cp-1").succeeds().says("guest: booted");
        ichor("down --yes").succeeds();
        assert_eq!(everything(&host), [""; 0]);
        sshd.kill().and_then(|()| sshd.wait()).unwrap();
    });
}
