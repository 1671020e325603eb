apiVersion: kubeflow.tkestack.io/v1alpha1
kind: JupyterGateway
metadata:
  name: vision
spec:
  kernels: [train]
  defaultKernel: train
  image: registry.example/fork/enterprise-gateway:dev
  logLevel: DEBUG
  cullIdleTimeout: 30
  cullInterval: 5
---
apiVersion: kubeflow.tkestack.io/v1alpha1
kind: JupyterKernelSpec
metadata:
  name: train
spec:
  displayName: Training
  language: Python
  image: elyra/kernel-tf-py:2.5.1
  command: [kubeflow-launcher, --RemoteProcessProxy.kernel-id, "{kernel_id}"]
  template:
    name: train-pod
    namespace: default
---
apiVersion: kubeflow.tkestack.io/v1alpha1
kind: JupyterKernelTemplate
metadata:
  name: train-pod
spec:
  template:
    metadata:
      team: vision
    spec:
      restartPolicy: Always
      hostNetwork: true
      containers:
        - name: kernel
          env:
            - name: RUN_NAME
              value: "{{ 1 + 1 }}"
          resources:
            requests:
              cpu: "1"
            limits:
              aliyun.com/gpu-mem: 3
              cpu: "6"
              memory: 12Gi
---
apiVersion: kubeflow.tkestack.io/v1alpha1
kind: JupyterNotebook
metadata:
  name: ann
spec:
  gateway:
    name: vision
    namespace: default
  auth:
    mode: enable
    token: hunter2
  template:
    spec:
      containers:
        - name: notebook
          image: jupyter/base-notebook:python-3.8.6
