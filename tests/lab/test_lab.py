"""The promises that the other lab tests rest on."""

import subprocess
import uuid

from gpuwright.lab.build.images import BUSYBOX


def test_a_pod_finds_a_service_by_name(lab):
    name = f"dns-{uuid.uuid4().hex[:8]}"
    lookup = ("nslookup", "-type=a", "kubernetes.default.svc.cluster.local")
    lab.kubectl("run", name, "--restart=Never", f"--image={lab.registry}/{BUSYBOX}", "--", *lookup)
    try:
        lab.kubectl("wait", f"pod/{name}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=90s")
        address = lab.kubectl("get", "service/kubernetes", "-o", "jsonpath={.spec.clusterIP}").stdout
        assert f"Address: {address}\n" in lab.kubectl("logs", name).stdout
    finally:
        lab.kubectl("delete", "pod", name, "--wait=false")


def test_there_is_no_route_out(lab):
    # The address is of the lab's own range, on a subnet that its router does not have.
    result = lab.ssh("gpu1", "curl --verbose --max-time 5 http://10.78.9.9/", check=False)
    assert "Network is unreachable" in result.stderr


def test_a_host_with_the_wrong_key_is_refused(lab):
    other = lab.ssh_command("gpu2")
    alias = f"HostKeyAlias=[127.0.0.1]:{other[other.index('-p') + 1]}"
    program, *arguments = lab.ssh_command("gpu1", "true")
    result = subprocess.run([program, "-o", alias, *arguments], capture_output=True, text=True)
    assert "REMOTE HOST IDENTIFICATION HAS CHANGED" in result.stderr
    assert result.returncode == 255
    assert lab.ssh("gpu1", "hostname").stdout == "gpu1\n"


def test_docker_pulls_from_the_registry_and_runs_a_container(lab):
    result = lab.ssh("gpu2", f"sudo docker run --rm --pull=always {lab.registry}/{BUSYBOX} echo pulled")
    assert result.stdout == "pulled\n"


def test_the_second_user_has_sudo_only_with_the_password(lab):
    sudo = f"sudo -u {lab.password_user} sudo --reset-timestamp"
    assert "password is required" in lab.ssh("gpu2", f"{sudo} -n true", check=False).stderr
    assert lab.ssh("gpu2", f"{sudo} -S id -u", stdin=f"{lab.sudo_password}\n".encode()).stdout == "0\n"
