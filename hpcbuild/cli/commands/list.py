from hpcbuild.cli import options as o
from hpcbuild.cli.arguments import find_project
from hpcbuild.cli.output import print_json, print_table, wrap
from hpcbuild.workflows.catalog import describe_image, describe_recipe

_LEGEND = (
    "built: built from its real sources; rehearsed: built with stand-in sources; rendered: never built.\n"
    "These apply to linux/amd64. linux/arm64 has only been rendered. No shipped image has run on a GPU."
)


def main(as_json: o.Json = False) -> None:
    """List the images and components that this project can use.

    Example: hpcbuild list
    """
    project = find_project()
    images = [describe_image(project, name) for name in project.images()]
    components = [describe_recipe(project, name) for name in project.recipes()]
    if as_json:
        print_json(images=images, components=components)
        return
    print_table(["IMAGE", "STATUS", "DESCRIPTION"], [[i["name"], i["status"] or "", i["description"]] for i in images])
    print(f"\n{wrap(_LEGEND)}\n")
    print_table(["COMPONENT", "VERSION", "SUMMARY"], [[c["name"], c["version"], c["summary"]] for c in components])
