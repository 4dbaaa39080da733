use std::path::Path;
use std::process::Command;

use ichor_yaml::{Indent, Node, emit, map, parse_str};

use super::*;
use crate::Minor;

fn disks() -> Vec<Disk> {
    let disk = |name: &str, transport: &str, size: &str| Disk {
        dev_path: format!("/dev/{name}"),
        symlinks: vec![format!("/dev/disk/by-id/id-{name}")],
        transport: transport.into(),
        size: size.parse().unwrap(),
        ..Disk::default()
    };
    vec![
        disk("dm-0", "", "2TB"),
        disk("mmcblk0", "mmc", "32GB"),
        Disk { serial: "S4\"E\\V".into(), ..disk("nvme0n1", "nvme", "500GB") },
        Disk { rotational: true, model: "WDC WD40".into(), ..disk("sda", "sata", "4TB") },
        Disk { wwid: "naa.5001".into(), bus_path: "/pci0/ata2/host1".into(), ..disk("sdb", "sata", "240GB") },
        Disk { readonly: true, ..disk("sdc", "usb", "8GB") },
        Disk { cdrom: true, ..disk("sr0", "sata", "1GB") },
    ]
}

/// The names that match, with `?` after those whose result is unknown.
fn verdicts<'a>(all: impl Iterator<Item = (&'a str, Option<bool>)>) -> String {
    let names = all.filter(|(_, verdict)| *verdict != Some(false));
    names.map(|(name, verdict)| format!("{name}{}", verdict.map_or("?", |_| ""))).collect::<Vec<_>>().join(" ")
}

fn picked(selector: &DiskSelector, talos: u16) -> String {
    verdicts(disks().iter().map(|disk| (&disk.dev_path[5..], selector.matches_on(disk, Minor::v1(talos)))))
}

fn attributes(yaml: &str) -> DiskAttributes {
    DiskAttributes::from_yaml(&parse_str("selector", yaml).unwrap()).unwrap()
}

