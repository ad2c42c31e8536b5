"""Scripts that call `shoal.join`, as processes that come and go."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from harness.config import QUICK_EVICTION, providers_config
from harness.run import Run
from harness.scripts import (
    EXAMPLES,
    LOOP,
    PLAIN_JOIN,
    create_external_run,
    start_locally,
    start_script,
    wait_for_output,
)
from harness.waiting import TIMEOUT, until

pytestmark = pytest.mark.pytorch


def start_loop(run, **options):
    return start_script(run, LOOP, json.dumps(options))


def result_of(script):
    return json.loads(wait_for_output(script).splitlines()[-1])


def plain_hash(**options):
    printed = subprocess.check_output([sys.executable, PLAIN_JOIN, LOOP, json.dumps(options)], timeout=TIMEOUT)
    return json.loads(printed)["state_hash"]


@pytest.fixture(scope="module")
def expected_hash():
    """The hash of the whole state after a plain loop."""
    return plain_hash()


def split_by_main(run, scripts):
    """Returns main's script, and the other live ones."""
    (pid,) = (worker["pid"] for worker in run.workers("active") if worker["is_main"])
    live = [script for script in scripts if script.poll() is None]
    return next(script for script in live if script.pid == pid), [script for script in live if script.pid != pid]


def kill_server_while_training(run, at_step, until_step, pace):
    """Resumes a run of two members, kills its server on the way, and waits until both have joined the new one."""
    run.call("PUT", "pace", {"max_steps_per_second": pace})
    run.call("POST", "resume", {"until_step": until_step})
    run.until_step(at_step)
    run.server.stop(signal.SIGKILL)
    run.server.start()
    run.until_world_size(2)


def train_under_faults(run, start):
    """Takes a run that is to pause at step 2 through joins and kills, and returns the two scripts that finish it."""
    scripts = [start(), start()]
    run.until_world_size(2)
    run.until_step(2)
    main, _ = split_by_main(run, scripts)
    run.advance(3, main.kill)
    scripts += [start(), start()]
    run.until_world_size(3)
    run.advance(3)
    _, others = split_by_main(run, scripts)
    run.advance(3, others[0].kill)
    run.until_world_size(2)
    kill_server_while_training(run, at_step=13, until_step=15, pace=10)
    assert run.finish()["reproducible"]
    assert {step["world_size"] for step in run.items("steps")} == {1, 2, 3}
    return [script for script in scripts if script not in (main, others[0])]


