import pytest

from gpuwright.controller.config.settings import Settings, share_cluster_settings
from gpuwright.shared.errors import InputError

FINGERPRINT = "AB12" * 10
MIRRORS = ("https://a.invalid", "http://b.invalid:5000")


def read(name, value):
    return getattr(Settings.from_variables("g1", {f"gpuwright_{name}": value}), name)


def test_other_variables_are_ignored():
    assert Settings.from_variables("g1", {"ansible_port": 22, 7: "x"}) == Settings()


@pytest.mark.parametrize("name", Settings.model_fields)
def test_each_default_is_valid_and_replaces_an_empty_value(name):
    default = getattr(Settings(), name)
    assert [read(name, given) for given in (default, None, "")] == [default] * 3


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("health_timeout", " 60 ", 60),
        ("health_timeout", 60.0, 60),
        ("kernel_idle_timeout", 0, 0),
        ("gateway", "No", False),
        ("toolkit_version", "1.18.0", "1.18.0-1"),
        ("toolkit_version", "1.18.0~rc.2-1", "1.18.0~rc.2-1"),
        ("toolkit_key_fingerprint", "0x" + "ab12 " * 10, FINGERPRINT),
        ("toolkit_repository", "https://me:p%40ss@m.invalid/nvidia/", "https://me:p%40ss@m.invalid/nvidia"),
        ("registry_mirrors", list(MIRRORS), MIRRORS),
        ("registry_mirrors", ", ".join(MIRRORS), MIRRORS),
        ("registry_mirrors", '["https://a.invalid/", "http://b.invalid:5000"]', MIRRORS),
        ("registry_mirrors", "http://[::1]:5000", ("http://[::1]:5000",)),
        ("registry_mirrors", "['http://[::1]']", ("http://[::1]",)),
        ("docker_log_options", {"max-file": 3, "compress": True}, {"max-file": "3", "compress": "true"}),
        ("docker_log_options", '{"max-size": "10m"}', {"max-size": "10m"}),
        ("image_registry", "r.invalid:5000/team/", "r.invalid:5000/team"),
        ("cuda_image", f"r.invalid/cuda@sha256:{'0' * 64}", f"r.invalid/cuda@sha256:{'0' * 64}"),
        ("kubelet_dir", "/data/kubelet/", "/data/kubelet"),
        ("tensorflow_device", "cpu", "CPU"),
        ("node_name", "gpu-a.lab.invalid", "gpu-a.lab.invalid"),
    ],
)
def test_values_as_people_write_them(name, given, meant):
    assert read(name, given) == meant


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("health_timeout", True),
        ("health_timeout", "2m"),
        ("health_timeout", 1),
        ("extender_port", 80),
        ("gateway", "perhaps"),
        ("toolkit_version", 1.2),
        ("toolkit_version", "latest"),
        ("toolkit_version", "1.18.0-1; reboot"),
        ("toolkit_key_fingerprint", "AB12"),
        ("toolkit_repository", "mirror.invalid"),
        ("toolkit_repository", "https://m.invalid /\ndeb http://other.invalid"),
        ("toolkit_repository", "https:///path"),
        ("registry_mirrors", ["https://a.invalid", 5]),
        ("docker_log_options", "max-size=10m"),
        ("docker_log_options", "[" * 5000),
        ("docker_log_options", {"a": ["b"]}),
        ("image_registry", "https://r.invalid"),
        ("cuda_image", "--privileged"),
        ("cuda_image", "https://r.invalid/cuda"),
        ("cuda_image", "cuda:"),
        ("namespace", "My_Space"),
        ("node_name", "GPU-A"),
        ("kubelet_dir", "kubelet"),
        ("kubelet_dir", "/"),
        ("tensorflow_device", "TPU"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_value_names_host_and_setting(name, given):
    with pytest.raises(InputError, match=rf"^g1: gpuwright_{name}(\.\w+)?: \w"):
        read(name, given)


def test_a_name_like_no_setting_points_at_the_reference():
    with pytest.raises(InputError, match=r"docs/settings\.md"):
        read("zzzzz", 1)


def test_only_cluster_wide_settings_are_shared():
    shared = share_cluster_settings({"a": Settings(namespace="ml", simulated=True), "b": Settings()})
    assert (shared["b"].namespace, shared["b"].simulated) == ("ml", False)


def test_a_kubeconfig_needs_its_context():
    with pytest.raises(InputError, match="go together"):
        share_cluster_settings({"a": Settings(kubeconfig="/k")})
