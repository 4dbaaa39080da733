//! The safety guards, by name, so that tests can remove each one and see a promise break.

/// Declares the guards together with the list that the simulation goes through, so that none can be left out of it.
macro_rules! guards {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// One condition that stands between the planner and a broken promise.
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
    /// So does an API server with our certificate. Until it proves to be this cluster's, no node is set up beside it.
    EndpointIsEvidence,
    /// So does a kubelet that has joined.
    KubeletIsEvidence,
    /// So does our own record.
    RecordIsEvidence,
    /// A control plane that does not answer may hold data.
    EveryControlPlaneAnswers,
    /// Until the container runtime is up, `/var` may be unmounted and look empty.
    VarIsMounted,
    /// A bootstrap is only ever repeated on the node that was asked first.
    AskTheSameNode,
    /// A control plane that has finished booting without data has been asked.
    RunningMeansAsked,
    /// A known member that turns up blank needs `--replace`.
    ReplaceIsAsked,
    /// Whether a blank machine is a known member must be known.
    MembershipIsKnown,
    /// A node's config goes only to the machine that it went to before.
    SameMachine,
    /// One machine is never two nodes.
    OneNodePerMachine,
    /// A node with our CA is ours only if it bears our cluster's name.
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
    /// A network config is kept only once the node has reached its peers with it.
    TrialReachesPeers,
    /// Every node has the images of an upgrade before the first is upgraded.
    ImagesComeFirst,
    /// No second installer runs in the boot in which one may have finished.
    InstallsOnce,
    /// A control plane gives up the VIP before it leaves etcd.
    VipIsHandedOver,
    /// Workers need a control plane to answer at all, so they are reset first.
    WorkersFirst,
    /// `protect: true` refuses `down`.
    Protect,
    /// Members are changed only under the cluster's lock.
    OneRunAtATime,
    /// A working node's pods are moved before it goes down.
    DrainComesFirst,
    /// Its gates pass before that.
    GatesComeFirst,
    /// A node that a killed run drained is still in its turn.
    TurnOutlivesTheRun,
    /// No more of a pool's workers are down than it allows.
    MaxUnavailable,
    /// A snapshot is taken before an upgrade or a control plane's removal.
    BackupComesFirst,
    /// A node that comes back with its old Talos stops the rollout.
    RollbackStops,
    /// A config that only the new Talos understands is sent after the upgrade.
    NewConfigWaits,
    /// A newer version than the spec's stays without `--allow-downgrade`.
    DowngradeIsAsked,
    /// No version is installed over one that it does not support.
    JumpIsSupported,
    /// Each node's Talos supports its Kubernetes at every moment.
    PairsAreSupported,
    /// The parts of Kubernetes are upgraded in upstream's order.
    KubernetesInOrder,
    /// Each runs before the next is changed.
    ComponentSettles,
    /// Nodes that left the spec go only with `--prune`.
    PruneIsAsked,
    /// A machine that the spec names, under whatever name, is not pruned.
    NamedMachineStays,
    /// A member leaves etcd only if a quorum of the rest is known to be healthy.
    RemovalKeepsQuorum,
    /// A cluster with a quorum is restored only from a file that the user names.
    RestoreNeedsLostQuorum,
    /// Nothing is wiped for a restore while a control plane is unheard.
    WipeHearsEveryone,
    /// After an interrupted restore, `up` founds no empty cluster.
    RestoreIsRemembered,
    /// The only copy of a PersistentVolume is erased only with `--discard-data`.
    VolumesAreKept,
    /// Volumes that cannot be listed are not taken to be absent.
    VolumesAreKnown,
    /// A control plane's etcd data is saved before it is wiped.
    EtcdIsSavedFirst,
    /// A restore with no file takes the survivor with the highest revision.
    NewestDataIsRestored,
    /// That survivor keeps its data until the others have lost theirs.
    NewestDataIsWipedLast,
    /// Without a quorum, `--replace` erases nothing.
    ReplaceNeedsQuorum,
    /// A VM that was made with other secrets is neither changed nor deleted.
    VmOwnerIsChecked,
    /// `--prune` deletes no VM that the spec names.
    NamedVmStays,
    /// Nor one that a node of the spec runs on, whatever that VM is called.
    VmInUseStays,
    /// `--replace` deletes no VM whose Talos API answers.
    ReplacedVmIsSilent,
    /// Nor one whose Node is Ready.
    ReplacedNodeIsNotReady,
    /// Nor any while the Kubernetes API cannot say whether it is.
    ReplaceNeedsApi,
    /// Nor the one that this run has made in its place.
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
