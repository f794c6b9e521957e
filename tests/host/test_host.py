import os
import pwd
import threading
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nvgpu_exporter.host import cache, processes, procfs, timeouts
from nvgpu_exporter.host.owners import HostOwners
from nvgpu_exporter.model.raw import Owner
from tests.host.host_files import ID, OTHER_ID, POD, POD_UID, lookup
from tests.support.waiting import wait_for

ALICE = Owner("alice", "python")
ALICES_SLICE = "/user.slice/user-1000.slice/user@1000.service"
PODMAN = "containers/storage/overlay-containers"
POD_LINK = f"var/log/containers/train-0_ml-team_my-trainer-{ID}.log"
NAMED_POD = {"container": "my-trainer", "namespace": "ml-team", "pod": "train-0"}
LONG_POD = "p" * 200


@pytest.mark.parametrize(
    ("cgroup", "files", "labels"),
    [
        ("/", {}, {}),
        ("/slurm/uid_1000/job_42/step_0", {}, {"slurm_job": "42"}),
        (POD, {POD_LINK: ""}, NAMED_POD),
        (f"/../crio-{ID}.scope", {POD_LINK: ""}, NAMED_POD),
        (f"/docker/{OTHER_ID}{POD}", {POD_LINK: ""}, NAMED_POD),
        (POD, {f"var/log/pods/ml-team_train-0_{POD_UID}/my-trainer/0.log": ""}, NAMED_POD),
        (
            POD,
            {f"var/log/pods/ml-team_train-0_{POD_UID}/{name}/0.log": "" for name in ("a", "b")},
            NAMED_POD | {"container": ID[:12]},
        ),
        (
            POD,
            {f"var/log/containers/{f'{LONG_POD}_ml-team_my-trainer-{ID}'[:251]}.log": ""},
            NAMED_POD | {"pod": LONG_POD},
        ),
        (POD, {}, {"container": ID[:12], "pod": POD_UID}),
        (f"/docker/{ID}", {f"var/lib/docker/containers/{ID}/config.v2.json": {"Name": "/llm"}}, {"container": "llm"}),
        (
            f"/docker/{ID}",
            {"etc/docker/daemon.json": {"data-root": "/big"}, f"big/containers/{ID}/config.v2.json": {"Name": "/llm"}},
            {"container": "llm"},
        ),
        (f"/docker/{ID}", {f"var/lib/docker/containers/{ID}/config.v2.json": '{"Na'}, {"container": ID[:12]}),
        (
            f"/machine.slice/libpod-{ID}.scope",
            {f"var/lib/{PODMAN}/containers.json": [{"id": OTHER_ID, "names": ["no"]}, {"id": ID, "names": ["llm"]}]},
            {"container": "llm"},
        ),
        (
            f"/system.slice/nerdctl-{ID}.scope",
            {"var/lib/nerdctl/1935db59/names/default/llm": ID},
            {"container": "llm"},
        ),
        *(
            (f"/docker/{ID}", {f"{root}/containers/{ID}/config.v2.json": {"Name": "/llm"}}, {"container": "llm"})
            for root in ("var/snap/docker/common/var-lib-docker", "var/lib/docker/231072.231072")
        ),
        (
            f"{ALICES_SLICE}/user.slice/docker-{ID}.scope",
            {
                "home/alice/.config/docker/daemon.json": {"data-root": "/big"},
                f"big/containers/{ID}/config.v2.json": {"Name": "/llm"},
            },
            {"container": "llm"},
        ),
        *(
            (
                f"/system.slice/llm.service/libpod-payload-{ID}",
                {f"{data}/{PODMAN}/containers.json": [{"id": ID, "names": ["llm"]}]},
                {"container": "llm"},
            )
            for data in ("var/lib", "home/alice/.local/share")
        ),
        (
            f"/docker/{OTHER_ID}{POD}",
            {POD_LINK: "", f"var/lib/docker/containers/{OTHER_ID}/config.v2.json": {"Name": "/lab"}},
            {"container": "lab"},
        ),
        (f"{ALICES_SLICE}{POD}", {POD_LINK: ""}, {}),
        (f"{ALICES_SLICE}/docker-{ID}.scope", {POD_LINK: ""}, {"container": ID[:12]}),
    ],
)
def test_a_process_gets_the_names_that_the_host_has_for_it(host, cgroup, files, labels):
    host.start(7, cgroup=cgroup)
    for name, content in files.items():
        host.write(name, content)
    facts = host.lookup(7)
    assert facts.owners == {7: ALICE._replace(**labels)}
    assert facts.sources == {"processes": True}


