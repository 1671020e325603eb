"""gpuwright as users install it: in a new environment, outside the clone."""

import sys

from tests.lab.site import ROOT, changed, run

CLEAN = {"PYTHONPATH": ""}


class Installation:
    def __init__(self, folder, source):
        """``source`` is "wheel" or "git". The second installs the last commit."""
        self.folder, self.bin = folder, folder / "env/bin"
        run(sys.executable, "-m", "venv", "--without-pip", str(folder / "env"))
        pip = (sys.executable, "-m", "pip", "--quiet")
        if source == "wheel":
            run(*pip, "wheel", "--no-deps", "--wheel-dir", str(folder), str(ROOT))
            [target] = map(str, folder.glob("gpuwright-*.whl"))
        else:
            target = f"git+{ROOT.as_uri()}"
        pinned = ("--constraint", str(ROOT / "requirements.txt"))
        run(*pip, "--python", str(self.bin / "python"), "install", "--no-compile", *pinned, target, env=CLEAN)

    def run(self, program, *arguments, env=None, **options):
        environment = {
            **CLEAN,
            "PATH": f"{self.bin}:/usr/sbin:/usr/bin:/sbin:/bin",
            "PYTHONDONTWRITEBYTECODE": "",
        }
        return run(
            str(self.bin / program), *arguments, env=environment | (env or {}), cwd=self.folder, **options
        )

    def assert_engines_find_nothing_to_change(self, site):
        home = self.run("gpuwright", "where").stdout.strip()
        assert home.startswith(str(self.folder))
        script = f"{home}/deploy_scripts/site.py"
        assert "Nothing to change." in self.run("pyinfra", f"@gpuwright/{site.inventory}", script, "-y").text
        assert changed(self.run("ansible-playbook", "-i", site.inventory, "gpuwright.platform.site")) == []