@pytest.mark.parametrize("param_servers", [0, 2])
def test_every_optimizer_gives_a_plain_loops_bits_under_joins_and_kills(server, param_servers):
    options = {"every_optimizer": True, "width": 300, "num_workers": param_servers // 2}
    run = create_external_run(server, pause_at_step=2, param_servers={"count": param_servers})
    results = [result_of(script) for script in train_under_faults(run, lambda: start_loop(run, **options))]
    assert {result["state_hash"] for result in results} == {plain_hash(**options)}
    assert sorted(result["is_main"] for result in results) == [False, True]
    assert [validation["step"] for validation in run.items("validations")] == [10, 20, 30, 40, 50]
    assert all(step["metrics"]["shard_loss"] == pytest.approx(step["loss"]) for step in run.items("steps"))
    assert any(worker["transfer"]["is_complete"] and worker["transfer"]["bytes"] > 1e5 for worker in run.workers()[2:])


TINY_DISTILBERT = """
import string, sys, torch, transformers
words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.printable[:94]]
words += ["##" + each for each in string.ascii_lowercase]
transformers.DistilBertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(sys.argv[1])
config = transformers.DistilBertConfig(vocab_size=len(words), dim=32, hidden_dim=64, n_heads=2, n_layers=2)
torch.manual_seed(0)
transformers.DistilBertModel(config).save_pretrained(sys.argv[1])
"""
EXAMPLE_OPTIONS = {
    "resnet.py": ["--rows=1200", "--epochs=2"],
    "gpt.py": ["--rows=500", "--epochs=2"],
    "gan.py": ["--steps=30"],
    "lora.py": ["--model=tiny"],
}


@pytest.mark.parametrize("example", EXAMPLE_OPTIONS)
def test_an_example_gives_the_same_bits_alone_and_under_joins_and_kills(server, tmp_path, in_tmp_path, example):
    if example == "lora.py":
        subprocess.run([sys.executable, "-c", TINY_DISTILBERT, "tiny"], check=True, timeout=TIMEOUT)

    def command(folder):
        (tmp_path / folder).mkdir(exist_ok=True)
        return EXAMPLES / example, *EXAMPLE_OPTIONS[example], f"--out={folder}/model"

    def saved(folder):
        path = tmp_path / folder / "model"
        return (path / "adapter_model.safetensors" if path.is_dir() else path).read_bytes()

    alone = create_external_run(server)
    wait_for_output(start_script(alone, *command("alone")))
    run = create_external_run(server, pause_at_step=2)
    for script in train_under_faults(run, lambda: start_script(run, *command("faults"))):
        wait_for_output(script)
    assert saved("faults") == saved("alone")
    for key in ("weights_sha256", "validation"):
        assert run.view()[key] == alone.view()[key]
    # A plain loop would not average BatchNorm's statistics.
    if example != "resnet.py":
        subprocess.run([sys.executable, PLAIN_JOIN, *command("plain")], check=True, timeout=TIMEOUT)
        assert saved("plain") == saved("alone")
    steps = alone.items("steps")
    assert example in ("gan.py", "lora.py") or steps[-1]["loss"] < 0.8 * steps[0]["loss"]


def two_members(server, second=None, spec=None, **options):
    """Returns a run that is paused at step 2, its main, and its other member."""
    run = create_external_run(server, **{"pause_at_step": 2} | (spec or {}))
    main = start_loop(run, **options)
    run.until_step(2)
    other = start_loop(run, **options | (second or {}))
    run.until_world_size(2)
    return run, main, other


def test_a_disturbed_replica_is_found_named_and_mended_and_a_repeat_is_expelled(server):
    run, main, other = two_members(server, {"disturb": [5, 25]})
    run.advance(18)
    (warning,) = run.view()["warnings"]
    assert re.search(r"worker 2 differed .* in AdamW\.2\.weight after step \d+, and was replaced", warning)
    assert len(run.workers("active")) == 2 and not run.finish()["reproducible"]
    assert re.search("Mismatch: .*expelled", wait_for_output(other, 1)) and warning in wait_for_output(main)


@pytest.mark.parametrize(
    ("difference", "named"),
    [
        ({"labels": [2, 0, 1]}, "the first shard of step 3 has the loss"),
        ({"extra_pass": 5}, "it begins a pass over"),
        ({"break": 5}, "must `break` in the same step"),
        ({"width": 17}, "the tensor AdamW.0.weight is torch.float32 [17, 6] here"),
        ({"epochs": 6}, "stop all of its scripts first"),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_joiner_that_differs_fails_alone_and_main_says_so(server, expected_hash, difference, named):
    run = create_external_run(server, pause_at_step=2)
    main = start_loop(run)
    run.until_step(2)
    other = start_loop(run, **difference)
    until(lambda: [worker["state"] for worker in run.workers()[1:]] in (["active"], ["failed"]), "the joiner")
    run.advance(10)
    assert named in wait_for_output(other, 1)
    assert run.finish()["reproducible"]
    printed = wait_for_output(main)
    assert named in printed and expected_hash in printed


def test_a_second_raise_fails_the_run_which_can_be_resumed_with_nothing_lost(server, expected_hash):
    run, *scripts = two_members(server, **{"raise": 7})
    run.call("POST", "resume")
    # The two may raise on different shards, and then the next worker raises on one of those.
    assert all("torn" in wait_for_output(script, 1) for script in scripts)
    if run.view()["state"] != "failed":
        assert "RunFailed" in wait_for_output(start_loop(run, **{"raise": 7}), 1)
    view = run.until_state("failed")
    assert "raised twice in step 7" in view["reason"] and "<b>torn</b>" in view["reason"]
    assert run.items("checkpoints")[-1]["step"] == view["step"] == 6
    assert "POST /runs/" in wait_for_output(start_loop(run), 1)

    assert run.call("POST", "resume")["weights_sha256"] is None
    assert result_of(start_loop(run))["state_hash"] == expected_hash and run.finish()["reproducible"]


@pytest.mark.parametrize("fault", ["busy", "frozen"])
def test_the_group_waits_for_a_busy_member_and_goes_on_without_a_frozen_one(server, tmp_path, expected_hash, fault):
    run, *scripts = two_members(server, {"wait": 5, "signals": str(tmp_path)})
    run.call("POST", "resume", {"until_step": 30})
    until(lambda: list(tmp_path.glob("waiting-*")), "the wait")
    if fault == "frozen":
        scripts[1].send_signal(signal.SIGSTOP)
        run.until_step(30)
        scripts[1].send_signal(signal.SIGCONT)
    else:
        # The sums of steps 6 and 7 are queued for it.
        run.until_step(7)
        run.until_worker(2, "active", "late")
        assert run.view()["step"] == 7
    (tmp_path / "go").touch()
    run.until_step(30)
    until(lambda: fault == "busy" or run.workers("active")[-1]["transfer"]["bytes"], "its new state")
    run.finish()
    assert [result_of(script)["state_hash"] for script in scripts] == [expected_hash] * 2


def test_a_servers_restart_costs_no_step_and_a_lost_slice_none_either(server, expected_hash):
    run, *scripts = two_members(server, spec={"param_servers": {"count": 2}}, width=16)
    run.advance(20, lambda: os.kill(run.param_servers("active")[0]["pid"], signal.SIGKILL))
    kill_server_while_training(run, at_step=25, until_step=29, pace=20)
    run.finish()
    assert [result_of(script)["state_hash"] for script in scripts] == [expected_hash] * 2
    # Each pass computes 21 rows, so a repeat of the steps since the checkpoint would show here.
    assert sum(worker["stats"]["samples_processed"] for worker in run.workers()[2:]) <= 27 * 21


def test_a_lone_replica_answers_again_for_a_slice_that_is_lost_with_its_answer(start_server, expected_hash):
    run = create_external_run(start_server(QUICK_EVICTION), pause_at_step=3, param_servers={"count": 1})
    script = start_loop(run)
    run.until_step(3)
    os.kill(run.param_servers("active")[0]["pid"], signal.SIGSTOP)
    assert run.finish()["reproducible"] and result_of(script)["state_hash"] == expected_hash
    assert len(run.workers()) == 1 and len(run.param_servers()) == 2


def test_when_the_creator_is_killed_a_providers_copy_saves_the_model(start_server, tmp_path):
    options = {"out": str(tmp_path / "model.pt")}
    command = [sys.executable, str(LOOP), json.dumps(options)]
    server = start_server(providers_config(script={"type": "process", "command": command}))
    run = create_external_run(server, pause_at_step=2)
    creator = start_loop(run, **options)
    run.until_step(2)
    for _ in range(2):
        run.call("POST", "workers", {"provider": "script"})
    run.until_world_size(3)
    run.advance(3, creator.kill)
    run.finish()
    until(lambda: not server.children(), "the copies to exit")
    assert (tmp_path / "model.pt").exists() and [worker["is_main"] for worker in run.workers()].count(True) == 1


def test_a_stopped_run_ends_every_loop_with_the_same_state(server):
    run, *scripts = two_members(server, epochs=500)
    run.call("POST", "resume")
    run.until_step(15)
    step = run.call("POST", "pause")["step"]
    assert run.call("POST", "stop")["step"] == step
    first, second = map(result_of, scripts)
    assert (first["state"], first["step"], first["is_main"], second["is_main"]) == ("stopped", step, True, False)
    assert first["state_hash"] == second["state_hash"]


def test_a_stop_gives_up_on_a_script_that_never_ends_its_step(start_server, tmp_path):
    run = create_external_run(start_server('[timeouts]\nlag = "5s"\n'), pause_at_step=3)
    start_loop(run, wait=5, signals=str(tmp_path))
    run.until_state("paused")
    run.call("POST", "checkpoints")
    run.call("POST", "resume")
    until(lambda: list(tmp_path.glob("waiting-*")), "the wait")
    run.call("POST", "stop")
    view = run.until_state("stopped")
    assert (view["step"], view["model_step"]) == (4, 3)
    assert view["warnings"] == ["no worker handed its state over in time, so the state is that of step 3"]


def test_a_script_that_serves_its_run_exits_with_143_on_sigterm_and_resumes(tmp_path, expected_hash):
    options = {"wait": 7, "signals": str(tmp_path)}
    with start_locally(tmp_path, sys.executable, LOOP, json.dumps(options)) as script:
        until(lambda: list(tmp_path.glob("waiting-*")), "the wait")
        script.terminate()
        (tmp_path / "go").touch()
        assert "Start the script again" in wait_for_output(script, 143)
    with start_locally(tmp_path, sys.executable, LOOP, "{}") as script:
        printed = wait_for_output(script)
    assert re.search("Resuming at step [78]", printed) and expected_hash in printed
    assert not (tmp_path / ".shoal").exists()


def test_launch_replaces_a_killed_main_and_shows_only_mains_output(server, tmp_path, expected_hash):
    options = {"spec": {"pause_at_step": 4}}
    command = [server.program, "launch", "--workers=2", "--join", server.url, LOOP, json.dumps(options)]
    launcher = server.start_process(command, CUDA_VISIBLE_DEVICES="5,7")
    until(lambda: server.items("/runs"), "the run")
    run = Run(server, "loop")
    run.until_step(4)
    workers = run.until_world_size(2)
    environments = [open(f"/proc/{worker['pid']}/environ").read() for worker in workers]  # noqa: SIM115
    assert {re.search(r"CUDA_VISIBLE_DEVICES=(\d+)", each)[1] for each in environments} == {"5", "7"}
    os.kill(next(worker["pid"] for worker in workers if worker["is_main"]), signal.SIGKILL)
    run.until_worker(3, "active")
    run.finish()
    printed = wait_for_output(launcher)
    assert printed.count(expected_hash) == 1 and printed.count("became main") == 2 and "killed by SIGKILL" in printed


def test_launch_serves_the_run_itself_and_keeps_it_when_the_script_fails(server, tmp_path, expected_hash):
    with start_locally(tmp_path, server.program, "launch", "--workers=2", LOOP, '{"raise": 4}') as launcher:
        printed = wait_for_output(launcher, 1)
    assert "exited with status 1, after this output" in printed and "Launch the script again" in printed
    with start_locally(tmp_path, server.program, "launch", LOOP, "{}") as launcher:
        assert expected_hash in wait_for_output(launcher)
    assert not (tmp_path / ".shoal").exists()


TWO_RUNS = """
import pathlib, torch, shoal
model = torch.nn.Linear(1, 1)
for name in ("first", "second"):
    with shoal.join(name, {"model": model}) as run:
        for step in run.steps(torch.ones(8, 1), batch_size=4, shards=2):
            for batch in step:
                step.backward(model(batch).mean())
    if run.is_main:
        print("saving", name)
        pathlib.Path("out", name).touch()
"""


def test_a_second_launch_saves_the_runs_that_had_ended_when_the_script_failed_and_leaves_no_folder(server, tmp_path):
    (tmp_path / "script.py").write_text(TWO_RUNS)
    with start_locally(tmp_path, server.program, "launch", "script.py") as launcher:
        assert "FileNotFoundError" in wait_for_output(launcher, 1)
    (tmp_path / "out").mkdir()
    with start_locally(tmp_path, server.program, "launch", "--workers=2", "script.py") as launcher:
        assert wait_for_output(launcher).count("saving first") == 1
    assert sorted(os.listdir(tmp_path / "out")) == ["first", "second"] and not (tmp_path / ".shoal").exists()


def test_copies_on_gpus_each_take_one_that_is_free(tmp_path):
    (tmp_path / "lock").touch()
    script = "import os, sys; print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); sys.stdin.read()"
    command = [sys.executable, "-m", "shoal._gpus", tmp_path / "lock", "3,4", sys.executable, "-c", script]

    def start():
        copy = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        return copy, copy.stdout.readline().strip()

    (first, first_gpu), (second, second_gpu) = start(), start()
    first.communicate()
    third, third_gpu = start()
    second.communicate()
    third.communicate()
    assert (first_gpu, second_gpu, third_gpu) == ("3", "4", "3")
