//! `cargo xtask demo`: the real `ichor up` on stand-in nodes.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use tempfile::TempDir;

use crate::pods::{self, Support};
use crate::testbed;

const SPEC: &str = "\
version: 1
name: demo
provider: metal
talos:
  version: v1.13.9
  factory: http://127.0.0.1:8099  # the testbed's stand-in
kubernetes:
  version: v1.34.3
network:
  subnet: 10.5.0.0/24
  vip: 10.5.0.10
defaults:
  installDisk: /dev/sda
pools:
  cp: {role: controlplane, count: 3, firstAddress: 10.5.0.11}
  wk: {role: worker, count: 2, firstAddress: 10.5.0.21}
";

const TOUR: &str = r#"
show() { printf '\n$ %s\n' "$*" >&2; "$@"; }
show ichor up --yes
show ichor exec -- kubectl get nodes
"#;

/// A web server that answers with its pod's name, a Service for it, and a pod to call it from.
const HELLO: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: hello}
spec:
  selector: {matchLabels: {app: hello}}
  template:
    metadata: {labels: {app: hello}}
    spec:
      containers:
        - name: hello
          image: busybox:1.35
          command: [sh, -c, 'echo "Hello from pod $HOSTNAME" > /tmp/index.html && exec httpd -f -h /tmp']
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: hello}
spec: {selector: {app: hello}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  containers:
    - name: client
      image: busybox:1.35
      command: [sleep, infinity]
      # kube-proxy learns of a ready pod a moment after kubectl does.
      readinessProbe: {exec: {command: [wget, -qO-, "http://hello"]}, periodSeconds: 1, timeoutSeconds: 5}
"#;

const POD_TOUR: &str = r#"
show ichor exec -- kubectl apply -f hello.yaml
show ichor exec -- kubectl wait --for=condition=Ready --timeout=5m pod/client
show ichor exec -- kubectl get pods --all-namespaces
show ichor exec -- kubectl exec client -- wget -qO- http://hello
"#;

const SHELL: &str = r#"
printf '\nThis shell is beside the cluster: try ichor status, kubectl or talosctl. Leaving it removes everything.\n' >&2
ichor exec -- "${SHELL:-sh}" || true
"#;

/// A project in a temporary folder.
pub(crate) struct Demo {
    /// Wants the arguments that follow the spec.
    pub(crate) testbed: Command,
    pub(crate) project: PathBuf,
    home: TempDir,
}

impl Demo {
    pub(crate) fn prepare() -> Result<Self> {
        let mut testbed = testbed::command()?;
        let home = tempfile::Builder::new().prefix("ichor-demo-").tempdir()?;
        let project = home.path().join("demo");

        let mut init = Command::new("ichor");
        init.envs(testbed.get_envs().filter_map(|(name, value)| Some((name, value?))));
        // The demo has an age key of its own, and never sees the user's.
        for command in [&mut init, &mut testbed] {
            command.env("SOPS_AGE_KEY_FILE", home.path().join("age.txt")).env("XDG_CONFIG_HOME", home.path());
            command.env_remove("SOPS_AGE_KEY").env_remove("SOPS_AGE_KEY_CMD");
        }
        eprintln!("$ ichor init --provider metal {}", project.display());
        crate::run(init.args(["init", "--provider", "metal"]).arg(&project))?;
        fs::write(project.join("cluster.yaml"), SPEC)?;
        eprintln!("\n$ cat cluster.yaml\n{SPEC}");
        testbed.current_dir(&project).args(["-f", "cluster.yaml"]);
        Ok(Self { testbed, project, home })
    }
}

pub(crate) fn run(shell: bool) -> Result<ExitCode> {
    let mut demo = Demo::prepare()?;
    let mut script = TOUR.to_owned();
    let no_pods_because = match pods::provide() {
        Ok(Support::Installed(folder)) => {
            demo.testbed.env(pods::VARIABLE, folder).arg("--pods");
            fs::write(demo.project.join("hello.yaml"), HELLO)?;
            script.push_str(POD_TOUR);
            None
        }
        Ok(Support::Lacks(need)) => Some(format!("they need {need}")),
        Err(error) => Some(format!("their programs could not be installed: {error:#}")),
    };
    if shell {
        script.push_str(SHELL);
    }
    let code = crate::delegate(demo.testbed.args(["--", "sh", "-ec", &script]))?;
    demo.home.close()?;

    let real = match no_pods_because {
        None => "ichor, etcd, Kubernetes, containerd and the pods",
        Some(reason) => {
            eprintln!("\nThe demo ran no pods: {reason}.");
            "ichor, etcd, kube-apiserver and kubectl"
        }
    };
    eprintln!("\nThe nodes were stand-ins, not Talos; {real} were real. All is removed.");
    Ok(code)
}
