//! The points in a node's life at which a test can stop it or make it fail.

use std::time::Duration;

/// A call that the stand-in serves, by its name on the wire. `Get`, `ListResources` and `Watch` are COSI's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rpc {
    ApplyConfiguration,
    Bootstrap,
    Containers,
    Disks,
    Dmesg,
    EtcdForfeitLeadership,
    EtcdLeaveCluster,
    EtcdMemberList,
    EtcdRecover,
    EtcdRemoveMemberById,
    EtcdSnapshot,
    EtcdStatus,
    Events,
    Get,
    ImagePull,
    /// `ImageService.Pull`.
    ImageServicePull,
    Kubeconfig,
    /// `LifecycleService.Upgrade`.
    LifecycleUpgrade,
    List,
    ListResources,
    Logs,
    Read,
    Reboot,
    Reset,
    ServiceList,
    Shutdown,
    Upgrade,
    Version,
    Watch,
}

/// Something that a node does by itself, and that takes one of its [`Delays`](crate::Delays).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// Powered, with no address yet.
    Firmware,
    /// It has taken a config, and has not written the disk yet.
    Installing,
    /// Configured, with `/var` not mounted yet. A control plane's API is up.
    Booting,
    /// The clock is not synchronised yet.
    TimeSync,
    /// Bootstrap has said yes, and etcd has no data yet.
    FoundingEtcd,
    /// It has found a cluster, and is not a member yet.
    JoiningEtcd,
    /// etcd is healthy, and kube-apiserver is not started yet.
    StartingApiServer,
    /// kube-apiserver has opened its port, and does not serve it yet. Only the light one can be held here.
    ApiServerListening,
    /// An API server answers again, and the kubelet has yet to restart the controller manager and the scheduler.
    BackingOff,
    /// Its kubelet reaches the API, and has not registered yet.
    RegisteringNode,
    /// It has agreed to reboot or to shut down, and is still up.
    Rebooting,
    /// It has agreed to reset, and has neither left etcd nor wiped anything.
    Resetting,
    /// Its installer runs, and has not written the disk yet.
    Upgrading,
}

/// How an upgrade goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpgradeFailure {
    /// The installer exits with an error.
    Installer,
    /// The installer succeeds, the new Talos does not boot, and the node comes back with the old one.
    Boot,
}

/// A moment in a node's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Point {
    /// The request has arrived and has had no effect. Once let go it takes effect, even if its sender has died.
    Before(Rpc),
    /// The request has succeeded, and the reply is not sent.
    After(Rpc),
    /// The phase begins.
    Phase(Phase),
}

/// What goes wrong at a [`Point`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Delay(Duration),
    /// The caller's connection breaks: before a call the request is lost, after it the reply. No effect in a phase.
    Disconnect,
    /// The machine loses power, and stays off.
    PowerOff,
    /// The machine loses power, and boots again.
    Crash,
}

/// The holds and faults that are set. A `node` of `None` means any.
#[derive(Default)]
pub(crate) struct Hooks {
    holds: Vec<HoldState>,
    faults: Vec<(Option<usize>, Point, Fault)>,
}

struct HoldState {
    node: Option<usize>,
    point: Point,
    arrivals: Vec<usize>,
    released: bool,
}

impl Hooks {
    pub(crate) fn add_hold(&mut self, node: Option<usize>, point: Point) -> usize {
        self.holds.push(HoldState { node, point, arrivals: Vec::new(), released: false });
        self.holds.len() - 1
    }

    pub(crate) fn add_fault(&mut self, node: Option<usize>, point: Point, fault: Fault) {
        self.faults.push((node, point, fault));
    }

    pub(crate) fn release(&mut self, hold: usize) {
        self.holds[hold].released = true;
    }

    pub(crate) fn is_released(&self, hold: usize) -> bool {
        self.holds[hold].released
    }

    pub(crate) fn arrivals(&self, hold: usize) -> &[usize] {
        &self.holds[hold].arrivals
    }

    /// Notes that `node` is at `point`, and returns the holds that keep it there.
    pub(crate) fn arrive(&mut self, node: usize, point: Point) -> Vec<usize> {
        let mut holding = Vec::new();
        for (id, hold) in self.holds.iter_mut().enumerate() {
            if !hold.released && hold.point == point && hold.node.is_none_or(|only| only == node) {
                hold.arrivals.push(node);
                holding.push(id);
            }
        }
        holding
    }

    /// Each fault strikes once.
    pub(crate) fn take_fault(&mut self, node: usize, point: Point) -> Option<Fault> {
        let found = self.faults.iter().position(|(only, at, _)| *at == point && only.is_none_or(|only| only == node));
        found.map(|index| self.faults.remove(index).2)
    }
}
