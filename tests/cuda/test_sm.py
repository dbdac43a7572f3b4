import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcbuild.cuda.compat import fit
from hpcbuild.cuda.parse import parse_sm_list
from hpcbuild.cuda.sm import Sm
from hpcbuild.cuda.toolkits import KNOWN_SMS, find_toolkit, require_support
from hpcbuild.util.errors import ConfigError


@pytest.mark.parametrize(
    "text",
    [
        "70,80",
        "70;80",
        "70 80",
        " 80 , 70, 80 ",
        "7.0,8.0",
        "sm_70,SM_80",
        "compute_70,compute_80",
        "70-real;80-virtual",
        "7.0 8.0+PTX",
        "V100,a100",
        "dgx2,ml.p4d.24xlarge",
        "DGX-2, DGX A100",
    ],
)
def test_all_formats_parse_to_the_same_list(text):
    assert str(parse_sm_list(text)) == "70,80"


def test_suffixes_and_three_digit_sms_are_parsed():
    assert str(parse_sm_list("12.0,100F,9.0a,h100")) == "90,90a,100f,120"


@given(st.lists(st.sampled_from(sorted(KNOWN_SMS)), min_size=1), st.randoms())
def test_order_case_and_duplicates_are_ignored(sms, random):
    entries = [random.choice([str(sm), sm.dotted, f"SM_{sm}".upper()]) for sm in sms * 2]
    random.shuffle(entries)
    assert list(parse_sm_list(";".join(entries))) == sorted(set(sms))


def test_sm_list_is_formatted_for_each_build_system():
    sms = parse_sm_list("90,80")
    assert sms.gencode == (
        "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90 "
        "-gencode=arch=compute_90,code=compute_90"
    )
    assert (sms.cmake, sms.torch, sms.commas, sms.semicolons) == ("80-real;90", "8.0 9.0+PTX", "80,90", "80;90")


def test_ptx_target_has_no_suffix():
    sms = parse_sm_list("80,90a")
    assert sms.nvcc[-2:] == ("-gencode=arch=compute_90a,code=sm_90a", "-gencode=arch=compute_90,code=compute_90")
    assert sms.cmake == "80-real;90a-real;90-virtual"


def test_numeric_only_format_rejects_a_suffix():
    with pytest.raises(ConfigError, match="Use 90 instead"):
        _ = parse_sm_list("90a").commas


@pytest.mark.parametrize(
    ("toolkit", "sm", "supported"),
    [
        ("10.2", "30", True),
        ("10.2", "80", False),
        ("11.0.3", "86", False),
        ("11.8", "90", True),
        ("11.8", "90a", False),
        ("12.8", "100f", False),
        ("12.9", "101", True),
        ("12.9", "88", False),
        ("13.0", "88", True),
        ("13.0", "101", False),
        ("13.3", "107", False),
        ("13.4", "107", True),
    ],
)
def test_toolkit_supports_a_set_of_sms_rather_than_a_range(toolkit, sm, supported):
    assert (Sm.of(sm) in find_toolkit(toolkit).sms) is supported


def test_error_says_when_no_single_toolkit_supports_the_list():
    with pytest.raises(ConfigError, match="No single toolkit supports 70,110"):
        require_support(find_toolkit("12.9"), parse_sm_list("70,110"))


@pytest.mark.parametrize(
    ("cubins", "ptx", "gpu", "verdict"),
    [
        ("80", "", 86, "native"),
        ("86", "", 80, "none"),
        ("80", "", 90, "none"),
        ("80", "80", 90, "jit"),
        ("", "80", 70, "none"),
        ("90a", "90a", 100, "none"),
        ("100a", "", 103, "none"),
        ("100f", "", 103, "native"),
        ("100f", "100f", 120, "none"),
        ("80", "", 87, "none"),
    ],
)
def test_fit_follows_cubin_and_ptx_compatibility_rules(cubins, ptx, gpu, verdict):
    assert fit(map(Sm.of, cubins.split()), map(Sm.of, ptx.split()), gpu) == verdict
