//! Sharing a host. No node ever answers here: each guest writes one line and halts.

use std::fs;

use ichor_testbed::{GuestImages, LibvirtHost, isolated};

use super::{boot_from, define, everything, foreign_domain, project, steps};
use crate::project::{Checked, Project};

const LAST_WORDS: &str = "panic: nothing to boot";

fn halting(edits: &[(&str, &str)]) -> Project {
    let project = project(&[("worker, count: 1", "worker, count: 0"), ("192MiB", "32MiB")]);
    // Not in the project's folder, so that two clusters have one image.
    let image = std::path::Path::new("/run/halting.raw");
    if !image.exists() {
        fs::write(image, GuestImages::halting(LAST_WORDS)).unwrap();
    }
    boot_from(&project, image);
    edits.iter().for_each(|(from, to)| project.edit(from, to));
    project
}

#[track_caller]
fn start_machines(project: &Project) -> Checked {
    let up = project.run("up --yes --json --timeout 1s").exits(1);
    up.never_says("provider-failed");
    up
}

fn with_options(options: &str) -> String {
    format!("provider: {{libvirt: {{{options}}}}}")
}

#[test]
fn what_the_host_cannot_give_is_refused_before_anything_is_made() {
    isolated(|| {
        let Some(host) = LibvirtHost::start() else { return };
        let network = |name, ip| format!("<network><name>{name}</name><ip address='{ip}' prefix='25'/></network>");
        define(&host, "net-define", &network("it's \"theirs\"; echo", "10.9.1.129"));
        define(&host, "net-define", &network("ichor-taken", "10.9.2.1"));
        define(&host, "define", &foreign_domain("twin-cp-1", ""));
        Project::empty().shell("PATH=$PATH:/sbin; ip route add 10.9.4.0/22 dev bridge0").succeeds();
        let before = everything(&host);
        let provider = "provider: libvirt";
        for (from, to, code, text) in [
            ("pools:", "network: {subnet: 10.9.1.0/24}\npools:", "subnet-clash", "it's \"theirs\"; echo"),
            ("pools:", "network: {subnet: 10.9.5.0/24}\npools:", "subnet-clash", "route on bridge0"),
            ("name: lab", "name: taken", "name-taken", "ichor-taken"),
            ("name: lab", "name: twin", "name-taken", "twin-cp-1"),
            ("32MiB", "900TiB", "host-memory", "lower `memory`"),
            ("halting.raw", "absent.raw", "image-missing", "absent.raw"),
            (provider, &with_options("pool: \"a'b; <c>\""), "host-lacks", "no storage pool a'b; <c>"),
            (
                provider,
                &with_options("uri: 'qemu+unix:///system?socket=/run/absent'"),
                "libvirt-unreachable",
                "systemctl",
            ),
            (
                provider,
                &(with_options("network: {bridge: br9}") + "\nnetwork: {subnet: 10.9.9.0/24}"),
                "host-lacks",
                "br9",
            ),
        ] {
            halting(&[(from, to)]).run("up --yes").fails(code).says(text);
        }
        let project = halting(&[("name: lab", "name: twin")]);
        project.shell("PATH=$(dirname \"$(command -v ichor)\") ichor plan").fails("virsh-missing");
        project.run("down --yes").succeeds();
        halting(&[("name: lab", "name: taken")]).run("down --yes").succeeds();
        assert_eq!(everything(&host), before);
    });
}

#[test]
fn two_clusters_share_a_host_and_come_back_with_it() {
    isolated(|| {
        let Some(mut host) = LibvirtHost::start() else { return };
        let routed = with_options("network: routed");
        let (lab, other) = (halting(&[]), halting(&[("name: lab", "name: other"), ("provider: libvirt", &routed)]));
        start_machines(&lab).says("no-kvm");
        assert_eq!(steps(&start_machines(&other)), ["other-cp-1 create", "the network create-network"]);
        ichor_testbed::wait_until("the guest", || lab.run("console lab-cp-1").stdout.contains(LAST_WORDS));
        start_machines(&lab).says(LAST_WORDS).says("ichor console lab-cp-1");

        let namesake = halting(&[]);
        namesake.run("up --yes").fails("other-secrets");
        namesake.run("down --yes").fails("other-secrets");

        host.reboot();
        ichor_testbed::wait_until("both machines", || host.virsh("list --name").lines().count() == 2);
        host.virsh("destroy lab-cp-1");
        host.virsh("net-destroy ichor-lab");
        assert_eq!(steps(&start_machines(&lab)), ["lab-cp-1 start", "the network start-network"]);
        host.virsh("destroy lab-cp-1");
        lab.edit("cpus: 1", "cpus: 2");
        assert_eq!(steps(&start_machines(&lab)), ["lab-cp-1 resize"]);
        assert_eq!(host.virsh("vcpucount --live --active lab-cp-1"), "2");

        assert_eq!(steps(&lab.run("down --yes --json").succeeds()), ["lab-cp-1 delete", "the network delete-network"]);
        assert_eq!(host.virsh("list --name"), "other-cp-1");
        define(
            &host,
            "define",
            &foreign_domain("guest", "<interface type='network'><source network='ichor-other'/></interface>"),
        );
        other.run("down --yes").succeeds().says("the VM guest is attached to it");
        assert_eq!(everything(&host), ["guest", "ichor-other"]);
    });
}

