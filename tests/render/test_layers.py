"""Docker stacks at most 125 layers, and a vendor's base may have 70 of them."""

import re

import pytest

from tests.support.samples import installer, own


def deepest_stage(dockerfile):
    depths = {}
    for parent, name, body in re.findall(r"(?ms)^FROM (\S+) AS (\S+)$(.*?)(?=^FROM |\Z)", dockerfile):
        depths[name] = depths.get(parent, 0) + len(re.findall(r"(?m)^(RUN|COPY|ADD) ", body))
    return max(depths.values())


def many_files(project, count):
    for number in range(count):
        project.write(f"files/{number}", f"{number}\n")
    return "[files]\n" + "".join(f'"/etc/x/{number}.conf" = "../files/{number}"\n' for number in range(count))


def many_components(project, count, prefix=None):
    """Each installs a file of its own name, and the last one needs all the others."""
    makefile = "all:\ninstall:\n\ttouch $(PREFIX)/$(notdir $(CURDIR))\n"
    tables = [own(project, "c", {"Makefile": makefile}).replace(".c]", f".c{n}]") for n in range(count)]
    tables[-1] += f"needs = {[f'c{n}' for n in range(count - 1)]}\n"
    return "".join(table + (f'prefix = "{prefix}"\n' if prefix else "") for table in tables)


def many_patches(project, count):
    for n in range(count):
        project.write(f"patches/{n}", f"--- a/count\n+++ b/count\n@@ -1 +1 @@\n-{n}\n+{n + 1}\n")
    files = {**installer("$$(cat count)"), "count": "0\n"}
    return own(project, "patched", files, patches=[f"../patches/{n}" for n in range(count)])


def many_steps(project, count):
    project.recipe(
        "steps", f"[b.shell('cd /', f'test $OLDPWD != / && echo {{n}} >>{{b.prefix}}/log') for n in range({count})]"
    )
    return "[components.steps]\n"


@pytest.mark.parametrize("stage", ["runtime", "devel"])
def test_a_large_image_leaves_room_for_its_base(project, stage):
    parts = (many_components(project, 150, "/opt/all"), many_patches(project, 150), many_steps(project, 150))
    project.image("".join([*parts, many_files(project, 150)]))
    assert deepest_stage(project.run("render", "app", f"--stage={stage}").out) <= 50


@pytest.mark.full("layers")
def test_the_most_components_leave_room_too(project):
    project.image(many_components(project, 1000) + many_files(project, 1000))
    assert deepest_stage(project.run("render", "app").out) <= 50


def test_an_image_that_extends_the_largest_shipped_one_keeps_a_layer_for_each_component(project):
    project.write("images/app.toml", 'extends = "hugectr-sok"\n' + many_components(project, 10))
    assert "COPY --link --from=c9.runtime " in project.run("render", "app").out


@pytest.mark.parametrize("stage", ["runtime", "devel"])
def test_combined_steps_give_the_same_files_as_separate_ones(project, docker, monkeypatch, stage):
    stub = own(project, "stub", installer("stub"), checks='[{ run = "true", driver-stub = true }]')
    parts = (many_components(project, 2, "/opt/all"), many_patches(project, 2), many_steps(project, 2), stub)
    project.image("".join(['sm = [80]\ncomponents.cuda = "12.9"\n', *parts, many_files(project, 2)]))
    listing = (
        "find /usr/local /opt /etc/x -path /usr/local/cuda -prune -o -printf '%p %y %m %u %l\\n' "
        "-type f -exec cksum {} ';' | sort"
    )
    separate = docker.sh(project.build(f"--stage={stage}").tag, listing)
    for limit, value in {"_STAGE_LAYERS": 0, "_FINAL_STAGE_LAYERS": 0, "_SEQUENCE_LAYERS": 1}.items():
        monkeypatch.setattr(f"hpcbuild.render.graph.squash.{limit}", value)
    combined = project.build(f"--stage={stage}").tag
    assert "cp -aT" in docker("history", "--no-trunc", combined)
    assert docker.sh(combined, listing) == separate


def test_steps_that_cannot_be_combined_are_refused_at_once(project):
    project.recipe("a", sources="{'own': Inline({f'{n}.txt': '' for n in range(130)})}")
    project.image("components.a = {}")
    assert "a needs 130 layers" in project.refused("render", "app")


@pytest.mark.full("layers")
def test_130_files_patches_and_steps_build(project, docker):
    project.image(many_patches(project, 130) + many_steps(project, 130) + many_files(project, 130))
    look = "cat /usr/local/patched/origin; cat /etc/x/* | sort -u | wc -l; sort -u /usr/local/steps/log | wc -l"
    assert docker.sh(project.build().tag, look).split() == ["130"] * 3


@pytest.mark.full("layers")
@pytest.mark.parametrize(("count", "prefix"), [(130, None), (45, "/usr/local")])
def test_many_components_build(project, docker, count, prefix):
    project.image(many_components(project, count, prefix))
    for stage in ("runtime", "devel"):
        found = docker.sh(project.build(f"--stage={stage}").tag, "find /usr/local -type f -regex '.*/c[0-9]+'")
        assert len(found.split()) == count
