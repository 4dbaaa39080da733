use ichor_yaml::parse_str;

use super::*;

fn read(text: &str) -> Result<Schematic, Findings> {
    let mut found = Vec::new();
    Schematic::from_yaml(&parse_str("f", text).unwrap(), &mut found).ok_or(found)
}

fn from_keys(keys: &Node) -> Result<Schematic, Findings> {
    let mut found = Vec::new();
    Schematic::new(keys.items_at("extensions"), keys.items_at("args"), keys.get("overlay"), &mut found).ok_or(found)
}

const EMPTY: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
const TWO_EXTENSIONS: &str = "dc7b152cb3ea99b821fcb7340ce7168313ce393d663740b791c36f6e95fc8586";
const SERIAL_CONSOLE: &str = "ab1024449cff00f2e27caee13298635e8fd178c6079d4de34a9370a55a54b938";
const RASPBERRY_PI: &str = "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9";

#[test]
fn files_get_the_ids_that_the_factory_gives() {
    let extensions = |names| format!("customization: {{systemExtensions: {{officialExtensions: [{names}]}}}}");
    for (text, id) in [
        ("", EMPTY),
        ("{overlay: {}, customization: {extraKernelArgs: [], systemExtensions: {}, bootloader: none}}", EMPTY),
        (&extensions("siderolabs/iscsi-tools, siderolabs/qemu-guest-agent"), TWO_EXTENSIONS),
        (&extensions("siderolabs/qemu-guest-agent, siderolabs/iscsi-tools"), "6ebbfe35"),
        ("customization: {extraKernelArgs: ['console=ttyS0']}", SERIAL_CONSOLE),
        ("overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}", RASPBERRY_PI),
        (
            "customization: {meta: [{value: foo, key: 0x0a}]}",
            "d308a2a5ee2277bed5fbaa104fcbc8d59122abfa737df987a95b4ca763459a7f",
        ),
        (
            "customization: {secureboot: {includeWellKnownCertificates: yes}}",
            "fa8e05f142a851d3ee568eb0a8e5841eaf6b0ebc8df9a63df16ac5ed2c04f3e6",
        ),
        (
            "customization: {diskImage: {sectorSize: 4096}}",
            "92833e9ddd9bb9e11b2464fa5525429f01866306d52ebd882ee08d7918f6d1ea",
        ),
    ] {
        let schematic = read(text).unwrap();
        assert!(schematic.id().starts_with(id) && Schematic::is_id(&schematic.id()), "{}", schematic.canonical());
    }
    assert_eq!(Schematic::default().id(), EMPTY);
}

#[test]
fn spec_keys_get_the_ids_that_the_web_form_gives() {
    for (keys, id) in [
        ("{}", EMPTY),
        ("extensions: [qemu-guest-agent, siderolabs/iscsi-tools, iscsi-tools]", TWO_EXTENSIONS),
        ("args: [console=ttyS0]", SERIAL_CONSOLE),
        ("overlay: {image: sbc-raspberrypi, name: rpi_generic}", RASPBERRY_PI),
    ] {
        assert_eq!(from_keys(&parse_str("f", keys).unwrap()).unwrap().id(), id, "{keys}");
    }
}

#[test]
fn every_field_is_written_in_the_order_and_spelling_of_the_factory() {
    let scrambled = r#"
customization:
  diskImage: {sectorSize: 0x1000}
  secureboot: {includeWellKnownCertificates: true, enrollKeys: off}
  bootloader: SD-Boot
  systemExtensions: {officialExtensions: [b/b, a/a]}
  meta: [{value: 1.10, key: 12}, {}]
  extraKernelArgs: [-console, "ip=::::eth0:", 3]
  embeddedMachineConfiguration: "a: 1\n\nb: 2\n"
overlay: {options: {z10: 0x10, z9: 1.0, configTxtAppend: "a\nb"}, name: n1, image: i/i}
owner: me"#;
    let expected = r#"owner: me
overlay:
    image: i/i
    name: n1
    options:
        configTxtAppend: |-
            a
            b
        z9: 1
        z10: 16
customization:
    embeddedMachineConfiguration: |
        a: 1

        b: 2
    extraKernelArgs:
        - -console
        - 'ip=::::eth0:'
        - "3"
    meta:
        - key: 12
          value: "1.10"
        - key: 0
          value: ""
    systemExtensions:
        officialExtensions:
            - b/b
            - a/a
    bootloader: sd-boot
    secureboot:
        enrollKeys: "off"
        includeWellKnownCertificates: true
    diskImage:
        sectorSize: 4096
"#;
    assert_eq!(read(scrambled).unwrap().canonical(), expected);
}

#[test]
fn mistakes_are_refused_at_their_line() {
    for (text, expected) in [
        ("customization:\n  extraKernelargs: [a]", "schematic-unknown-field 2: write `extraKernelArgs`"),
        ("customization:\n  extraKernelArgs: a b", "schematic-invalid 2: write a list"),
        ("customization:\n  extraKernelArgs:\n  - a: b", "schematic-invalid 3: write text"),
        ("customization:\n  meta:\n  - key: 256", "schematic-invalid 3: write a whole number from 0 to 255"),
        ("customization:\n  bootloader: lilo", "schematic-invalid 2: write one of none, dual-boot"),
        ("customization:\n  secureboot: {enrollKeys: always}", "schematic-invalid 2: write one of if-safe, force"),
        ("\noverlay:\n  name: rpi_generic", "schematic-invalid 2: write it like"),
        (
            "customization:\n  systemExtensions:\n    officialExtensions: [a/b:v1]",
            "schematic-invalid 3: write one name",
        ),
        ("customization:\n  embeddedMachineConfiguration: \"\\na: 1\"", "schematic-invalid 2: remove it"),
        ("[a]", "schematic-invalid 1: write a map with the keys owner, overlay, customization"),
    ] {
        let [finding] = &read(text).unwrap_err()[..] else { panic!("{text}") };
        let shown = format!("{} {}: {}", finding.code(), finding.span().unwrap().line(), finding.help_text().unwrap());
        assert!(shown.starts_with(expected), "{shown}");
    }
}

#[test]
fn a_secret_is_refused_wherever_it_stands() {
    for text in [
        "extensions: [hunter2]",
        "args: [hunter2]",
        "overlay: {image: hunter2, name: a}",
        "overlay: {image: a, name: b, options: {c: [hunter2]}}",
    ] {
        let mut keys = parse_str("f", text).unwrap();
        keys.visit_mut(&mut |node| node.secret = node.as_str() == Some("hunter2"));
        let [finding] = &from_keys(&keys).unwrap_err()[..] else { panic!("{text}") };
        assert_eq!(finding.code(), "schematic-secret");
        assert!(finding.span().is_some() && !finding.message().contains("hunter2"));
    }
}
