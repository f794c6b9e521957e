import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nvgpu_exporter.host.cgroups import Placement, parse
from tests.host.host_files import ID, OTHER_ID, POD, POD_UID

SLICE = f"kubepods-burstable-pod{POD_UID.replace('-', '_')}.slice"
ALICE = "/user.slice/user-1000.slice/user@1000.service"
JOB = "/system.slice/slurmstepd.scope/job_42/step_0/user/task_0"
STATIC_UID = "a" * 32

CONTAINER = Placement(container_id=ID)
ROOTLESS = Placement(container_id=ID, user_made=True, slice_uid=1000)
IN_POD = Placement(pod_uid=POD_UID, container_id=ID)
SHAPES = {
    f"/docker/{ID}": CONTAINER,
    f"/system.slice/docker-{ID}.scope": CONTAINER,
    f"/gpu.slice/docker-{ID}.scope/init.scope": CONTAINER,
    f"/system.slice/docker-{ID}.scope (deleted)": CONTAINER,
    f"/machine.slice/libpod-{ID}.scope/container": CONTAINER,
    f"/libpod_parent/libpod-{ID}": CONTAINER,
    f"/machine.slice/libpod-conmon-{ID}.scope": Placement(),
    f"/system.slice/nerdctl-{ID}.scope": CONTAINER,
    f"/default/{ID}": CONTAINER,
    "/default/redis": Placement(container_id="redis"),
    f"/system.slice/llm.service/libpod-payload-{ID}": Placement(container_id=ID, user_made=True),
    f"{ALICE}/user.slice/libpod-{ID}.scope": ROOTLESS,
    f"{ALICE}/user.slice/docker-{ID}.scope": ROOTLESS,
    f"{ALICE}/user.slice/podman-4711.scope/{ID}": ROOTLESS,
    f"{ALICE}/llm.service/{ID}": ROOTLESS,
    f"/ecs/{STATIC_UID}/{ID}": CONTAINER,
    f"/lxc.payload.lab{ALICE}/user.slice/libpod-{ID}.scope": Placement(container_name="lab"),
    f"/lxc/101/ns/docker/{ID}": Placement(container_name="101"),
    "/lxc.payload/lab/init.scope": Placement(container_name="lab"),
    "/lxc.monitor.lab": Placement(),
    f"/nomad.slice/reserve.slice/{POD_UID}.fine.tune.scope": Placement(container_name="fine.tune"),
    f"/nomad.slice/{POD_UID}.serve.scope": Placement(container_name="serve"),
    f"/nomad/share/{POD_UID}.serve": Placement(container_name="serve"),
    f"/nomad.slice/docker-{ID}.scope": CONTAINER,
    "/system.slice/nomad.service": Placement(),
    "/pbs_jobs.service/jobid/88.head-1.example": Placement("88.head-1.example"),
    "/pbs_jobs.service/jobid/88[3].head": Placement("88[3].head"),
    "/pbs_jobs.service/jobs/88": Placement("88"),
    f"/pbs_jobs.service/jobid/88.head/libpod-{ID}": Placement("88.head", container_id=ID, user_made=True),
    "/pbspro.slice/pbspro-88.head.slice": Placement("88.head"),
    "/pbspro/88.head": Placement("88.head"),
    "/torque/88.head": Placement("88.head"),
    "/lsf/east/job.901.4410.1700000000": Placement("901"),
    "/lsf/east/job.901[12].4410.1700000000/task.1": Placement("901[12]"),
    "/lsf/east": Placement(),
    "/UGE/901.1": Placement("901.1"),
    "/machine.slice/systemd-nspawn@lab.service/payload/init.scope": Placement(container_name="lab"),
    "/machine.slice/machine-lab.scope/payload": Placement(container_name="lab"),
    "/machine.slice/lab.scope/payload": Placement(container_name="lab"),
    "/machine.slice/machine-qemu-1-guest.scope/libvirt/emulator": Placement(),
    POD: IN_POD,
    f"/k8s.slice/k8s-kubepods.slice/k8s-{SLICE}/cri-containerd-{ID}.scope": IN_POD,
    f"/kubepods.slice/kubepods-burstable.slice/{SLICE}/crio-conmon-{ID}.scope": Placement(pod_uid=POD_UID),
    f"/system.slice/snap.microk8s.daemon-containerd.service/{SLICE}:cri-containerd:{ID}": IN_POD,
    f"/kubepods/pod{POD_UID}/{ID}": IN_POD,
    f"/kubepods/besteffort/pod{POD_UID}/crio-{ID}": IN_POD,
    f"/kubepods.slice/kubepods-burstable.slice/{SLICE}/cri-containerd-{ID}.scope": IN_POD,
    f"/kubepods.slice/kubepods-burstable.slice/{SLICE}/crio-{ID}.scope/container": IN_POD,
    f"/kubepods.slice/kubepods-burstable.slice/{SLICE}/docker-{ID}.scope": IN_POD,
    f"/system.slice/containerd.service/{SLICE}:cri-containerd:{ID}": IN_POD,
    f"/kubelet.slice/kubelet-kubepods.slice/kubelet-{SLICE}/cri-containerd-{ID}.scope": IN_POD,
    f"/system.slice/k3s.service{POD}": IN_POD,
    f"/docker/{OTHER_ID}{POD}": Placement(container_id=OTHER_ID, inner_id=ID),
    f"/kubepods/pod{STATIC_UID}/{ID}": Placement(pod_uid=STATIC_UID, container_id=ID),
    f"/../../../burstable/pod{POD_UID}/{ID}": IN_POD,
    f"/../crio-{ID}.scope": CONTAINER,
    "/slurm/uid_1000/job_42/step_batch/task_0": Placement("42"),
    "/slurm_node7/uid_1000/job_42/step_extern": Placement("42"),
    JOB: Placement("42"),
    f"/../../..{JOB}": Placement("42"),
    "/hpc.slice/node7_slurmstepd.scope/job_42/step_interactive/user/task_special": Placement("42"),
    "/system.slice/slurmstepd.scope/s8F3K2M9QX1T00/step_0/user/task_0": Placement("s8F3K2M9QX1T00"),
    f"{JOB}/libpod-{ID}": Placement("42", container_id=ID, user_made=True),
    f"/slurm/uid_1000/job_42/step_0/{ID}": Placement("42", container_id=ID, user_made=True),
    "/system.slice/slurmstepd.scope/system": Placement(),
    "/system.slice/ollama.service": Placement(),
    "/user.slice/user-1000.slice/session-3.scope": Placement(),
    "/job_42": Placement(),
    "/": Placement(),
}


