---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_portal: false  # noqa: var-naming[no-role-prefix]
gpuwright_portal_admins: []  # noqa: var-naming[no-role-prefix]
gpuwright_portal_expose: NodePort  # noqa: var-naming[no-role-prefix]
gpuwright_portal_host: null  # noqa: var-naming[no-role-prefix]
gpuwright_portal_port: null  # noqa: var-naming[no-role-prefix]
gpuwright_portal_ssh_host: null  # noqa: var-naming[no-role-prefix]
gpuwright_portal_ssh_port: null  # noqa: var-naming[no-role-prefix]
gpuwright_portal_tls_secret: null  # noqa: var-naming[no-role-prefix]
gpuwright_portal_ingress_class: null  # noqa: var-naming[no-role-prefix]
gpuwright_portal_oidc: null  # noqa: var-naming[no-role-prefix]