#[test]
fn the_doctor_names_a_missing_or_stopped_machine_and_a_processor_that_is_too_old() {
    isolated(|| {
        let Some(host) = LibvirtHost::start() else { return };
        let project = halting(&[]);
        let first = || project.run("doctor --json").exits(1).json()["findings"][0].to_string();
        assert!(first().contains("the VM of lab-cp-1 does not exist"));
        start_machines(&project);
        assert!(first().contains(r#""code":"node-unreachable""#));
        host.virsh("destroy lab-cp-1");
        assert!(first().contains("is powered off"));

        let xml = host.virsh("dumpxml lab-cp-1");
        let (start, end) = (xml.find("<cpu ").unwrap(), xml.find("<clock").unwrap());
        define(&host, "define", &format!("{}<cpu><model>qemu64</model></cpu>{}", &xml[..start], &xml[end..]));
        project.run("up --yes").fails("cpu-too-old").says("qemu64");
    });
}

#[test]
fn a_pool_a_network_and_a_bridge_that_exist_are_used_and_kept() {
    isolated(|| {
        let Some(host) = LibvirtHost::start() else { return };
        let (name, folder) = ("o'brien &amp; &lt;co&gt;", "/var/lib/libvirt/images/a &amp; 'b'");
        define(
            &host,
            "pool-create --build",
            &format!("<pool type='dir'><name>{name}</name><target><path>{folder}</path></target></pool>"),
        );
        host.virsh(r#"vol-create-as "o'brien & <co>" lab-cp-1.qcow2 1M"#);
        let lan = "<network><name>a&amp;b</name><bridge name='br7'/><ip address='10.9.7.1' prefix='24'/></network>";
        define(&host, "net-create", lan);
        let before = everything(&host);
        for (options, is_secure) in [
            ("network: {existing: a&b}", false),
            ("network: {bridge: br7}, firmware: uefi", false),
            ("network: {bridge: br7}, firmware: uefi", true),
        ] {
            let provider =
                with_options(&format!("pool: \"o'brien & <co>\", {options}")) + "\nnetwork: {subnet: 10.9.7.0/24}";
            let project = halting(&[("provider: libvirt", &provider)]);
            project.edit("image: {", &format!("image: {{secureBoot: {is_secure}, "));
            assert_eq!(steps(&start_machines(&project)), ["image load-image", "lab-cp-1 create"]);
            assert_eq!(steps(&start_machines(&project)), [""; 0]);
            let xml = host.virsh("dumpxml lab-cp-1");
            assert_eq!((xml.contains("pflash"), xml.contains("secure='yes'")), (options.contains("uefi"), is_secure));
            assert_eq!(xml.contains("<backend type='emulator' version='2.0'"), is_secure, "{xml}");
            project.run("down --yes").succeeds();
            assert_eq!(everything(&host), before);
        }
    });
}

#[test]
fn a_replaced_vm_keeps_the_tpm_that_may_unlock_its_data_disks() {
    isolated(|| {
        let Some(host) = LibvirtHost::start() else { return };
        let project = halting(&[("image: {", "dataDisks: {data: 1GiB}, image: {secureBoot: true, ")]);
        start_machines(&project);
        let sealed = format!("/var/lib/libvirt/swtpm/{}/tpm2/sealed", host.virsh("domuuid lab-cp-1"));
        fs::write(&sealed, "").unwrap();
        host.virsh("destroy lab-cp-1");
        let up = project
            .run("up --yes --json --timeout 1s --replace lab-cp-1 --bootstrap lab-cp-1 --discard-data lab-cp-1")
            .exits(1);

        assert_eq!(steps(&up), ["lab-cp-1 create", "lab-cp-1 delete"], "{}", up.stdout);
        assert!(fs::exists(&sealed).unwrap());
        project.run("down --yes").succeeds();
        assert!(!fs::exists(&sealed).unwrap());
    });
}
