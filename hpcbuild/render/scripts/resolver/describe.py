"""Usage: describe.py backend|setup.py static|dynamic OUTPUT. Asks the project in this directory what it requires."""

import json
import runpy
import sys
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest.mock import MagicMock, Mock

method, metadata, output = sys.argv[1:]
sys.path[0] = "."
if method == "backend":
    from build import ProjectBuilder

    builder = ProjectBuilder(".")
    result = {
        "setup_requires": [*builder.get_requires_for_build("wheel")],
        "dist_info": metadata == "dynamic" and builder.prepare("wheel", tempfile.mkdtemp()),
    }
else:  # a setup.py that imports torch or looks for CUDA cannot run here, so every missing module becomes a mock
    setup = __import__("setuptools").setup = Mock()  # type: ignore[attr-defined]
    loader = Mock(create_module=lambda spec: MagicMock(__path__=[], __spec__=spec))
    sys.meta_path.append(Mock(spec=["find_spec"], find_spec=lambda name, *_: ModuleSpec(name, loader)))
    runpy.run_path("setup.py", run_name="__main__")
    result = {key: setup.call_args[1].get(key) for key in ("name", "version", "install_requires", "setup_requires")}
Path(output).write_text(json.dumps(result, default=lambda value: None))
