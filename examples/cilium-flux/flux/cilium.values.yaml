# Values of the release cilium in kube-system, chart version 1.20.0.
ipam:
  mode: kubernetes
kubeProxyReplacement: true
cgroup:
  autoMount:
    enabled: false
  hostRoot: /sys/fs/cgroup
securityContext:
  capabilities:
    ciliumAgent:
      - CHOWN
      - KILL
      - NET_ADMIN
      - NET_RAW
      - IPC_LOCK
      - SYS_ADMIN
      - SYS_RESOURCE
      - DAC_OVERRIDE
      - FOWNER
      - SETGID
      - SETUID
      - SYSLOG
    cleanCiliumState:
      - NET_ADMIN
      - SYS_ADMIN
      - SYS_RESOURCE
rollOutCiliumPods: true
operator:
  rollOutPods: true
k8sServiceHost: localhost
k8sServicePort: 7445
l2announcements:
  enabled: true
hubble:
  relay:
    enabled: true
