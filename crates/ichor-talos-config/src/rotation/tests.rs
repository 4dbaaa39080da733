use std::time::SystemTime;

use super::*;
use crate::{Base, Minor, Role, Version};

const FIELDS: [RotatedField; 6] = [
    RotatedField::TalosCa,
    RotatedField::BootstrapToken,
    RotatedField::TrustdToken,
    RotatedField::KubernetesCa,
    RotatedField::ServiceAccount,
    RotatedField::Secretbox,
];

fn rotation_of(old: Secrets) -> Rotation {
    let new = old.renewed(&Credential::ALL, SystemTime::now()).unwrap();
    Rotation::between(old, new)
}

fn rotation() -> Rotation {
    rotation_of(Secrets::generate(Minor::v1(6), SystemTime::now()).unwrap())
}

/// The config as it comes back from a node.
fn sent(config: &Config) -> Config {
    Config::parse("sent", config.to_yaml().as_bytes()).unwrap()
}

fn rendered(contract: Minor, role: Role, secrets: &Secrets) -> Config {
    let base = Base::new(contract, role, "lab", "https://lab:6443", Version::new(1, 34, 0)).unwrap();
    let mut config = Config::generate(&base, secrets);
    config.accept_retired_keys(secrets);
    sent(&config)
}

fn phases(field: RotatedField) -> &'static [RotationPhase] {
    match field {
        RotatedField::BootstrapToken | RotatedField::TrustdToken => &[RotationPhase::New],
        RotatedField::Secretbox => &[RotationPhase::Accepting, RotationPhase::Issuing],
        _ => &[RotationPhase::Accepting, RotationPhase::Issuing, RotationPhase::New],
    }
}

#[test]
fn the_last_phase_is_what_the_new_bundle_renders() {
    // The second rotation starts from a bundle that already has retired keys.
    for rotation in [rotation(), rotation_of(rotation().new)] {
        for (contract, role) in [
            (7, Role::Worker),
            (13, Role::Worker),
            (14, Role::Worker),
            (14, Role::ControlPlane),
            (15, Role::ControlPlane),
        ] {
            let contract = Minor::v1(contract);
            let mut config = rendered(contract, role, &rotation.old);
            for field in &FIELDS[..if role == Role::Worker { 4 } else { 6 }] {
                assert_eq!(rotation.phase_of(*field, &config), Some(RotationPhase::Old), "{contract} {field}");
                for phase in phases(*field) {
                    config = sent(&rotation.in_phase(*field, *phase, &config));
                    assert_eq!(rotation.phase_of(*field, &config), Some(*phase), "{contract} {field}");
                    assert!(
                        role == Role::ControlPlane
                            || !config.to_yaml().contains("PRIVATE KEY")
                                && config.at("machine.ca.key").is_none_or(|key| key.spelling().is_empty()),
                        "a worker has a key"
                    );
                }
            }
            assert_eq!(config.diff(&rendered(contract, role, &rotation.new)), [], "{contract} {role}");
        }
    }
}

#[test]
fn a_ca_that_the_user_added_stays_and_a_third_issuer_is_not_ours() {
    let (ours, other) = (rotation(), rotation());
    let mut config = rendered(Minor::v1(13), Role::ControlPlane, &ours.old);
    let theirs = Node::list([ichor_yaml::map! { "crt" => other.old.talos_ca().base64() }]);
    document_mut(&mut config, None).unwrap().set("machine.acceptedCAs", &theirs);
    for phase in phases(RotatedField::TalosCa) {
        config = ours.in_phase(RotatedField::TalosCa, *phase, &config);
    }
    assert_eq!(config.at("machine.acceptedCAs"), Some(&theirs));
    assert_eq!(FIELDS.map(|field| other.phase_of(field, &config)), [None; 6]);
}

#[test]
fn a_bundle_keeps_what_was_retired() {
    let new = rotation().new;
    let text = ichor_yaml::emit([&new.to_yaml()], ichor_yaml::Indent::Two);
    let read = Secrets::from_yaml(&ichor_yaml::parse_str("bundle", &text).unwrap(), &mut Vec::new()).unwrap();
    assert_eq!(read.retired(), new.retired());
    assert_eq!(Rotation::between(read, new).credentials(), []);
}
