//! Histories of a rotation, through kills, lost replies and reboots.
//!
//! This model is separate from the others, since it is about who trusts whom. It finds a secret in a config by its text
//! alone. A config takes effect some seconds after it is applied, and the promises are checked on what is in effect.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use ichor_spec::Bindings;
use ichor_talos_config::{Config, Credential, Minor, Role, Rotation, RotationPhase, Secrets};

use super::specs::{Edit, SHAPES, Spec, hardware};
use crate::{
    Action, Answer, Api, ClusterLock, Desired, Etcd, EtcdMember, Intent, KubeNode, Machine, Member, Method, Next,
    Observed, Outcome, Record, Request, RotationTask, Run, Service, Silence, Stage, Step, Time, Verdict,
};

const HISTORIES: u64 = 24;
const TICK: Duration = Duration::from_secs(3);
const MOST_TICKS: u32 = 3000;

struct Node {
    name: String,
    role: Role,
    running: Arc<Config>,
    saved: Arc<Config>,
    /// What its programs run with, which becomes `running` at `settles_at`.
    effective: Arc<Config>,
    settles_at: Option<Time>,
    changed_at: Time,
    kubelet_started: Time,
    boots: u32,
    is_down_until: Time,
    /// A worker gets one in each boot from a control plane with the same trustd token.
    has_certificate: bool,
    is_drained: bool,
}

struct World {
    rng: Rng,
    now: Time,
    talos: &'static str,
    nodes: Vec<Node>,
    rotation: Arc<Rotation>,
    old_kubernetes_ca: String,
    new_trustd_token: String,
    restarted_pods: bool,
    revoked_token: bool,
}

/// The CA that a section issues from, and all that it accepts.
fn trust<'a>(config: &'a Config, section: &str) -> (&'a str, BTreeSet<&'a str>) {
    let section = config.at(section).unwrap();
    let issuing = section.str_at("ca.crt").unwrap();
    (issuing, section.items_at("acceptedCAs").iter().filter_map(|it| it.str_at("crt")).chain([issuing]).collect())
}

fn text<'a>(config: &'a Config, path: &str) -> &'a str {
    config.at(path).unwrap().spelling()
}

fn clock(time: Time) -> SystemTime {
    UNIX_EPOCH + time
}

