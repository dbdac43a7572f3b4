"""Turns undefined symbols into one finding for each file, with its cause and remedy."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from hpcbuild.audit.artifact import Artifact
from hpcbuild.audit.context import AuditContext, Violation
from hpcbuild.audit.formats.symbol_names import qualified_name
from hpcbuild.audit.linking.binding import Binding, UndefinedSymbol
from hpcbuild.audit.rule_helpers import loaded_by_clause
from hpcbuild.audit.waivers import built_in_waiver


def symbol_findings(context: AuditContext) -> Iterator[Violation]:
    artifact = context.artifact
    by_file = defaultdict(list)
    for undefined in Binding(artifact, context.linkage).undefined_symbols():
        by_file[undefined.requester].append(undefined)
    for path, found in sorted(by_file.items()):
        first = min(found, key=lambda each: (not each.is_fatal, not each.library))
        others = len({each.symbol for each in found}) - 1
        more = f" The file has {others} more undefined symbol{'s' * (others > 1)}." if others else ""
        lazy = " It loads if binding is lazy, and then fails when it calls the function." if first.is_lazy else ""
        loaded_by = loaded_by_clause(artifact.display_path(first.root), artifact.display_path(path))
        failing = (path, *(each.root for each in found))
        yield Violation(
            "error" if first.is_fatal else "warning",
            path,
            f"requires the symbol {_describe(first.symbol)}{loaded_by}, {_cause(artifact, first)}.{more}{lazy} "
            f"{_remedy(artifact, first)}.",
            may_be_inherited=not first.library or artifact.is_inherited(first.library),
            waiver=built_in_waiver("undefined-symbol", *failing, library=posixpath.basename(first.library or "")),
        )


def _describe(symbol: str) -> str:
    """Give the name as the loader prints it, so that it can be searched for, after its C++ name if it has one."""
    text = symbol.removesuffix("@")
    name = qualified_name(text.partition("@")[0])
    return f"{name} ({text})" if name else text


def _cause(artifact: Artifact, undefined: UndefinedSymbol) -> str:
    if not undefined.library:
        return "which none of the loaded files defines"
    return f"which is not defined by {artifact.display_path(undefined.library)} or its other libraries"


def _remedy(artifact: Artifact, undefined: UndefinedSymbol) -> str:
    if not undefined.library:
        return "Link it with the library that has the symbol, or install the library versions that it was built with"
    if undefined.definer:
        definer = artifact.display_path(undefined.definer)
        if artifact.binaries[undefined.definer].soname != artifact.binaries[undefined.library].soname:
            return f"{definer} defines it, but is not linked. Link that file, or rebuild against the installed library"
        return (
            f"{definer} defines it, but the loader finds the other copy first. "
            f"Remove that copy, or put {posixpath.dirname(definer)} before it in the search path"
        )
    own, other = (
        symbols.cxx11_abi if (symbols := artifact.binaries[path].symbols) else None
        for path in (undefined.requester, undefined.library)
    )
    if undefined.symbol.startswith("_Z") and own is not None and other is not None and own != other:
        return (
            f"The two use different C++ ABIs: only {'the file' if own else 'the library'} uses std::__cxx11. "
            f"Rebuild the file with -D_GLIBCXX_USE_CXX11_ABI={other:d}"
        )
    return "Rebuild the file against the installed library, or install the version that it was built with"
