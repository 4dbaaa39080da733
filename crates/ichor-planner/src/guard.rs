//! The safety guards, by name, so that tests can disable each one and see a safety invariant fail.

/// Declares the guards together with the list that the simulation goes through, so that none can be left out of it.
macro_rules! guards {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// One safety condition that the planner checks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Guard {
            $($(#[$doc])* $name,)*
        }

        #[cfg(test)]
        impl Guard {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

guards! {
    /// Data on any control plane means that etcd was bootstrapped.
    EtcdDataIsEvidence,
    /// An API server with our certificate means that etcd was bootstrapped. No node is set up until that API server is
    /// verified to be this cluster's.
    EndpointIsEvidence,
    /// A kubelet that has joined means that etcd was bootstrapped.
    KubeletIsEvidence,
    /// The record of an earlier run can show that etcd was bootstrapped.
    RecordIsEvidence,
    /// A control plane that does not answer may hold data.
    EveryControlPlaneAnswers,
    /// Until the container runtime is up, `/var` may be unmounted and look empty.
    VarIsMounted,
    /// A bootstrap is only ever repeated on the node that was asked first.
    AskTheSameNode,
    /// A control plane that has finished booting without etcd data has been asked to bootstrap.
    RunningMeansAsked,
    /// A known member that turns up in maintenance mode needs `--replace`.
    ReplaceIsAsked,
    /// A machine in maintenance mode is configured only once it is known whether its node is already a member.
    MembershipIsKnown,
    /// A node's config goes only to the machine that it went to before.
    SameMachine,
    /// One machine is never two nodes.
    OneNodePerMachine,
    /// A node with our CA is ours only if it has our cluster's name.
    ClusterName,
    /// One control plane changes at a time.
    OneAtATime,
    /// A control plane goes down only while etcd is healthy on all others.
    QuorumSurvives,
    /// A control plane is changed only while the API servers of all others are ready.
    OtherApiServersServe,
    /// etcd is healthy only if it has just answered a call that needs a leader.
    EtcdHasALeader,
    /// A kubelet works only once it has passed a health check with its current config.
    KubeletIsChecked,
    /// A control plane works only once its static pods are seen to run with its current config.
    StaticPodsAreCurrent,
    /// A network change is confirmed only once the node has reached its peers with it.
    TrialReachesPeers,
    /// Every node has the images of an upgrade before the first is upgraded.
    ImagesComeFirst,
    /// The installer does not run again in a boot in which it may already have finished.
    InstallsOnce,
    /// A control plane gives up the VIP before it leaves etcd.
    VipIsHandedOver,
    /// A worker's Talos API needs a control plane, so workers are reset first.
    WorkersFirst,
    /// `protect: true` refuses `down`.
    Protect,
    /// Configured nodes are changed only under the cluster's lock.
    OneRunAtATime,
    /// A working node is drained before it goes down.
    DrainComesFirst,
    /// A node's gates pass before it is drained.
    GatesComeFirst,
    /// A node that a killed run drained still counts as being updated.
    TurnOutlivesTheRun,
    /// No more of a pool's workers are down than it allows.
    MaxUnavailable,
    /// A snapshot is taken before an upgrade or a control plane's removal.
    BackupComesFirst,
    /// A node that comes back with its old Talos stops the rollout.
    RollbackStops,
    /// A config that only the new Talos understands is sent after the upgrade.
    NewConfigWaits,
    /// A node with a newer version than the spec's is downgraded only with `--allow-downgrade`.
    DowngradeIsAsked,
    /// No version is installed over one that it does not support.
    JumpIsSupported,
    /// Each node's Talos supports its Kubernetes at every moment.
    PairsAreSupported,
    /// The Kubernetes components are upgraded in the order that `talosctl upgrade-k8s` uses.
    KubernetesInOrder,
    /// Each component runs at its new version before the next is changed.
    ComponentSettles,
    /// Nodes that are no longer in the spec are removed only with `--prune`.
    PruneIsAsked,
    /// A machine that the spec names, under whatever name, is not pruned.
    NamedMachineStays,
    /// A member leaves etcd only if a quorum of the rest is known to be healthy.
    RemovalKeepsQuorum,
    /// A cluster with a quorum is restored only from a file that the user names.
    RestoreNeedsLostQuorum,
    /// Nothing is wiped for a restore until every control plane has responded.
    WipeHearsEveryone,
    /// After an interrupted restore, `up` does not bootstrap an empty cluster.
    RestoreIsRemembered,
    /// The only copy of a PersistentVolume is erased only with `--discard-data`.
    VolumesAreKept,
    /// If volumes cannot be listed, they are not assumed to be absent.
    VolumesAreKnown,
    /// A control plane's etcd data is saved before it is wiped.
    EtcdIsSavedFirst,
    /// A restore with no file takes the survivor with the highest revision.
    NewestDataIsRestored,
    /// The survivor with the newest data is wiped last.
    NewestDataIsWipedLast,
    /// Without a quorum, `--replace` erases nothing.
    ReplaceNeedsQuorum,
    /// A VM that was created with other secrets is neither changed nor deleted.
    VmOwnerIsChecked,
    /// `--prune` deletes no VM that the spec names.
    NamedVmStays,
    /// `--prune` deletes no VM that a node of the spec runs on, whatever that VM is called.
    VmInUseStays,
    /// `--replace` deletes no VM whose Talos API answers.
    ReplacedVmIsSilent,
    /// `--replace` deletes no VM whose Node is Ready.
    ReplacedNodeIsNotReady,
    /// `--replace` deletes no VM while the Kubernetes API is down.
    ReplaceNeedsApi,
    /// `--replace` does not delete the new VM that this run has created.
    VmIsReplacedOnce,
    /// The data disks of a VM that is replaced are kept for the new one.
    ReplaceKeepsDataDisks,
    /// A member whose VM is gone gets a new, empty one only with `--replace`.
    LostVmNeedsReplace,
}

#[cfg(test)]
thread_local! {
    pub(crate) static REMOVED: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

impl Guard {
    /// Always true outside this crate's tests.
    pub(crate) fn holds(self) -> bool {
        #[cfg(test)]
        if REMOVED.get() == Some(self) {
            return false;
        }
        true
    }
}
