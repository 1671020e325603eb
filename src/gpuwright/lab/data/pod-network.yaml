# Each node's pods get the /24 that the last part of its address names. The hosts have routes to match.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lab-network
  namespace: kube-system
data:
  pods.conflist: @@{conflist}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lab-network
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: lab-network}
  template:
    metadata:
      labels: {app: lab-network}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 0
      tolerations:
        - operator: Exists
      containers:
        - name: install
          image: @@{image}
          command:
            - sh
            - -ec
            - |
              sed "s/NUMBER/${ADDRESS##*.}/" /source/pods.conflist >/target/draft
              mv /target/draft /target/10-pods.conflist
              exec sleep inf
          env:
            - name: ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          volumeMounts:
            - {name: source, mountPath: /source}
            - {name: target, mountPath: /target}
      volumes:
        - name: source
          configMap: {name: lab-network}
        - name: target
          hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}
