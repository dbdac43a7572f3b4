"""Work is counted in calls, which no other load on the machine can change."""

import cProfile
import pstats

from hpcbuild.render.rendering import render


def calls_for(project, count):
    for number in range(count):
        needs = {f"part{number // 2}": ""} if 1 < number < 8 else {f"part{number % 8}": ""} if number > 7 else {}
        project.recipe(f"part{number}", "[b.make()]", needs=repr(needs))
    project.image("[components]\n" + "".join(f"part{number} = {{}}\n" for number in range(count)))
    with cProfile.Profile() as profile:
        for format in ("docker", "singularity"):
            render(project.plan(), format)
    return pstats.Stats(profile).total_calls


def test_planning_and_rendering_grow_with_the_components(project):
    calls_for(project, 20)  # imports, and patterns that are compiled once
    assert calls_for(project, 20) * 11 > calls_for(project, 200)


def test_a_matrix_of_fifty_plans_in_one_process(project, fake):
    names = [project.image(f'extends = "mpi-cuda"\nenv.N = "{n}"', f"image{n}").stem for n in range(10)]
    lists = [f"--sm={sm}" for sm in (70, 75, 80, 86, 90)]
    images = project.run("build", *names, *lists, "--dry-run", "--json").json["images"]
    assert len({(image["name"], *image["sm"]) for image in images}) == 50
    assert all({"name": "runtime", "cached": False}.items() <= image["stages"][-1].items() for image in images)
