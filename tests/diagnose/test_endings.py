"""`explain` on how logs end: appended runs, ranks that write at once, builds and last words."""

import pytest

from gpuimage.diagnose import causes
from gpuimage.diagnose.scan import scan

LIBRARY = "/env/lib/python3.12/site-packages/lib/core.py"
CHAIN = "\nThe above exception was the direct cause of the following exception:\n\n"
OOM = "RuntimeError: CUDA out of memory"
REPORT = "ChildFailedError: \n"
TASK_FAILED = "srun: error: n1: task 0: Exited with exit code 1\n"


def traceback(error, script="a.py", source="work()"):
    frame = f'  File "{script}", line 1, in <module>\n    {source}'
    return f"Traceback (most recent call last):\n{frame}\n{error}\n"


def findings(log):
    return causes.explain(scan([log.encode()]), causes.Circumstances()).findings


def fatal(log):
    return [each.id for each in findings(log) if each.severity == "fatal"]


@pytest.mark.parametrize(
    "openings",
    [
        ("", "nohup: ignoring input\n"),
        ("", "[INFO] [runner.py:605:main] cmd = python -u -m deepspeed.launcher.launch\n"),
        ("Job 41 started on node 7\n", "Job 108 started on node 12\n"),
    ],
)
def test_the_last_run_that_failed_is_explained(openings):
    first, second = openings
    log = first + traceback(OOM) + REPORT + second + traceback("KeyError: 'a'") + REPORT
    for text in (log, log + second):
        last, earlier = findings(text)
        assert (last.id, last.severity) == ("missing-key", "fatal")
        assert earlier.severity == "warning" and "an earlier run" in earlier.cause


@pytest.mark.parametrize(
    "later",
    [
        traceback("FileNotFoundError: best.pt", "evaluate.py"),
        traceback("RuntimeError: Watchdog caught collective operation timeout"),
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 ***\n",
        "",
    ],
    ids=["next step", "slow rank", "cancelled", "silent"],
)
def test_a_later_start_does_not_hide_the_failure_that_it_suffers_from(later):
    opening = "Loading the configuration\n"
    assert fatal(opening + traceback(OOM) + REPORT + opening + later)[0] == "gpu-out-of-memory"


def test_a_syntax_error_in_a_script_that_had_run_begins_a_run():
    edited = '  File "a.py", line 9\n    x y\n      ^\nSyntaxError: invalid syntax\n'
    assert fatal(traceback(OOM) + REPORT + edited + REPORT) == ["python-syntax"]


def test_an_interrupt_does_not_explain_the_next_run_s_failure():
    log = traceback("KeyboardInterrupt") + "starting\n" * 4 + "Cannot find primary config 'a'\n"
    assert fatal(log) == ["bad-configuration"]


def test_what_a_package_logs_while_it_is_imported_ends_no_job():
    message = "'NoneType' object has no attribute 'split'"
    report = traceback(f"AttributeError: {message}", LIBRARY) + "started\n" * 3
    assert fatal(f"Could not load the native library: {message}\n{report}") == []
    assert fatal(report + report) == ["package-crashed"]


def test_the_job_is_not_said_to_have_outlived_what_ended_a_run():
    work = "episode 1\n" * 30
    assert findings(traceback(OOM) + work)[0].cause.startswith("This ended a run")
    assert findings(f"{OOM}\n{work}")[0].cause.startswith("The job went on")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("KeyErrorKeyError: : 'a''a'", "missing-key"),
        ("KeyError    work()\n: 'a'", "missing-key"),
        ("    SyntaxError^\n: invalid syntax", "python-syntax"),
        ("NameError  File \"a.py\", line 1, in <module>\n\n: name 'a' is not", "undefined-name"),
    ],
)
def test_an_exception_that_another_rank_wrote_into(error, kind):
    (finding,) = findings(traceback(error) + REPORT)
    assert (finding.id, finding.line) == (kind, 4 + error.count("\n"))


def test_an_unknown_exception_gives_way_to_the_one_that_it_wraps():
    log = traceback("KeyError: 'a'") + CHAIN + traceback("lib.StageError: stage 2", LIBRARY)
    assert [(each.id, each.line) for each in findings(log)] == [("missing-key", 4)]
    assert fatal(log + "epoch 1\n" * 30) == []


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("ValueError: the file a.csv does not exist", "missing-file"),
        ("ValueError: the rate must not be odd", "own-check-failed"),
        ("checks.Refused: odd", "own-check-failed"),
    ],
)
def test_a_check_of_the_program_s_own_is_named_by_its_message(error, kind):
    assert fatal(traceback(error, source="raise Refused(text)")) == [kind]