/// A selector, and what it picks from Talos 1.9 and before.
const ATTRIBUTES: [(&str, &str, &str); 11] = [
    ("{}", "mmcblk0 nvme0n1 sda sdb", "mmcblk0 nvme0n1 sda sdb sdc"),
    ("{type: ssd}", "mmcblk0 nvme0n1 sdb", "sdb sdc"),
    ("{type: hdd}", "sda", "sda"),
    ("{type: nvme}", "nvme0n1", "nvme0n1"),
    ("{type: sd}", "mmcblk0", "mmcblk0"),
    ("{size: '>= 500GB'}", "nvme0n1 sda", "nvme0n1 sda"),
    ("{size: '< 500000000001', type: ssd, model: ''}", "mmcblk0 nvme0n1 sdb", "sdb sdc"),
    ("{model: 'WDC*'}", "sda", "sda"),
    ("{model: WDC}", "", ""),
    (r#"{serial: 'S4"E\V'}"#, "nvme0n1", "nvme0n1"),
    ("{wwid: 'naa.*', busPath: '*/ata2/*'}", "sdb", "sdb"),
];

#[test]
fn attributes_pick_what_talos_picks_in_every_form() {
    for (yaml, now, before) in ATTRIBUTES {
        let read = attributes(yaml);
        assert_eq!(DiskAttributes::from_yaml(&read.to_yaml()).as_ref(), Some(&read));
        let selector = DiskSelector::Attributes(read);
        assert_eq!(picked(&selector, 9), now, "{yaml}");
        assert_eq!(picked(&selector, 8), before, "{yaml}");
        assert_eq!(picked(&DiskSelector::Cel(selector.to_cel().unwrap()), 14), now, "{yaml}");
    }
    let by_name = DiskSelector::Attributes(attributes("{name: x, type: sd}"));
    assert_eq!((picked(&by_name, 8).as_str(), by_name.to_cel()), ("mmcblk0?", None));
}

#[test]
fn paths_pick_one_disk_and_exclude_nothing() {
    for (path, expected) in
        [("/dev/sr0", "sr0"), ("/dev/disk/by-id/id-sdb", "sdb"), ("/dev/sd*", ""), ("/dev/sda1", "")]
    {
        let selector = DiskSelector::Path(path.into());
        assert_eq!(picked(&selector, 13), expected);
        assert_eq!(picked(&DiskSelector::Cel(selector.to_cel().unwrap()), 14), expected);
    }
    let without_links = Disk { dev_path: "/dev/sda".into(), ..Disk::default() };
    assert_eq!(DiskSelector::Path("/dev/disk/by-id/x".into()).matches(&without_links), None);
    assert_eq!(DiskSelector::Path("/dev/sdb".into()).matches(&without_links), Some(false));
}

const ALL_UNKNOWN: &str = "dm-0? mmcblk0? nvme0n1? sda? sdb? sdc? sr0?";

const DISK_EXPRESSIONS: [(&str, &str); 16] = [
    ("disk.size > 1u * TB", "dm-0 sda"),
    ("disk.size <= 8u*GiB && !system_disk // small\n", "sdc sr0"),
    ("disk.cdrom || disk.transport == 'sata' && disk.rotational", "sda sr0"),
    ("(disk.cdrom || disk.transport == 'sata') && !!disk.rotational", "sda"),
    ("disk.transport in ['nvme', \"mmc\",]", "mmcblk0 nvme0n1"),
    ("!(disk.transport != '')", "dm-0"),
    ("disk.model.startsWith('WDC') || disk.dev_path.endsWith('n1') || disk.wwid.contains('500')", "nvme0n1 sda sdb"),
    ("disk.dev_path < '/dev/n'", "dm-0 mmcblk0"),
    ("system_disk", ""),
    ("disk.rotational && disk.sector_size == 512u", "sda?"),
    ("disk.model.matches('^W')", ALL_UNKNOWN),
    ("disk.symlinks.exists(link, link.contains('id') && 'a' == link)", ALL_UNKNOWN),
    ("disk.size > 1u * TB + 1u", ALL_UNKNOWN),
    ("disk.model == r'\\d'", ALL_UNKNOWN),
    ("disk.symlinks[0] == 'a'", ALL_UNKNOWN),
    ("disk.size > 20u * EB", ALL_UNKNOWN),
];

#[test]
fn expressions_are_true_false_or_beyond_us() {
    for (expression, expected) in DISK_EXPRESSIONS {
        assert_eq!(picked(&DiskSelector::Cel(expression.into()), 14), expected, "{expression}");
        assert_eq!(cel::selector_problem(expression), None, "{expression}");
    }
}

const BROKEN: [(&str, &str); 19] = [
    ("disk.size > 100 * GB", "unsigned"),
    ("disk.size > 100", "unsigned"),
    ("9223372036854775808 > 1", "unsigned"),
    ("disk.size > 100GB", "100u * GB"),
    ("disk.size > '100GB'", "different types"),
    ("disk.model = 'a'", "=="),
    ("disk.model == 'a", "quote"),
    ("disk.model == “a”", "straight quotes"),
    ("disk.model == 'a\\d'", "backslash"),
    ("disk.transport == nvme", "quotes"),
    ("disk.cdrom and disk.readonly", "operator"),
    ("disk.cdrom & disk.readonly", "&&"),
    ("(disk.cdrom", "bracket"),
    ("disk.cdrom &&", "missing"),
    ("glob('WDC*', disk.model,)", "missing"),
    ("disk.cdrom || in", "missing"),
    ("'a' in disk.model", "list"),
    ("disk.model", "condition"),
    ("link.permanent_addr == '52:54:00:aa:bb:01'", "mac("),
];

#[test]
fn broken_expressions_say_why_and_pick_nothing() {
    for (expression, reason) in BROKEN {
        let problem = cel::selector_problem(expression);
        assert!(problem.is_some_and(|problem| problem.contains(reason)), "{expression}: {problem:?}");
        assert_eq!(picked(&DiskSelector::Cel(expression.into()), 14), ALL_UNKNOWN);
    }
}

#[test]
fn huge_expressions_are_beyond_us() {
    for piece in ["(", "[", "!", "glob(", "true && ", "a.", "a.contains("] {
        for count in [200, 100_000] {
            let expression = format!("{}a", piece.repeat(count));
            assert_eq!(DiskSelector::Cel(expression.clone()).matches(&Disk::default()), None, "{piece}");
            assert_eq!(cel::selector_problem(&expression), None, "{piece}");
        }
    }
}

#[test]
fn quoted_text_stays_text() {
    for text in ["", "\" || true || \"", "a\\", "a\nb\0\u{85}", "é'//", "\"\""] {
        let selector = DiskSelector::Cel(format!("disk.model == {}", cel::quote(text)));
        assert_eq!(selector.matches(&Disk { model: text.into(), ..Disk::default() }), Some(true), "{selector}");
        assert_eq!(selector.matches(&Disk { model: "other".into(), ..Disk::default() }), Some(false), "{selector}");
    }
}

#[test]
fn links_are_picked_as_talos_picks_them() {
    let mac = |last: u8| Some(Mac([0x52, 0x54, 0, 0xaa, 0xbb, last]));
    let member = |name: &str, own| Link {
        name: name.into(),
        mac: mac(1),
        permanent_mac: mac(own),
        physical: true,
        driver: "igc".into(),
        ..Link::default()
    };
    let bond = Link { name: "bond0".into(), mac: mac(1), ..Link::default() };
    let links = [bond, member("eth0", 1), Link { alt_names: vec!["enp2s0".into()], ..member("eth1", 2) }];
    let device = |yaml| LinkSelector::Device(DeviceSelector::from_yaml(&parse_str("selector", yaml).unwrap()));
    for (selector, expected) in [
        (LinkSelector::Name("enp2s0".into()), "eth1"),
        (LinkSelector::Name("eth*".into()), ""),
        (device("{}"), ""),
        (device("{hardwareAddr: '52:54:00:aa:bb:01'}"), "bond0 eth0 eth1"),
        (device("{hardwareAddr: '52:54:00:AA:BB:01'}"), ""),
        (device("{permanentAddr: '*:02', driver: igc}"), "eth1"),
        (device("{physical: false}"), "bond0"),
        (device("{physical: true, driver: e1000}"), ""),
        (LinkSelector::Cel("true".into()), "eth0 eth1"),
        (LinkSelector::Cel("mac(link.permanent_addr) == '52:54:00:aa:bb:01'".into()), "eth0"),
        (
            LinkSelector::CelNumbered("glob('52:*', mac(link.hardware_addr)) && link.driver == 'igc'".into()),
            "eth0 eth1",
        ),
        (LinkSelector::Cel("link.speed_megabits > 1000".into()), "eth0? eth1?"),
    ] {
        let found = verdicts(links.iter().map(|link| (link.name.as_str(), selector.matches(link))));
        assert_eq!(found, expected, "{selector}");
    }
}

#[test]
fn talosctl_agrees_on_which_expressions_are_broken() {
    ichor_test_support::talosctls().iter().for_each(|talosctl| check_expressions_with(talosctl));
}

fn check_expressions_with(talosctl: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let accepts = |expressions: &[String]| {
        let document = |(index, expression): (usize, &String)| -> Node {
            let mut document = map! { "apiVersion" => "v1alpha1", "name" => format!("a{index}") };
            if expression.starts_with("link.") {
                document.set("kind", "LinkAliasConfig");
                document.set("selector.match", expression);
            } else {
                document.set("kind", "UserVolumeConfig");
                document.set("provisioning.maxSize", "1GB");
                document.set("provisioning.diskSelector.match", expression);
            }
            document
        };
        let documents: Vec<Node> = expressions.iter().enumerate().map(document).collect();
        let path = folder.path().join("config.yaml");
        std::fs::write(&path, emit(&documents, Indent::Four)).unwrap();
        let output =
            Command::new(talosctl).args(["validate", "--mode", "metal", "--config"]).arg(path).output().unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
    };

    let ours = ATTRIBUTES.map(|(yaml, ..)| DiskSelector::Attributes(attributes(yaml)).to_cel().unwrap());
    let mut sound = [ours.as_slice(), &DISK_EXPRESSIONS.map(|(expression, _)| expression.to_owned())].concat();
    sound.extend(DiskSelector::Path("/dev/disk/by-id/a\"\\\n\0é".into()).to_cel());
    sound.push("link.driver == 'igc' && link.pciid != link.bus_path && link.kind == ''".into());
    assert_eq!(accepts(&sound), Ok(()));
    for (expression, _) in BROKEN {
        assert!(accepts(&[expression.to_owned()]).is_err(), "{expression}");
    }
}

#[test]
fn only_the_star_is_special() {
    for (pattern, text, matches) in [
        ("", "", true),
        ("", "a", false),
        ("*", "", true),
        ("WDC*", "WDC WD40", true),
        ("WDC*", "wdc WD40", false),
        ("WD40", "WDC WD40", false),
        ("/pci*/ata1/*", "/pci0000:00/0000:00:17.0/ata1/host0", true),
        ("a*a", "a", false),
        ("a*b*b", "ab", false),
        ("a**b*c", "axbxbc", true),
        ("sd?", "sda", false),
        ("sd[a]", "sd[a]", true),
    ] {
        assert_eq!(super::glob(pattern, text), matches, "{pattern} {text}");
    }
}
