"""`explain` on an error that no phrase fits, or whose own message says what to do."""

import pytest

from gpuimage.diagnose import causes, remedies
from gpuimage.diagnose.scan import scan

REASON = "the layer has no weights to freeze"


def explained(error, source="raise Error(", after=""):
    log = f"""\
Traceback (most recent call last):
  File "a.py", line 1, in <module>
    work()
  File "/env/lib/python3.12/site-packages/lib/core.py", line 2, in work
    {source}
{error}
{after}"""
    return causes.explain(scan([log.encode()]), causes.Circumstances())


@pytest.mark.parametrize(
    ("error", "source"),
    [
        (f"lib.LayerError: {REASON}", "raise LayerError("),
        (f"ValueError: {REASON}", "freeze(layer)"),
        (f"RuntimeError: cannot freeze: {REASON}", "freeze(layer)"),
    ],
)
def test_a_library_s_check_is_reported_in_its_own_words(error, source):
    (finding,) = explained(error, source).findings
    assert (finding.id, finding.where.package) == ("package-refused", "lib")
    assert REASON in finding.cause


@pytest.mark.parametrize(
    ("error", "source", "after"),
    [
        (f"RuntimeError: {REASON}", "freeze(layer)", ""),
        ("RuntimeError: the worker of rank 3 failed", "raise RuntimeError(", ""),
        (f"ValueError: {REASON}", "raise ValueError(", "epoch 1\n" * 5),
    ],
    ids=["no check", "another's failure", "outlived"],
)
def test_no_refusal_is_claimed_for_other_errors(error, source, after):
    result = explained(error, source, after)
    assert not result.findings and result.unrecognised.text == error


def test_the_message_s_advice_leads_the_fix_even_beyond_the_quoted_text():
    (finding,) = explained(f"ValueError: {REASON}{', no' * 100}. Pass freeze=False.").findings
    assert finding.fix.startswith('The message says: "Pass freeze=False." Otherwise: Find')


def test_advice_that_was_written_for_the_line_is_kept():
    error = "AttributeError: 'DataFrame' object has no attribute 'append'. Did you mean: '_append'?"
    assert explained(error).findings[0].fix.startswith("Use pd.concat")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("ValueError: No mask. Use one, e.g. `ones`. It is free.", "Use one, e.g. `ones`."),
        ("ValueError: No mask.\nIf it is meant, pass\nmask=0", "If it is meant, pass mask=0."),
        ("[rank1]: ValueError: No mask.\n[rank1]: Set one.\nUse two.", "Set one."),
        ("ValueError: No mask.\nwandb: done\nUse two.", None),
        ("ValueError: No mask. Please report a bug.", None),
        ("KeyError: 1\n\nSet the environment variable HYDRA_FULL_ERROR=1 for more.", None),
        ("Use two.", None),
    ],
)
def test_the_sentences_that_advise(text, advice):
    assert remedies.in_message(text.encode()) == advice


def plain(log):
    return causes.explain(scan([log.encode()]), causes.Circumstances())


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ('{"object":"error","message":"The model `m` does not exist.","code":404}', "api-refused"),
        (
            '{"error": {"message": "This model\'s maximum context length is 8 tokens."}}',
            "input-too-long",
        ),
    ],
)
def test_a_server_s_refusal_is_read_if_the_log_ends_with_it(body, kind):
    assert [each.id for each in plain(f"{body}\nreal 0m1s\n").findings] == [kind]


def test_a_refusal_that_the_job_outlived_is_no_cause():
    assert not plain('{"object":"error","message":"Not now.","code":503}\nsaved\n').findings


@pytest.mark.parametrize(
    ("line", "is_shown"),
    [
        ("main.cc:34] Running model failed: Aborting the session", True),
        ("Unable to set up the solver", True),
        ("wanted a list but got a word", True),
        ("n1:31:31 [0] init.cu:61 WARN Something new", True),
        ("12 passed, 0 failed", False),
        ("Failed: 0", False),
        ("Warning: could not draw the plot", False),
    ],
)
def test_a_last_line_that_reports_a_failure_is_shown(line, is_shown):
    result = plain(f"started\n{line}\n")
    assert not result.findings and bool(result.unrecognised) == is_shown
    assert not plain(f"{line}\nsaved\ndone\n").unrecognised


def test_julia_s_two_lines_on_an_argument_are_one_finding():
    log = "ERROR: GPU compilation of f failed\nKernelError: passing and using non-bitstype argument"
    assert [each.id for each in plain(log).findings] == ["julia-kernel-not-compiled"]


def test_an_unknown_error_of_the_script_s_earlier_run_is_not_shown():
    frames = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    work()\n'
    last = "ValueError: Could not find a format to read the specified file in mode 'i'\n"
    result = plain(f"{frames}OddError: no luck\n{frames}{last}")
    assert [each.id for each in result.findings] == ["bad-data"] and not result.unrecognised