@pytest.mark.parametrize("path", SHAPES)
def test_a_path_gives_its_place_under_v1_and_v2(path):
    assert parse(f"0::{path}\n") == SHAPES[path]
    assert parse(f"12:rdma:/\n4:cpu,cpuacct:{path}\n1:name=systemd:/system.slice/a.service\n0::/\n") == SHAPES[path]


def test_systemds_escapes_in_a_pbs_jobs_id_are_undone():
    assert parse(r"4:memory:/pbspro.slice/pbspro-88\x5b3\x5d.head\x2d1.slice") == Placement("88[3].head-1")


def test_under_v1_a_job_outranks_what_its_user_made_in_another_hierarchy():
    text = f"1:name=systemd:{ALICE}/libpod-{ID}.scope\n5:devices:/slurm/uid_1000/job_42/step_0\n"
    assert parse(text) == Placement("42")


LEVELS = st.sampled_from(sorted({level for path in SHAPES for level in path.split("/")})) | st.text(
    st.characters(exclude_characters="\n")
)
PATHS = st.sampled_from(sorted(SHAPES)) | st.lists(LEVELS, max_size=8).map("/".join)


OWN = [
    *(ALICE, f"/../..{ALICE}", "/user/alice/0", f"/docker/{OTHER_ID}", "/default/redis", JOB, POD),
    *("/pbs_jobs.service/jobid/7.head", f"/nomad.slice/share.slice/{POD_UID}.serve.scope"),
    *("/lsf/east/job.7.1.1", "/UGE/7.1", "/machine.slice/systemd-nspawn@lab.service/payload"),
    *("/lxc.payload.lab", "/lxc.payload/lab", "/lxc/101/ns", "/machine.slice/machine-lab.scope/payload"),
    *(f"/system.slice/{unit}" for unit in ("jupyter-alice.service", "slurm_web.service", "run-u7.scope", "htcondor")),
]


@pytest.mark.parametrize("own", OWN)
@example(below=JOB)
@example(below=POD)
@given(below=PATHS)
def test_nothing_that_users_name_below_their_own_cgroup_changes_their_job_or_pod(own, below):
    real, claimed = parse(f"0::{own}"), parse(f"0::{own}/{below}")
    assert (claimed.slurm_job, claimed.pod_uid) == (real.slurm_job, real.pod_uid)
    assert claimed.container_name == real.container_name
    assert claimed.container_id == real.container_id or (claimed.user_made and not real.container_id)


@given(st.text() | st.lists(PATHS.map("0::{}".format)).map("\n".join))
def test_any_text_parses_to_parts_of_that_text_that_are_safe_in_a_path(text):
    placement = parse(text)
    for part in placement[:4]:
        assert part.replace("_", "-") in text.replace("_", "-")
        assert "/" not in part and not part.startswith(".")
