"""Scalability of planning. Work is measured in function calls, which do not depend on the machine's load."""

import cProfile
import pstats

from hpcbuild.render.rendering import render


def count_calls(project, component_count):
    for number in range(component_count):
        needs = {f"part{number // 2}": ""} if 1 < number < 8 else {f"part{number % 8}": ""} if number > 7 else {}
        project.recipe(f"part{number}", "[b.make()]", needs=repr(needs))
    project.image("[components]\n" + "".join(f"part{number} = {{}}\n" for number in range(component_count)))
    with cProfile.Profile() as profile:
        for format in ("docker", "singularity"):
            render(project.plan(), format)
    return pstats.Stats(profile).total_calls


def test_planning_and_rendering_scale_linearly_with_the_number_of_components(project):
    count_calls(project, 20)  # warm up, so that imports and regex compilation are not counted
    assert count_calls(project, 20) * 11 > count_calls(project, 200)


def test_a_matrix_of_fifty_builds_is_planned_in_one_process(project, fake):
    names = [project.image(f'extends = "mpi-cuda"\nenv.N = "{n}"', f"image{n}").stem for n in range(10)]
    sm_flags = [f"--sm={sm}" for sm in (70, 75, 80, 86, 90)]
    images = project.run("build", *names, *sm_flags, "--dry-run", "--json").json["images"]
    assert len({(image["name"], *image["sm"]) for image in images}) == 50
    assert all({"name": "runtime", "cached": False}.items() <= image["stages"][-1].items() for image in images)
