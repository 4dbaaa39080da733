//! The cluster's lock: a Lease that expires, so that runs on two computers do not change nodes at the same time.
//!
//! Clocks are never compared. A Lease has expired once this run has seen it unchanged for its whole duration.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use ichor_planner::ClusterLock;
use ichor_spec::Cluster;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Client};
use tokio::time::Instant;

use crate::kube_api::{ApiError, ask};

const NAME: &str = "ichor";
const DURATION_SECONDS: u16 = 30;
/// How long after a renewal began the lock still counts as ours.
pub(crate) const TRUSTED: Duration = Duration::from_secs(20);

pub(crate) struct Keeper {
    leases: Api<Lease>,
    identity: String,
    foreign: Option<ForeignLease>,
}

/// The Lease as last seen while another run held it.
struct ForeignLease {
    resource_version: Option<String>,
    unchanged_since: Instant,
    /// Whether an earlier version was seen too, which shows that its holder is alive.
    is_renewed: bool,
}

/// The same for every run in one checkout, so the next run takes over a killed run's Lease at once. The lock in
/// `.ichor/` keeps those runs from overlapping.
fn identity(cluster: &Cluster) -> String {
    let read = |path| std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    let host = read("/proc/sys/kernel/hostname").or_else(|| std::env::var("HOSTNAME").ok());
    let folder = cluster.dir.metadata().ok().map(|folder| (folder.dev(), folder.ino(), folder.created().ok()));
    let mut hasher = DefaultHasher::new();
    (&host, read("/proc/sys/kernel/random/boot_id"), folder).hash(&mut hasher);
    let user = std::env::var("USER").unwrap_or_else(|_| "ichor".to_owned());
    let host = host.map(|host| format!("@{host}")).unwrap_or_default();
    format!("{user}{host} ({:012x})", hasher.finish() >> 16)
}

impl Keeper {
    pub(crate) fn new(client: Client, cluster: &Cluster) -> Self {
        Self { leases: Api::namespaced(client, "kube-system"), identity: identity(cluster), foreign: None }
    }

    /// Takes or renews the lock, if it can.
    pub(crate) async fn tend(&mut self) -> Result<ClusterLock, ApiError> {
        let mut lease = match ask(self.leases.get_opt(NAME)).await {
            Ok(found) => found.unwrap_or_default(),
            Err(error) => {
                // The holder may be unable to reach the API too, so this time does not count against it.
                if let Some(foreign) = &mut self.foreign {
                    foreign.unchanged_since = Instant::now();
                }
                return Err(error);
            }
        };
        let version = lease.metadata.resource_version.clone();
        let holder = lease.spec.take().and_then(|spec| spec.holder_identity).unwrap_or_default();
        if !holder.is_empty() && holder != self.identity {
            let foreign = match self.foreign.take() {
                Some(known) if known.resource_version == version => known,
                earlier => ForeignLease {
                    resource_version: version.clone(),
                    unchanged_since: Instant::now(),
                    is_renewed: earlier.is_some(),
                },
            };
            if foreign.unchanged_since.elapsed() < Duration::from_secs(DURATION_SECONDS.into()) {
                let is_renewed = foreign.is_renewed;
                self.foreign = Some(foreign);
                return Ok(ClusterLock::Theirs { holder, is_renewed });
            }
        }
        self.foreign = None;
        lease.metadata.name = Some(NAME.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS.into()),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        });
        // Either request fails if another run has written the Lease since it was read.
        match version {
            Some(_) => ask(self.leases.replace(NAME, &PostParams::default(), &lease)).await?,
            None => ask(self.leases.create(&PostParams::default(), &lease)).await?,
        };
        Ok(ClusterLock::Ours)
    }

    /// If this fails, the Lease expires by itself.
    pub(crate) async fn release(&self) {
        let Ok(Some(Lease { metadata, spec: Some(spec) })) = ask(self.leases.get_opt(NAME)).await else { return };
        if spec.holder_identity.as_ref() == Some(&self.identity) {
            let preconditions = Preconditions { resource_version: metadata.resource_version, uid: None };
            let _ = ask(self.leases.delete(NAME, &DeleteParams::default().preconditions(preconditions))).await;
        }
    }
}

/// Who is changing the cluster now. This is only shown, so it may go by this machine's clock.
pub(crate) async fn holder(client: &Client) -> Option<String> {
    let spec = ask(Api::<Lease>::namespaced(client.clone(), "kube-system").get_opt(NAME)).await.ok()??.spec?;
    let age = jiff::Timestamp::now().as_second() - spec.renew_time?.0.as_second();
    spec.holder_identity.filter(|_| age < 2 * i64::from(DURATION_SECONDS))
}