def test_a_rootless_container_belongs_to_the_user_who_runs_it_and_not_to_a_subuid(host):
    host.start(7, uid=100999, cgroup=f"{ALICES_SLICE}/user.slice/libpod-{ID}.scope")
    host.write(f"home/alice/.local/share/{PODMAN}/volatile-containers.json", [{"id": ID, "names": ["notebook"]}])
    assert host.lookup(7).owners[7] == ALICE._replace(container="notebook")


@pytest.mark.parametrize("index", ["[" * 100_000, [7, {"id": ID, "names": 3}], [{"id": ID, "names": ["\ud800"]}], None])
def test_a_broken_index_or_a_pipe_in_a_users_home_costs_only_that_name(host, index):
    host.start(7, cgroup=f"{ALICES_SLICE}/libpod-{ID}.scope")
    host.write(f"home/alice/.local/share/{PODMAN}/containers.json", index)
    if index is None:
        host.hang(f"home/alice/.local/share/{PODMAN}/containers.json")
    facts = host.lookup(7)
    assert (facts.owners[7].container, facts.sources) == (ID[:12], {"processes": True})


def test_a_pod_that_has_no_name_yet_gets_it_later(host, monkeypatch, caplog):
    monkeypatch.setattr(cache, "RETRY_SECONDS", 0)
    host.start(7, cgroup=POD)
    assert host.lookup(7).owners[7].pod == POD_UID
    assert "--path.rootfs" in caplog.text
    host.write(POD_LINK)
    assert host.lookup(7).owners[7].pod == "train-0"


def test_a_user_without_a_name_is_a_number(host):
    host.start(7, uid=4321)
    assert host.lookup(7).owners[7].user == "4321"


@pytest.mark.parametrize(
    ("name", "cmdline", "command"),
    [
        ("python", "python\0--token=secret\0", "python"),
        ("text-generation", "/opt/bin/text-generation-launcher\0--token=secret\0", "text-generation-launcher"),
        ("text-generation", "text-generation-launcher --token=a/secret", "text-generation-launcher"),
        ("train_the_model", "/usr/bin/python3\0train_the_model.py\0", "train_the_model"),
        ("app --key=secre", "app --key=secret", "app"),
        ("login hunter2", "login hunter2\0\0", "login"),
        ("login hunter2", "", "login"),
        ("npm exec s3cret", "npm exec s3cret-token", "npm"),
        ("gunicorn: worke", "gunicorn: worker [app]", "gunicorn"),
        ("VLLM::EngineCor", "VLLM::EngineCore\0\0", "VLLM::EngineCore"),
        ("Web Content", "/usr/lib/firefox/firefox\0-contentproc\0", "Web Content"),
        ('a) R ("\n\udcff', "python\0", 'a) R ("\n\ufffd'),
    ],
)
def test_the_command_is_the_programs_name_without_arguments(host, name, cmdline, command):
    host.start(7, name=name, cmdline=cmdline)
    assert host.lookup(7).owners[7].command == command


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(name=st.sampled_from(["stat", "status", "cgroup", "cmdline"]), content=st.binary())
def test_rubbish_in_one_processs_files_spares_the_others(host, name, content):
    host.start(7, name="fifteen-letters")
    host.start(8)
    (host.procfs / "7" / name).write_bytes(content)
    assert host.lookup(7, 8).owners[8] == ALICE


def test_a_reused_pid_gets_its_new_owner(host):
    host.start(7)
    assert host.lookup(7).owners == {7: ALICE}
    host.start(7, name="Xorg", uid=0, start_ticks=2)
    assert host.lookup(7).owners == {7: Owner("root", "Xorg")}


