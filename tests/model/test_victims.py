from nvgpu_exporter.model import Owner, describe_victims


def test_a_victim_is_named_by_its_job_else_its_pod_else_its_container_else_its_user():
    victims = [
        Owner("ada", "python", slurm_job="42"),
        Owner("ada", "srun", slurm_job="42"),
        Owner("root", "python", "trainer", "ml", "llm-0"),
        Owner("root", "python", "jupyter"),
        Owner("bob", "blender"),
        Owner(),
    ]
    assert describe_victims(victims) == "job 42 (ada), pod ml/llm-0, container jupyter, user bob"
    assert describe_victims(victims, most=1) == "job 42 (ada) and 3 more"
    assert describe_victims([Owner()]) == ""
