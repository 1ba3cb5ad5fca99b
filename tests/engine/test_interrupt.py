import os
import signal

import platewise


def test_ctrl_c_in_a_terminal_prints_no_traceback(workspace):
    plate = workspace.write_plate(wells=[f"A{column:02}" for column in range(1, 25)], sites=1)
    run = workspace.start_process(
        *workspace.build_arguments(plate, "--set", "mean.pause=0.5", "--workers", 1),
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    )
    workspace.wait_for_frames(2)
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(60) == 130
    log = (workspace.directory / "stderr.log").read_text()
    assert "Traceback" not in log
    assert log.endswith("Run the same command to resume.\n")
    assert platewise.status(workspace.out)["plates"][0]["cause"] == "Stopped by Ctrl-C."
