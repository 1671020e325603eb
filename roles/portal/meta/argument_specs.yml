---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Roll out the portal.
    options:
      gpuwright_portal:
        description: Run the portal.
        type: bool
        default: false
      gpuwright_portal_admins:
        description: The people who see the admin's pages.
        type: list
        elements: str
        default: []
      gpuwright_portal_expose:
        description: How people reach the portal.
        type: str
        default: NodePort
      gpuwright_portal_host:
        description: The portal's host name, instead of the address of its node or load balancer.
        type: str
      gpuwright_portal_port:
        description: 'Its HTTPS port. The next 4 serve notebooks. Default: 30043 as a NodePort, and otherwise
          443.'
        type: str
      gpuwright_portal_ssh_host:
        description: The host name for SSH, if it is another.
        type: str
      gpuwright_portal_ssh_port:
        description: 'Its SSH port. Default: 22 on a load balancer, and otherwise 30022.'
        type: str
      gpuwright_portal_tls_secret:
        description: A TLS Secret in `kube-system` with your certificate, instead of a self-signed one.
        type: str
      gpuwright_portal_ingress_class:
        description: The class of its Ingress, instead of the default one.
        type: str
      gpuwright_portal_oidc:
        description: An OpenID Connect provider to sign in with.
        type: str
