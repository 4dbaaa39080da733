//! `discover`.

use std::collections::BTreeSet;
use std::sync::Arc;

use ichor_engine::{Access, Direct};
use ichor_planner::{Answer, Machine, Observed};
use ichor_spec::Host;
use ichor_yaml::Diagnostic;
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::printer::Printer;
use crate::rules::{BAD_ARGUMENT, NOTHING_FOUND};
use crate::show::{counted, machines, spinner};
use crate::{Exit, Failure};

const MOST_ADDRESSES: usize = 1024;

pub(super) fn run(targets: &[String], yaml: bool, printer: &Printer) -> Result<Exit, Failure> {
    let observed = look(targets)?;
    let waiting = waiting(&observed);
    let is_configured = |answer: &Answer| matches!(answer, Answer::Foreign(_));
    let configured = observed.probe_results().filter(|(_, seen)| is_configured(&seen.answer));
    let configured: Vec<String> = configured.map(|(address, _)| address.to_string()).collect();
    for (number, machine) in (1..).zip(&waiting) {
        printer.text(if yaml {
            machines::entry(&format!("node{number}"), machine, 6)
        } else {
            machines::text(machine)
        });
    }
    if !configured.is_empty() {
        printer.note(format_args!("Already configured, and not shown: {}", configured.join(", ")));
    }
    let found = Vec::from_iter(waiting.is_empty().then(|| nothing_found(&observed)));
    let machines: Value = waiting.into_iter().map(machines::json).collect();
    printer.conclude(json!({"machines": machines, "configured": configured}), &found);
    Ok(Exit::judging(&found))
}

pub(super) fn look(targets: &[String]) -> Result<Observed, Diagnostic> {
    let addresses = expand(targets)?;
    let access = Access::anonymous(Arc::new(Direct::default()));
    spinner("Looking for machines", || super::block_on(ichor_engine::discover(&access, addresses)))
}

/// Sorted by address. A machine with several addresses is listed once.
pub(super) fn waiting(observed: &Observed) -> Vec<&Machine> {
    let mut machines: Vec<&Machine> = observed.machines().collect();
    machines.sort_by_key(|machine| &machine.address);
    machines
}

pub(super) fn nothing_found(observed: &Observed) -> Diagnostic {
    let tried = counted(observed.probe_results().count(), "host");
    NOTHING_FOUND
        .finding(format!("no machine in maintenance mode was found among the {tried} scanned"))
        .help("boot one from a Talos image, and read its address from its console")
}

fn expand(targets: &[String]) -> Result<Vec<Host>, Diagnostic> {
    let mut addresses = BTreeSet::new();
    for target in targets {
        match (target.parse::<IpNet>(), target.parse::<Host>()) {
            (Ok(subnet), _) => addresses.extend(subnet.hosts().take(MOST_ADDRESSES + 1).map(Host::Ip)),
            (_, Ok(host)) => drop(addresses.insert(host)),
            _ => {
                let finding = BAD_ARGUMENT.finding(format!("{target:?} is not an address, a name or a subnet"));
                return Err(finding.help("write it like 192.168.1.20 or 192.168.1.0/24"));
            }
        }
        if addresses.len() > MOST_ADDRESSES {
            let finding = BAD_ARGUMENT.finding(format!("with {target}, that is more than {MOST_ADDRESSES} addresses"));
            return Err(finding.help("give a smaller subnet, such as the range that DHCP hands out"));
        }
    }
    Ok(addresses.into_iter().collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_is_given_is_probed_and_not_too_much() {
        for (targets, expected) in [
            ("10.0.0.0/24", Some(254)),
            ("10.0.0.7/32 10.0.0.7 nuc.example.net", Some(2)),
            ("10.0.0.0/22", Some(1022)),
            ("10.0.0.0/22 10.1.0.0/29", None),
            ("fd00::/64", None),
            ("10.0.0.0/33", None),
        ] {
            let targets: Vec<String> = targets.split(' ').map(str::to_owned).collect();
            assert_eq!(super::expand(&targets).ok().map(|all| all.len()), expected, "{targets:?}");
        }
    }
}