impl World {
    fn of(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.role == role)
    }

    fn reboot(&mut self, index: usize) {
        let (until, node) = (self.now + Duration::from_secs(self.rng.u64(5..30)), &mut self.nodes[index]);
        (node.running, node.effective, node.settles_at) = (Arc::clone(&node.saved), Arc::clone(&node.saved), None);
        (node.is_down_until, node.kubelet_started, node.changed_at) = (until, until, Time::ZERO);
        (node.boots, node.has_certificate) = (node.boots + 1, node.role == Role::ControlPlane);
    }

    fn pass_time(&mut self) {
        self.now += TICK;
        let tokens: Vec<String> =
            self.of(Role::ControlPlane).map(|it| text(&it.effective, "machine.token").to_owned()).collect();
        for node in &mut self.nodes {
            if node.settles_at.take_if(|at| *at <= self.now).is_some() {
                (node.effective, node.kubelet_started) = (Arc::clone(&node.running), self.now);
            }
            node.has_certificate |= tokens.iter().any(|token| token == text(&node.effective, "machine.token"));
        }
    }

    fn check_promises(&self) {
        for (one, other) in self.nodes.iter().flat_map(|one| self.nodes.iter().map(move |other| (one, other))) {
            for section in ["machine", "cluster"] {
                let is_accepted = trust(&other.effective, section).1.contains(trust(&one.effective, section).0);
                assert!(is_accepted, "{} does not trust the {section} CA of {}", other.name, one.name);
            }
        }

        let accepts_old = |node: &Node| trust(&node.effective, "cluster").1.contains(self.old_kubernetes_ca.as_str());
        if !self.of(Role::ControlPlane).all(accepts_old) {
            assert!(!self.of(Role::Worker).any(accepts_old), "a worker's old certificate is refused");
            assert!(self.restarted_pods, "the system pods are left with the old CA");
        }
        let old_token = self.rotation.old_secrets().bootstrap_token();
        assert!(!self.revoked_token || self.nodes.iter().all(|it| text(&it.running, "cluster.token") != old_token));

        for worker in self.of(Role::Worker) {
            let boots_with = text(&worker.saved, "machine.token");
            let is_known = self.of(Role::ControlPlane).any(|it| text(&it.saved, "machine.token") == boots_with);
            assert!(is_known || boots_with == self.new_trustd_token, "{} would be locked out by a reboot", worker.name);
        }
        assert!(self.of(Role::ControlPlane).filter(|it| it.is_down_until > self.now).count() <= 1, "two are down");
    }

    fn observe(&self, desired: &Desired, observed: &mut Observed, now: Time) {
        let members: Vec<EtcdMember> = (0..)
            .zip(self.of(Role::ControlPlane))
            .map(|(id, it)| EtcdMember { id, hostname: it.name.clone(), ..EtcdMember::default() })
            .collect();
        let mut listed = Vec::new();
        for (index, (node, spec)) in self.nodes.iter().zip(&desired.cluster().nodes).enumerate() {
            let (is_up, boot_id) = (node.is_down_until <= self.now, node.boots.to_string());
            listed.push(KubeNode {
                name: node.name.clone(),
                ready: is_up,
                boot_id: boot_id.clone(),
                has_turn: node.is_drained,
                is_talos: true,
                ..KubeNode::default()
            });
            if !is_up || !node.has_certificate {
                observed.saw(spec.address.clone(), Answer::Silent(Silence::PortClosed), now);
                continue;
            }
            let is_control_plane = node.role == Role::ControlPlane;
            let kubelet = Service {
                id: "kubelet".into(),
                healthy: Some(true),
                health_changed: Some(clock(node.kubelet_started)),
                ..Service::default()
            };
            let member = Member {
                config: Arc::clone(&node.running),
                config_changed: Some(clock(node.changed_at)),
                boot_id,
                stage: Stage::Running,
                runtime_up: true,
                services: vec![kubelet],
                has_etcd_data: Some(is_control_plane),
                etcd: if is_control_plane { Etcd::Healthy } else { Etcd::NotRunning },
                etcd_members: is_control_plane.then(|| members.clone()),
                node_name: Some(node.name.clone()),
                ..Member::default()
            };
            let machine = Machine::new(spec.address.clone(), now, Arc::clone(hardware(index, true)));
            observed.saw_machine(Machine { member: Some(member), talos: self.talos.parse().ok(), ..machine });
            let renewed = jiff::Timestamp::try_from(clock(self.now)).unwrap().to_string();
            observed.saw_heartbeats([(node.name.clone(), renewed)], now);
        }
        observed.saw_api(Api::Ready(listed), now);
        observed.saw_system_pods(Ok(Vec::new()), now);
        observed.saw_lock(ClusterLock::Ours, now);
    }

    fn carry_out(&mut self, step: &Step) -> Outcome {
        let index = self.nodes.iter().position(|node| node.name == step.subject.to_string());
        let (now, lag) = (self.now, Duration::from_secs(self.rng.u64(1..20)));
        match (&step.action, index.map(|index| (index, &mut self.nodes[index]))) {
            (Action::Stage { config }, Some((_, node))) => node.saved = Arc::clone(config),
            (Action::Update { config, method: Method::Reboot, .. }, Some((index, node))) => {
                assert!(node.is_drained, "{} goes down with its pods", node.name);
                node.saved = Arc::clone(config);
                self.reboot(index);
            }
            (Action::Update { config, .. }, Some((_, node))) => {
                let is_live = self.talos.starts_with("v1.14")
                    || text(config, "machine.token") == text(&node.running, "machine.token");
                assert!(is_live, "the trustd token needs a reboot");
                (node.running, node.saved) = (Arc::clone(config), Arc::clone(config));
                (node.changed_at, node.settles_at) = (now, Some(now + lag));
            }
            (Action::Drain { .. }, Some((_, node))) => node.is_drained = true,
            (Action::Uncordon(_), Some((_, node))) => node.is_drained = false,
            (Action::RevokeTokens(_), _) => self.revoked_token = true,
            (Action::Rotation { task: RotationTask::RestartSystemPods(_), .. }, _) => self.restarted_pods = true,
            (Action::Rotation { task: RotationTask::CheckTalosApi(phase, role), .. }, _) => {
                let new = self.rotation.new_secrets().talos_ca().base64();
                let passes = |node: &Node| match phase {
                    RotationPhase::Old => true,
                    RotationPhase::Accepting => trust(&node.effective, "machine").1.contains(new.as_str()),
                    _ => trust(&node.effective, "machine").0 == new,
                };
                if !self.of(*role).all(passes) {
                    return Outcome::Retryable("not yet".to_owned());
                }
            }
            _ => {}
        }
        Outcome::Done
    }

    /// Returns whether the run came to its end.
    fn run(&mut self, desired: &Desired, record: &mut Record, is_calm: bool) -> bool {
        let request =
            Request { intent: Intent::Rotate, rotation: Some(Arc::clone(&self.rotation)), ..Request::default() };
        let (mut run, mut observed, start) =
            (Run::new(desired, &request, record.clone(), Vec::new()), Observed::default(), self.now);
        for _ in 0..MOST_TICKS {
            self.observe(desired, &mut observed, self.now - start);
            let (decision, next) = run.decide(&observed, self.now - start);
            match next {
                Next::Ask(steps) => run.agree(steps),
                Next::Proceed(Verdict::Done) => return true,
                Next::Proceed(Verdict::Stopped) => {
                    panic!("it stops at {:?} {:?}", decision.waits, [decision.refusals, decision.findings])
                }
                Next::Hold | Next::Proceed(Verdict::Working) => {
                    run.start(&decision);
                    record.clone_from(&decision.record);
                    for step in decision.steps {
                        let outcome = match self.rng.u8(..if is_calm { 1 } else { 10 }) {
                            8 => Outcome::Unknown("the request was lost".to_owned()),
                            9 => (self.carry_out(&step), Outcome::Unknown("the reply was lost".to_owned())).1,
                            _ => self.carry_out(&step),
                        };
                        run.step_ended(step, outcome, self.now - start);
                    }
                }
            }
            self.pass_time();
            self.check_promises();
            if !is_calm && self.rng.u8(..100) == 0 {
                let worker = self.rng.usize(3..self.nodes.len());
                self.reboot(worker);
            }
            if !is_calm && self.rng.u8(..15) == 0 {
                return false;
            }
        }
        panic!("the run does not end");
    }
}