@pytest.mark.parametrize(
    "prefix", ["10:00 - app - INFO - ", "2025-01-01T10:00:00Z ", "E    ", "wandb: ERROR "]
)
def test_an_exception_after_a_prefix(prefix):
    log = "".join(prefix + line for line in traceback("KeyError: 'a'").splitlines(True))
    assert fatal(log) == ["missing-key"]


def test_an_exception_that_is_not_called_an_error():
    (finding,) = findings(traceback("_queue.Empty"))
    assert (finding.id, finding.where.file) == ("timed-out", "a.py")


def test_the_message_is_quoted_rather_than_its_statement():
    message = "Torch not compiled with CUDA enabled"
    log = traceback(f"AssertionError: {message}", source=f'raise AssertionError("{message}")')
    assert findings(log)[0].text == f"AssertionError: {message}"


def test_a_mistake_in_the_debugger_ends_no_job():
    log = "(Pdb) *** NameError: name 'a' is not defined\n" + traceback("bdb.BdbQuit")
    assert fatal(log) == ["waits-for-input"]


def test_a_method_of_torch_on_an_array_of_jax_is_no_matter_of_versions():
    error = "AttributeError: 'jaxlib.xla_extension.ArrayImpl' object has no attribute 'unsqueeze'"
    assert fatal(traceback(error)) == ["missing-attribute"]


@pytest.mark.parametrize(
    "end",
    ["ninja: build stopped: subcommand failed.", 'errors detected in the compilation of "a".'],
)
def test_a_build_is_explained_by_the_compiler_s_first_error(end):
    log = (
        f'a.cu(3): error: identifier "half3" is undefined\na.cu(4): error: expected a ";"\n{end}\n'
    )
    (finding,) = findings(log)
    assert (finding.id, finding.line) == ("source-not-compiled", 1) and "half3" in finding.cause


PANIC = "thread 'main' panicked at src/main.rs:4:5:\n{}\nnote: run with `RUST_BACKTRACE=1`\n"
THROWN = "terminate called after throwing an instance of 'std::exception'\n  what():  {}\nAborted\n"


@pytest.mark.parametrize(
    ("log", "kinds"),
    [
        (PANIC.format("index out of bounds: the len is 3 but the index is 5"), ["missing-item"]),
        (PANIC.format("called `Option::unwrap()` on a `None` value"), ["none-value"]),
        (PANIC.format("attempt to divide by zero"), ["division-by-zero"]),
        (PANIC.format('Os { code: 2, message: "No such file or directory" }'), ["missing-file"]),
        (PANIC.replace("' ", "' (7) ").format("ParseIntError { kind: Empty }"), ["bad-conversion"]),
        (PANIC.format("odd"), []),
        (THROWN.format("stoi"), ["bad-conversion"]),
        (THROWN.format("map::at"), ["missing-key"]),
        (THROWN.format("vector::_M_range_check: __n (which is 3)"), ["missing-item"]),
        ("F0101 io.cpp:36] Check failed: fd != -1 File not found: a\n", ["missing-file"]),
        ("cv2.error: OpenCV(4.8.0) color.cpp:9: error: (-2:Unspecified error)\n", []),
        ("cv2.error: OpenCV(4.8.0) :-1: error: (-5:Bad argument) in\n", ["wrong-arguments"]),
    ],
    ids=lambda value: None if isinstance(value, list) else "log",
)
def test_errors_of_compiled_programs(log, kinds):
    assert fatal(log) == kinds


@pytest.mark.parametrize(
    ("log", "kinds"),
    [
        ("Trial 3 stopped: 'NoneType' object has no attribute 'a'\n", ["none-value"]),
        (
            "Trial 3 stopped: 'list' object has no attribute 'a'\nwandb: bye\n",
            ["missing-attribute"],
        ),
        ("Trial 3 stopped: 'list' object has no attribute 'a'\n" + "saved\n" * 2, []),
        ("TypeError: unsupported operand type(s) for /: 'int' and 'NoneType'\n", ["none-value"]),
        ("wandb: ERROR Run ab12 errored: KeyError('rate')\n", ["missing-key"]),
        ("IndexError: list index out of range\n", ["missing-item"]),
        ("Trial 3 stopped: float division by zero\n", ["division-by-zero"]),
        ("(APIServer pid=7) KeyboardInterrupt: \n", ["told-to-stop"]),
        ("The folder data does not exist\n", []),
        (f"The folder data does not exist\n{TASK_FAILED}", ["missing-file"]),
    ],
    ids=lambda value: None if isinstance(value, list) else "log",
)
def test_a_program_s_last_words(log, kinds):
    assert fatal(log) == kinds


