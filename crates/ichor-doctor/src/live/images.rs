//! Whether a node can pull the images that it boots with.

use ichor_planner::{Member, Stage};

use super::chain::{Check, Link};
use super::evidence::NodeEvidence;
use super::log::{Log, quote};
use super::network::dns_help;

ichor_yaml::rules! {
    pub(super) static RULES;

    IMAGE_PULL_FAILS = Error "image-pull-fails" "A node cannot pull an image that it needs",
        "The installer, etcd, the kubelet and the control plane all come from registries. While a pull is retried, the \
         service's state is only `Preparing`, and the error appears only in the kernel log.";
}

const FAILURE: &str = "failed to pull image \"";

pub(super) fn check(node: &NodeEvidence, member: &Member) -> Check {
    let of_pod = || {
        let is_pulling = |reason: &&String| reason.contains("ImagePull") || *reason == "InvalidImageName";
        node.details
            .pods
            .iter()
            .find_map(|pod| Some((pod.image.as_str(), pod.waiting.as_ref().filter(is_pulling)?.as_str())))
    };
    let Some((image, reason)) = current_failure(node, member).or_else(of_pod) else {
        return Check::sound(Link::Images);
    };
    let says = |texts: &[&str]| texts.iter().any(|text| reason.contains(text));
    let is_absent = says(&[": not found", "InvalidImageName"]);
    let help = if says(&["lookup "]) {
        dns_help(node, reason)
    } else if is_absent {
        "correct the image's name or version; a mirror may lack it".to_owned()
    } else if says(&["x509", "tls:"]) {
        "give the node the registry's CA, and check its clock".to_owned()
    } else if says(&["401", "403", "denied", "authorization failed"]) {
        "give the node credentials for the registry; a registry may also respond this way for an image that does not \
         exist"
            .to_owned()
    } else if says(&["unreachable", "no route", "timeout", "deadline", "refused"]) {
        "check its gateway and the firewall's outbound rules, or configure a mirror that it can reach".to_owned()
    } else {
        format!("`talosctl image pull {image} -n {}` gives the reason", node.address)
    };
    let has_given_up = member.services.iter().any(|it| it.state == "Failed" && it.detail.contains(image));
    let help =
        if has_given_up { format!("{help}. Talos has stopped trying, until the node is rebooted") } else { help };
    let finding = IMAGE_PULL_FAILS.finding(format!("{} cannot pull {image}: {}", node.name, quote(reason))).help(help);
    Check::cause(Link::Images, finding).incurable_if(is_absent && member.config.to_yaml().contains(image))
}

/// The image and the reason of the last failed pull that has not succeeded since.
fn current_failure<'a>(node: &'a NodeEvidence, member: &'a Member) -> Option<(&'a str, &'a str)> {
    let log = Log(&node.details.kernel_log);
    // etcd is "preparing" both while it is pulled and while it waits for a cluster.
    let has_etcd = node.runs("etcd") || log.has("etcd is waiting to join the cluster");
    let is_needed = |image: &str| match image.rsplit('/').next().unwrap_or_default() {
        _ if member.stage == Stage::Installing => true,
        name if name.starts_with("etcd") => !has_etcd && node.service("etcd").is_some(),
        name if name.starts_with("kubelet") => !node.runs("kubelet"),
        _ => false,
    };
    let events = member.services.iter().map(|service| service.detail.as_str());
    events.chain(log.messages().rev()).find_map(|message| {
        let (image, reason) = message.rsplit_once(FAILURE)?.1.split_once("\": ")?;
        let reason = reason.rsplit_once(&format!("\"{image}\": ")).map_or(reason, |(_, deeper)| deeper);
        // A bootstrap restarts etcd's service, and so cuts its first pull short.
        let is_failure = !reason.ends_with("context canceled") && !is_arriving(log, image);
        (is_failure && is_needed(image)).then_some((image, reason))
    })
}

/// Whether the last log entry for an image says that its layers are downloading. Every retry logs `starting...`.
fn is_arriving(log: Log<'_>, image: &str) -> bool {
    let news = log.last(&[&format!("pulling image {image}: "), &format!("{FAILURE}{image}\"")]);
    news.is_some_and(|(line, _)| line.starts_with("pulling image") && !line.ends_with("starting..."))
}
