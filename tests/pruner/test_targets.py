"""The pruner cannot import hpcbuild, so it repeats two facts. These tests keep the copies equal."""

from hpcbuild.audit.formats import fatbin
from hpcbuild.cuda.compat import fit
from hpcbuild.cuda.toolkits import KNOWN_SMS
from hpcbuild.pruner import selection
from hpcbuild.pruner.targets import CUBIN, PTX, Target, loads_on, needed


def test_pruner_and_audit_agree_on_what_loads_where():
    for sm in KNOWN_SMS:
        for gpu in {each.number for each in KNOWN_SMS}:
            assert loads_on(Target(CUBIN, sm.number, sm.suffix), gpu) == (fit([sm], [], gpu) == "native")
            assert loads_on(Target(PTX, sm.number, sm.suffix), gpu) == (fit([], [sm], gpu) == "jit")


def test_pruner_and_audit_agree_on_the_size_that_implies_kernels():
    assert selection._MAX_EMPTY_ENTRY_BYTES == fatbin._MAX_EMPTY_ENTRY_BYTES


def test_variants_of_the_newest_sm_and_unknown_kinds_are_kept():
    kept = {Target(CUBIN, 90, ""), Target(CUBIN, 90, "a"), Target(8, 70, "")}
    assert needed(kept | {Target(PTX, 90, ""), Target(CUBIN, 80, ""), Target(CUBIN, 100, "f")}, [90]) == kept
