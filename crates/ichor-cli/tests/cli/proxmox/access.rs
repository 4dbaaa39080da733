//! What is checked before anything is made: the certificate, the token, the version, and what the hosts have.

use ichor_testbed::{Datacenter, Proxmox, isolated};

use super::{SPEC, assert_no_writes, grant, ready};

#[test]
fn the_token_goes_only_to_a_trusted_server_and_only_once_if_it_is_wrong() {
    isolated(|| {
        let (mut project, proxmox) = ready(&[]);
        proxmox.take_requests();
        let wrong_pin = format!("fingerprints: ['{}']", ["00"; 32].join(":"));
        for trust in ["", &wrong_pin] {
            project.write("cluster.yaml", &SPEC.replace("ca: pve-root-ca.pem", trust));
            project.run("up").fails("proxmox-untrusted").says(&proxmox.fingerprint);
        }
        project.write("cluster.yaml", &SPEC.replace("pve.example.net", "127.0.0.1"));
        project.run("up").fails("proxmox-untrusted").says("use a name in `url`");
        assert_eq!(proxmox.take_requests(), [""; 0]);

        project.edit("ca: pve-root-ca.pem", &format!("fingerprints: ['{}']", proxmox.fingerprint.to_lowercase()));
        project.run("plan").succeeds();
        project.write("cluster.yaml", &SPEC.replace("ca: pve-root-ca.pem", ""));
        project.shell("SSL_CERT_FILE=pve-root-ca.pem ichor plan").succeeds();
        project.write("cluster.yaml", &SPEC.replace(":8006", ":8007"));
        project.run("plan").fails("proxmox-unreachable");

        project.write("cluster.yaml", SPEC);
        proxmox.take_requests();
        for (token, reason) in [("", "no API token"), ("ichor@pve!ichor", "not of the form"), ("a@pve!b=c", "refused")]
        {
            project.environment = vec![("PROXMOX_VE_API_TOKEN", token.to_owned())];
            project.run("up").fails("proxmox-token").says(reason);
        }
        assert_eq!(proxmox.take_requests(), ["GET /version"]);
    });
}

#[test]
fn what_a_host_lacks_is_named_with_its_fix_before_anything_is_made() {
    isolated(|| {
        let (project, proxmox) = ready(&[]);
        let refuses = |change: &dyn Fn(&mut Datacenter), undo: &dyn Fn(&mut Datacenter), code: &str, fix: &str| {
            proxmox.with(change);
            project.run("up --yes").fails(code).says(fix);
            proxmox.with(undo);
        };
        let version = |version: &'static str| move |it: &mut Datacenter| it.version = version.to_owned();
        refuses(&version("8.3.5"), &version("8.4.0"), "proxmox-too-old", "8.4 or later");
        let content =
            |content: &'static str| move |it: &mut Datacenter| it.set_storage("local", "dir", content, 9 << 30);
        refuses(
            &content("iso,backup"),
            &content("import"),
            "host-lacks",
            "pvesm set local --content iso,backup,import",
        );
        let room = |gib: u64| move |it: &mut Datacenter| it.set_storage("local-lvm", "lvmthin", "images", gib << 30);
        refuses(&room(2), &room(500), "host-space", "local-lvm on pve1");
        let memory = |gib: u64| move |it: &mut Datacenter| it.memory = gib << 30;
        refuses(&memory(6), &memory(64), "host-memory", "lower `memory`");

        for (from, to, fix) in [
            ("pool: talos", "pool: talos\n    bridge: vmbr1", "has no bridge vmbr1"),
            ("storage: local-lvm", "storage: local-lmv", "did you mean `local-lvm`?"),
        ] {
            project.write("cluster.yaml", &SPEC.replace(from, to));
            grant(&proxmox, &project.run("up --yes").fails("proxmox-privileges"));
            project.run("up --yes").fails("host-lacks").says(fix);
        }
        project.write("cluster.yaml", &SPEC.replace("worker,", "worker, hosts: [pve4],"));
        project.run("up --yes").fails("host-lacks").says("no host pve4");

        project.write("cluster.yaml", SPEC);
        proxmox.call("POST", "/nodes/pve3/qemu?vmid=200&name=nas&pool=talos&ipconfig0=ip%3D192.168.1.12/24");
        project.run("plan").succeeds().says("warning[address-in-use]");
        // Whether someone else's VM runs is known only from statistics.
        proxmox.with(|it| it.statistics_interval = std::time::Duration::ZERO);
        proxmox.call("POST", "/nodes/pve3/qemu/200/status/start");
        project.run("up --yes").fails("address-in-use").says("VM 200 (nas) has 192.168.1.12");
        assert_no_writes(&proxmox);
    });
}

#[test]
fn an_address_at_which_a_machine_answers_is_not_given_to_a_vm() {
    isolated(|| {
        let (project, proxmox): (_, Proxmox) = ready(&[]);
        proxmox.testbed.node(5).replace(ichor_testbed::Machine::new("192.168.1.21/24"));
        project.run("up --yes").fails("address-in-use").says("already answers at 192.168.1.21");
        assert_no_writes(&proxmox);
        assert_eq!(proxmox.testbed.node(5).inspect().applies, 0);
    });
}

#[test]
fn a_failed_download_says_why() {
    isolated(|| {
        let (project, proxmox) = ready(&[("v1.13.9", "v1.13.99")]);
        project.run("up --yes").fails("provider-failed").says("404");
        assert_eq!(proxmox.vms().len(), 0);
    });
}