@pytest.mark.parametrize(
    "line",
    [
        "job.sh: line 3: sudo: command not found",
        "job.sh: line 3: nvcc: command not found",
        "job.sh: line 3: cd: /a: No such file or directory",
    ],
)
def test_a_failed_set_up_alone_does_not_show_that_the_job_failed(line):
    (finding,) = findings(f"{line}\n")
    assert finding.severity == "warning" and "does not show whether" in finding.cause
    assert fatal(f"{line}\n{TASK_FAILED}") == [finding.id]


LMOD = "Lmod has detected the following error: "


@pytest.mark.parametrize(
    "message",
    [
        f'{LMOD}The following module(s) are unknown:\n"cuda/12.4"\n\n'
        "Also make sure that all modulefiles written in TCL start with the string\n#%Module\n\n",
        f'{LMOD}Cannot load module "b/1" because these\nmodule(s) are loaded:\n   a\n\n'
        "While processing the following module(s):\n    b/1              /apps/b/1\n",
        f'{LMOD}These module(s) or extension(s) exist but\ncannot be loaded as requested: "b"\n'
        '   Try: "module spider b" to see how to load the module(s).\n',
        "ERROR: Unable to locate a modulefile for 'cuda/12.4'",
        "Loading b/1\n  ERROR: Module cannot be loaded due to a conflict.\n"
        '    HINT: Might try "module unload a" first.',
        "\nCondaError: Run 'conda init' before 'conda activate'\n",
        "EnvironmentNameNotFound: Could not find conda environment: a\n"
        "You can list all discoverable environments with `conda info --envs`.\n",
        "critical libmamba Cannot activate, prefix does not exist at: '/envs/a'",
        "job.sh: line 3: module: command not found",
    ],
    ids=lambda _: "log",
)
def test_an_environment_that_was_not_loaded_is_fatal_only_if_the_log_ends_there(message):
    (finding,) = findings(f"starting\n{message}\n")
    assert finding.severity == "fatal" and "With `set -e` the script stopped" in finding.cause
    for later in ("saved the results\n", "wandb: Synced 5 files\n", "epoch 1: loss 0.5\n"):
        assert [each.severity for each in findings(f"{message}\n{later}")] == ["warning"]


def test_a_script_that_was_started_again_loses_a_worker_by_itself():
    opening, died = "Loading the configuration\n", "ActorDiedError: The actor died unexpectedly"
    first = opening + traceback("TypeError: f() got an unexpected keyword argument 'a'")
    last = opening + "A worker died or was killed while executing a task\n"
    assert fatal(first + last + traceback(died)) == ["worker-died"]
    assert fatal(first + last + traceback(died, "next.py"))[0] == "package-version-mismatch"


def test_output_that_was_buffered_does_not_show_that_a_script_went_on():
    failed = "loss 0.5\n" * 3 + traceback("KeyError: 'a'")
    assert fatal(failed + "loss 0.4\n" * 30) == ["missing-key"]
    assert fatal(failed + "loss 0.4\n" * 2000) == []


def test_an_exception_that_hydra_prints_ended_the_job():
    caught = traceback("KeyError: 'a'").replace("<module>", "main") + "layer\n" * 40
    assert fatal(caught) == []
    assert fatal(f"Error executing job with overrides: []\n{caught}") == ["missing-key"]


def test_the_other_ranks_time_out_does_not_hide_the_error_before_it():
    stalled = "RuntimeError: Watchdog caught collective operation timeout\n"
    assert fatal(traceback("ValueError: 7 is not divisible by 2") + stalled)[0] == (
        "size-not-divisible"
    )


def test_an_error_that_ends_a_traceback_is_fatal_whatever_it_says():
    error = f"{OOM}, retrying did not help"
    assert fatal(f"{error}\n") == []
    assert fatal(traceback(error)) == ["gpu-out-of-memory"]


def test_a_test_for_an_optional_package_ends_no_job():
    probe = traceback("ModuleNotFoundError: No module named 'triton'", LIBRARY)
    log = probe.replace("<module>", "_is_triton_available") + traceback("KeyError: 'a'")
    assert fatal(log) == ["missing-key"]