def test_a_pid_that_was_reused_after_the_driver_was_asked_has_no_owner_in_that_read(host):
    host.start(7, start_ticks=int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK")) - 2)
    assert host.lookup(7, began_seconds_ago=1).owners == {}
    assert host.lookup(7).owners == {7: ALICE}


def test_a_pid_that_is_reused_between_two_of_its_files_is_not_a_blend_of_both(host, monkeypatch):
    host.start(7)
    read = procfs._read

    def reuse_after_stat(folder, name):
        data = read(folder, name)
        if name == "stat":
            host.exit(7)
            host.start(7, name="Xorg", uid=0)
        return data

    monkeypatch.setattr(procfs, "_read", reuse_after_stat)
    assert host.lookup(7).owners == {}


@pytest.mark.parametrize("kind", [{"state": "Z"}, {"flags": 0x00200000}])
def test_zombies_and_kernel_threads_are_no_owners(host, kind):
    host.start(7, **kind)
    assert host.lookup(7).owners == {}


def test_a_process_that_has_just_exited_is_no_fault_but_one_that_stays_invisible_is(host, caplog):
    host.start(7)
    host.start(8)
    host.lookup(7, 8)
    host.exit(7)
    assert host.lookup(7, 8)[:3] == ({8: ALICE}, {}, {"processes": True})
    assert not caplog.text
    assert host.lookup(7, 8)[:3] == ({8: ALICE}, {}, {"processes": False})
    assert "hidepid" in caplog.text


def test_a_process_that_is_moved_into_a_job_follows(host, monkeypatch):
    host.start(7)
    host.lookup(7)
    host.write("proc/7/cgroup", "0::/slurm/uid_1000/job_42/step_extern\n")
    monkeypatch.setattr(processes, "REFRESH_SECONDS", 0)
    assert host.lookup(7).owners[7].slurm_job == "42"


def test_the_hosts_procfs_is_known_from_a_container_by_its_kernel_threads(host):
    (host.procfs / "self").symlink_to("no-pid-in-that-namespace")
    host.start(7)
    host.start(2, name="sh")
    assert host.lookup(7)[:3] == ({}, {}, {"processes": False})
    host.start(2, name="kthreadd", flags=0x00200040)
    assert host.lookup(7)[:3] == ({7: ALICE}, {}, {"processes": True})


def in_a_container(host):
    (host.procfs / "self/ns").mkdir(parents=True)
    (host.procfs / "self/ns/pid").symlink_to("pid:[4026532301]")


@pytest.mark.parametrize("driver_version", ["535.54.03", "595.45.04"])
def test_a_container_without_the_hosts_pids_is_noticed_when_no_process_is_listed(host, caplog, driver_version):
    in_a_container(host)
    facts = host.lookup(driver_version=driver_version)
    assert (facts.sees_host_pids, facts.sources) == (False, {"processes": False})
    assert "--pid=host" in caplog.text


@pytest.mark.parametrize(
    ("driver_version", "hosts_proc_is_mounted", "is_named", "sees_host_pids"),
    [
        ("535.113.01", False, True, False),
        ("535.104.12", False, False, False),
        ("545.23.06", False, True, False),
        ("535.54.03", False, False, False),
        ("", False, False, False),
        ("595.45.04", True, False, False),
        ("535.54.03", True, True, True),
    ],
)
def test_a_pid_is_looked_up_only_in_the_namespace_that_the_driver_means(
    host, driver_version, hosts_proc_is_mounted, is_named, sees_host_pids
):
    in_a_container(host)
    host.start(7)
    if hosts_proc_is_mounted:
        host.start(2, name="kthreadd", flags=0x00200040)
    facts = host.lookup(7, driver_version=driver_version)
    assert (facts.owners, facts.sees_host_pids) == ({7: ALICE} if is_named else {}, sees_host_pids)


@pytest.mark.parametrize(
    ("cgroup", "labels"),
    [
        ("/pbs_jobs.service/jobid/88.head", {"slurm_job": "88.head"}),
        ("/nomad.slice/share.slice/" + POD_UID + ".serve.scope", {"container": "serve"}),
        ("/lxc.payload.lab/init.scope", {"container": "lab"}),
    ],
)
def test_pbs_jobs_nomad_tasks_and_lxc_containers_are_named(host, cgroup, labels):
    host.start(7, cgroup=cgroup)
    assert host.lookup(7).owners == {7: ALICE._replace(**labels)}


def test_every_label_of_an_owner_has_a_source(host):
    host.start(7, cgroup=POD)
    host.write(f"var/log/containers/train_ml_main-{ID}.log")
    host.start(8, cgroup="/slurm/uid_1000/job_42/step_0")
    owners = host.lookup(7, 8).owners.values()
    assert {label for owner in owners for label, value in owner._asdict().items() if value} == set(Owner._fields)


def test_closing_leaves_no_thread(host):
    before = set(threading.enumerate())
    owners = HostOwners(host.procfs, host.root)
    host.start(7, cgroup=POD)
    lookup(owners, 7, within_seconds=0)
    owners.close()
    assert set(threading.enumerate()) <= before


def test_a_procfs_that_is_not_there_is_named_in_the_log(tmp_path, caplog):
    assert lookup(HostOwners(tmp_path / "typo", tmp_path), 7)[:3] == ({}, {}, {"processes": False})
    assert "typo does not show the host's pids" in caplog.text


def threads(name):
    return sum(thread.name == name for thread in threading.enumerate())


def test_one_process_hangs_and_the_others_keep_their_owners(host):
    host.start(7)
    host.lookup(7)
    host.start(8)
    host.hang("proc/8/cgroup")
    assert host.lookup(7, 8, within_seconds=0.5)[:3] == ({7: ALICE}, {}, {"processes": False})

    host.start(9)
    for _ in range(20):
        assert host.lookup(7, 8, 9, within_seconds=3600)[:3] == ({7: ALICE, 9: ALICE}, {}, {"processes": False})
    assert threads("the process table") == 1

    host.heal()
    wait_for(lambda: host.lookup(7, 8, 9)[:3] == (dict.fromkeys((7, 8, 9), ALICE), {}, {"processes": True}))


def test_many_processes_hang_and_cost_a_limited_number_of_threads(host, monkeypatch):
    monkeypatch.setattr(processes, "MAX_STUCK_SCANS", 4)
    host.start(7)
    host.lookup(7)
    for pid in range(10, 30):
        host.start(pid)
        host.hang(f"proc/{pid}/status")
    most = processes.MAX_STUCK_SCANS - 1
    wait_for(lambda: host.lookup(7, *range(10, 30), within_seconds=0.5) and threads("the process table") == most)
    assert host.lookup(7, *range(10, 30), within_seconds=3600)[:3] == ({7: ALICE}, {}, {"processes": False})
    assert threads("the process table") == most


@pytest.mark.parametrize("file", ["status", "cmdline"])
def test_a_new_process_is_named_while_the_ranks_of_another_job_hang(host, file):
    ranks = range(10, 18)
    for pid in ranks:
        host.start(pid, name="fifteen-letters", cmdline="fifteen-letters-and-more")
        host.hang(f"proc/{pid}/{file}")
    stuck = processes.MAX_STUCK_COMMAND_LINES if file == "cmdline" else len(ranks)
    wait_for(lambda: host.lookup(*ranks, within_seconds=0.2) and threads("the process table") == stuck)
    host.start(99)
    named = dict.fromkeys(ranks, Owner("alice", "fifteen-letters")) if file == "cmdline" else {}
    wait_for(lambda: host.lookup(*ranks, 99, within_seconds=1).owners == named | {99: ALICE})

    host.heal()
    wait_for(lambda: not threads("the process table"))
    assert host.lookup(*ranks).owners[17].command == "fifteen-letters-and-more"


def test_the_user_directory_hangs_and_new_users_are_numbers_until_it_answers(host, monkeypatch):
    answers = threading.Event()

    def getpwuid(uid):
        assert uid == 1000 or answers.wait(60)
        return pwd.struct_passwd(({1000: "alice", 1001: "bob"}[uid], "x", uid, uid, "", "/", ""))

    monkeypatch.setattr(pwd, "getpwuid", getpwuid)
    with monkeypatch.context() as patch:
        patch.setattr(timeouts, "SOURCE_TIMEOUT_SECONDS", 0.5)
        owners = HostOwners(host.procfs, Path("/"), host.root / "no.sock")
    host.start(7)
    host.start(8, uid=1001)
    wait_for(lambda: lookup(owners, 7).owners == {7: ALICE})
    for _ in range(20):
        facts = lookup(owners, 7, 8, within_seconds=3600)
        assert (facts.owners, facts.sources["processes"]) == ({7: ALICE, 8: Owner("1001", "python")}, False)
    assert threads("the user directory") == 1

    answers.set()
    wait_for(lambda: lookup(owners, 7, 8).owners[8].user == "bob")
