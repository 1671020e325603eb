apiVersion: kubeadm.k8s.io/@@{api}
kind: InitConfiguration
certificateKey: "@@{certificate_key}"
localAPIEndpoint:
  advertiseAddress: @@{address}
nodeRegistration:
  criSocket: @@{cri_socket}
---
apiVersion: kubeadm.k8s.io/@@{api}
kind: ClusterConfiguration
kubernetesVersion: v@@{version}
controlPlaneEndpoint: @@{address}:@@{port}
imageRepository: registry.k8s.io
apiServer:
  certSANs: [127.0.0.1]
dns:
  imageRepository: registry.k8s.io/coredns
  imageTag: v@@{coredns}
etcd:
  local:
    # kubeadm picks etcd's flags by this tag.
    imageTag: @@{etcd}
networking:
  podSubnet: @@{pods}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
featureGates: @@{gates}
maxOpenFiles: @@{open_files}
serializeImagePulls: false
# Swap and disk are the real machine's, and none of a node's business.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard:
  imagefs.available: 0%
  nodefs.available: 0%
  nodefs.inodesFree: 0%
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: @@{proxy_mode}
# Zero leaves the kernel's values alone.
conntrack:
  maxPerCore: 0
  tcpCloseWaitTimeout: 0s
  tcpEstablishedTimeout: 0s