def test_a_worker_s_own_message_is_quoted_rather_than_the_report_of_it():
    report = "UnboundLocalError: Caught UnboundLocalError in DataLoader worker process 0."
    error = "UnboundLocalError: local variable 'image' referenced before assignment"
    (finding,) = findings(traceback(report) + "Original " + traceback(error))
    assert finding.text == error and "reads image before" in finding.cause


@pytest.mark.parametrize(
    "prefix", ["[default0]:", "[1,0]<stderr>:", "2024-07-26 16:07:35.024 ", "> ", "0: "]
)
@pytest.mark.parametrize(
    ("error", "kind"), [("KeyError: 'a'", "missing-key"), ("KeyboardInterrupt", "told-to-stop")]
)
def test_a_launcher_s_prefix_on_every_line_changes_nothing(prefix, error, kind):
    assert fatal("".join(prefix + line for line in traceback(error).splitlines(True))) == [kind]


def test_a_traceback_that_is_logged_as_a_warning_ends_no_job():
    lines = traceback("ValueError: the layer has no weights").splitlines(True)
    assert fatal("".join(f"WARNING 02-12 18:07:09 [a.py:1] {line}" for line in lines)) == []


@pytest.mark.parametrize(
    "line",
    [
        "ConnectionRefusedError: [Errno 111] Connection refused",
        "ConnectionError: HTTPConnectionPool(host='localhost', port=8097): Connection refused",
    ],
)
def test_what_a_library_logged_did_not_end_a_job_that_the_scheduler_stopped(line):
    error = traceback(line, LIBRARY)
    stop = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 ***\n"
    assert fatal(error.replace("<module>", "_send") + stop) == ["job-stopped"]
    assert fatal(error + stop)[0] == "server-unreachable"


UNPACKED = "ValueError: not enough values to unpack (expected 3, got 2)"


@pytest.mark.parametrize(
    ("error", "source", "kind"),
    [
        ("AttributeError: module 'lib._C' has no attribute 'A'", "b = _C.A", "mixed-install"),
        ("ImportError: cannot import name 'a' from 'lib.b'", "from .b import a", "mixed-install"),
        ("ImportError: cannot import name 'a' from 'b'", "import a", "package-version-mismatch"),
        (UNPACKED, "a, b, c = lib_cuda.fwd(", "mixed-install"),
        (UNPACKED, "a, b, c = x.shape", "package-crashed"),
    ],
)
def test_a_package_that_does_not_fit_itself(error, source, kind):
    assert fatal(traceback(error, LIBRARY, source)) == [kind]
    assert "mixed-install" not in fatal(traceback(error, source=source))


@pytest.mark.parametrize(
    "line",
    [
        "F0301 10:00:00.123456 12 a.cc:116] the widget is odd",
        "2024-03-01 10:00:00.1: E tensorflow/core/a.cc:116] the widget is odd",
        "n1:7:7 [0] init.cc:70 NCCL WARN the widget is odd",
    ],
)
def test_a_last_line_at_a_logger_s_level_for_errors_is_shown(line):
    ends, goes_on = (
        causes.explain(scan([log.encode()]), causes.Circumstances())
        for log in (f"{line}\n", f"{line}\n" + "saved\n" * 2)
    )
    assert not ends.findings and ends.unrecognised.text == line
    assert goes_on == causes.Explanation(())


def test_glog_s_fatal_line_is_read_as_an_error():
    assert fatal("F0301 10:00:00.123456 12 a.cc:116] The folder data does not exist\n") == [
        "missing-file"
    ]


@pytest.mark.parametrize(
    ("line", "end", "module"), [(5, "", "optuna"), (1, "", "keras"), (5, TASK_FAILED, "keras")]
)
def test_a_script_that_got_past_a_failed_import_was_run_again(line, end, module):
    first, second = (
        traceback(f"ModuleNotFoundError: No module named '{name}'") for name in ("keras", "optuna")
    )
    log = "job.sh: line 3: env/bin/activate: No such file or directory\n" + first
    log += second.replace("line 1", f"line {line}") + end
    assert module in next(each.text for each in findings(log) if each.id == "missing-package")
    assert ("environment-not-loaded" in fatal(log)) == (module == "keras")


def test_what_amrex_prints_for_its_stack_is_not_the_job_going_on():
    log = "amrex::Error::0::the box is odd !!!\nSIGABRT\n" + "addr2line: 'a': No such file\n" * 30
    (finding,) = causes.explain(scan([log.encode()]), causes.Circumstances()).findings
    assert (finding.id, finding.severity, finding.line) == ("stopped-itself", "fatal", 1)
