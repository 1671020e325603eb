# kubeadm's Corefile needs an upstream resolver, which the lab lacks, and a later CoreDNS than conda-forge's.
apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns
  namespace: kube-system
data:
  Corefile: |
    .:53 {
        errors
        health
        ready
        kubernetes cluster.local in-addr.arpa ip6.arpa {
            pods insecure
        }
    }
