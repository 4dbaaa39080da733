apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: lab-cp-1
  namespace: default
  labels:
    app.kubernetes.io/managed-by: ichor
    ichor/cluster: lab
    ichor/role: controlplane
    ichor/node: lab-cp-1
  annotations:
    ichor/keys: 24e16da8206ac791
    ichor/shape: 01b798c30d0b32b7
spec:
  runStrategy: Always
  dataVolumeTemplates:
    - metadata:
        name: lab-cp-1-system
        labels:
          app.kubernetes.io/managed-by: ichor
          ichor/cluster: lab
          ichor/role: controlplane
          ichor/node: lab-cp-1
      spec:
        source:
          pvc:
            namespace: default
            name: lab-image-93bc240508
        storage:
          accessModes:
            - ReadWriteOnce
          resources:
            requests:
              storage: 20Gi
  template:
    spec:
      architecture: amd64
      terminationGracePeriodSeconds: 120
      domain:
        cpu:
          cores: 2
        memory:
          guest: 3Gi
        devices:
          disks:
            - name: system
              disk:
                bus: virtio
              bootOrder: 1
            - name: config
              disk:
                bus: virtio
          interfaces:
            - name: default
              bridge: {}
          rng: {}
          logSerialConsole: true
        firmware:
          uuid: 15058d11-c099-82f1-8052-bfe13f3f7ea8
      networks:
        - name: default
          pod: {}
      volumes:
        - name: system
          dataVolume:
            name: lab-cp-1-system
        - name: config
          cloudInitNoCloud:
            secretRef:
              name: lab-cp-1-config
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    ichor/cluster: lab
                    ichor/role: controlplane
    metadata:
      labels:
        app.kubernetes.io/managed-by: ichor
        ichor/cluster: lab
        ichor/role: controlplane
        ichor/node: lab-cp-1
      annotations:
        ichor/shape: 7b7863bd0fdb6ad3
