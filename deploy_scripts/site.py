"""Every step, then the smoke tests: pyinfra inventory/pyinfra_inventory.py deploy_scripts/site.py"""

from gpuwright.engine import deploys

deploys.site()