#[test]
fn no_node_is_locked_out_in_any_history_of_a_rotation() {
    let old = Secrets::generate(Minor::v1(6), SystemTime::now()).unwrap();
    let new =
        old.renewed(&[Credential::TalosCa, Credential::Tokens, Credential::KubernetesCa], SystemTime::now()).unwrap();
    let (rotation, spec) = (Arc::new(Rotation::between(old.clone(), new.clone())), Spec::new(SHAPES[2], Edit::None));
    for seed in 0..HISTORIES {
        let talos = ["v1.13.9", "v1.14.9"][seed as usize % 2];
        let mut cluster = spec.desired().cluster().clone();
        cluster.nodes.iter_mut().for_each(|node| node.image.version = talos.parse().unwrap());
        let node = |spec: &ichor_spec::NodeSpec| {
            let config = Arc::new(cluster.render(spec, &old, &Bindings::default()).config);
            Node {
                name: spec.name.to_string(),
                role: spec.role,
                running: Arc::clone(&config),
                saved: Arc::clone(&config),
                effective: config,
                settles_at: None,
                changed_at: Time::ZERO,
                kubelet_started: Time::ZERO,
                boots: 1,
                is_down_until: Time::ZERO,
                has_certificate: true,
                is_drained: false,
            }
        };
        let nodes = cluster.nodes.iter().map(node).collect();
        let mut world = World {
            rng: Rng::with_seed(seed),
            now: TICK,
            talos,
            nodes,
            rotation: Arc::clone(&rotation),
            old_kubernetes_ca: old.kubernetes_ca().base64(),
            new_trustd_token: new.to_yaml().str_at("trustdinfo.token").unwrap().to_owned(),
            restarted_pods: false,
            revoked_token: false,
        };
        let (desired, mut record) = (Desired::new(cluster, old.clone()), Record::default());
        println!("history {seed}");
        for attempt in 0.. {
            if world.run(&desired, &mut record, attempt > 40) {
                break;
            }
        }
        for (node, spec) in world.nodes.iter().zip(&desired.cluster().nodes) {
            let wanted = desired.cluster().render(spec, &new, &Bindings::default()).config;
            assert_eq!((node.running.diff(&wanted), node.saved.diff(&wanted)), (Vec::new(), Vec::new()));
            assert_eq!(
                (world.revoked_token, node.has_certificate, node.is_drained),
                (true, true, false),
                "{}",
                node.name
            );
        }
    }
}
