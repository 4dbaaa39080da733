//! Warnings of certificates that will expire.

use std::time::{Duration, SystemTime};

use ichor_talos_config::{ClientCertificate, Pem, Secrets};
use ichor_yaml::{Diagnostic, Findings};

use crate::rules::CERTIFICATE_EXPIRING;

const DAY: Duration = Duration::from_hours(24);
/// Two of the CAs can be replaced only by moving to a new cluster, which takes planning.
const CA_NOTICE: u32 = 365;
const CLIENT_NOTICE: u32 = 30;

pub(super) fn of_authorities(secrets: &Secrets) -> Findings {
    // A plan without secrets uses placeholders, which have no dates.
    let authorities = secrets.authorities().into_iter().filter(|_| *secrets != Secrets::placeholder());
    authorities.filter_map(|(name, certificate)| of_authority(name, certificate)).collect()
}

pub(super) fn of_talosconfig(client: &ClientCertificate) -> Findings {
    let own = expiring("the talosconfig's certificate", client.certificate(), CLIENT_NOTICE);
    let own = own.map(|finding| finding.help("ask for a new one from `ichor talosconfig`"));
    own.into_iter().chain(of_authority("Talos", client.ca())).collect()
}

fn of_authority(name: &str, certificate: &Pem) -> Option<Diagnostic> {
    Some(expiring(&format!("the {name} CA"), certificate, CA_NOTICE)?.help(match name {
        "Talos" => "run `ichor rotate talos-ca` before then",
        "Kubernetes" => "run `ichor rotate kubernetes-ca` before then",
        _ => "it cannot be rotated: move the workloads to a new cluster before then",
    }))
}

fn expiring(what: &str, certificate: &Pem, notice_days: u32) -> Option<Diagnostic> {
    let (expires, now) = (certificate.expires(), SystemTime::now());
    let date = jiff::Timestamp::try_from(expires).ok()?.strftime("%Y-%m-%d");
    let verb = if expires < now { "expired" } else { "expires" };
    (expires < now + DAY * notice_days).then(|| CERTIFICATE_EXPIRING.finding(format!("{what} {verb} on {date}")))
}
