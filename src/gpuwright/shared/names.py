"""Names that the controller and the in-cluster services must agree on.

The ``aliyun`` ones are those of Alibaba's gpushare, so that manifests written for it keep working.
"""

GPU_MEM = "aliyun.com/gpu-mem"
# On a Node, the number of its cards. As a pod's label, the number of cards that its share is divided over.
GPU_COUNT = "aliyun.com/gpu-count"
# The percentage of a card's compute that a pod gets while others are busy too.
GPU_PERCENT = "aliyun.com/gpu-core.percentage"
# A whole card. From NVIDIA's device plugin it may also be a time slice of one.
WHOLE_GPU = "nvidia.com/gpu"

SECOND_SCHEDULER = "gpuwright-scheduler"
EXTENDER = "gpuwright-extender"
DEVICE_PLUGIN = "gpuwright-device-plugin"
# A ConfigMap in kube-system. It exists once the schedulers ask the extender about nvidia.com/gpu.
WHOLE_CARDS_READY = "gpuwright-whole-cards"

SHARE_LABEL = "gpushare"
MODE_LABEL = "gpuwright.io/mode"
MIXED_MODE = "mixed"
ON_DEMAND_MODE = "on_demand"
# As a pod's label with the value "true": the pod is for nodes in that mode, which take no other share.
ON_DEMAND_LABEL = "gpuwright.io/on-demand"
# On a Node whose shares are limits: library or driver.
ENFORCEMENT_LABEL = "gpuwright.io/enforcement"
# On nodes that offer nvidia.com/gpu: how many such pods each card takes.
SLICES_LABEL = "gpuwright.io/pods-per-card"
MODEL_LABEL = "aliyun.accelerator/nvidia"
COUNT_LABEL = "aliyun.accelerator/nvidia_count"
MEMORY_LABEL = "aliyun.accelerator/nvidia_mem"

POOL_LABEL = "gpuwright.io/pool"
# On a pool's Node: its host's name in the inventory.
HOST_LABEL = "gpuwright.io/host"
# A taint from the start of parking to the end of waking, and a label while the Node is off.
PARKED = "gpuwright.io/parked"
# On a new Node, until it has passed its checks.
UNVERIFIED_TAINT = "gpuwright.io/unverified"

WORKSPACE_LABEL = "gpuwright.io/workspace"
# On a home's PersistentVolume: the Node that stores it.
HOME_NODE = "gpuwright.io/node"

# A team's namespace is this and the team's name.
TEAM_PREFIX = "team-"
# The ConfigMap in kube-system that has the teams' quotas, and the service that runs their jobs.
TEAMS = "gpuwright-teams"
QUEUE = "gpuwright-queue"
QUEUE_PORT, QUEUE_PROBE_PORT = 9420, 9421
PORTAL = "gpuwright-portal"
# The Service through which workspaces reach the portal's API.
PORTAL_INSIDE = "gpuwright-api"
# As an annotation, the name of the person who owns an object. As a label, a form of it that fits a label.
USER = "gpuwright.io/user"
# On a Job of the queue and on its pods: the job's name.
JOB_LABEL = "gpuwright.io/job"
# On a job's pod, with the value "true": it runs outside its team's quota, and may have to give way.
BORROWED_LABEL = "gpuwright.io/borrowed"
# Pod annotation from the extender's bind: the pod was within its quotas.
QUOTA_CHECKED = "gpuwright.io/quota-checked"

OWNER_LABEL = "app.kubernetes.io/managed-by"
OWNER = "gpuwright"

# Pod annotations: the indexes and the UUIDs of the cards that a pod holds, with commas between them.
CARD_INDEX = "ALIYUN_COM_GPU_MEM_IDX"
CARD_UUID = "gpuwright.io/card"
# Pod annotation that only the extender's bind writes: the UUIDs of the cards that it chose.
BOOKED_CARD = "gpuwright.io/booked-card"

NODE_AGENT = "gpuwright-node-agent"
NODE_AGENT_PORT = 9410
# Container variable: its share in MiB, whatever the unit.
CONTAINER_MIB = "ALIYUN_COM_GPU_MEM_CONTAINER_MIB"

EXTENDER_PATH = "/gpushare-scheduler"
